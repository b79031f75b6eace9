"""Whatever the size of its data, the client needs little memory beyond it."""

import numpy as np
import pytest

import recurd
from sampler import GIB, MIB, MemorySampler
from trial import Program, full_only, size_text, sized
from users import FEATURES, ROW_BYTES, connect, linear_model

ALLOWED_BYTES = 64 * MIB
SIZE_BYTES = sized(128 * MIB, GIB)
ROWS = SIZE_BYTES // ROW_BYTES


def arrays(dtype, order="C"):
    return np.full((ROWS, FEATURES), 0.25, dtype, order), np.ones((ROWS, 1), dtype)


def memory_maps(directory):
    x = np.memmap(f"{directory}/x", np.float64, "w+", shape=(ROWS, FEATURES))
    return x, np.ones((ROWS, 1))


def generator():
    x, y = np.ones((64, FEATURES)), np.ones((64, 1))
    return [((x.copy(), y.copy()) for _ in range(ROWS // len(x)))]


def fit(**options):
    def run(*data):
        assert np.isfinite(linear_model().fit(*data, verbose=0, **options).history["loss"]).all()

    return run


def evaluate(x, y):
    assert linear_model().evaluate(x, y, verbose=0) > 0


def stream_predictions(x):
    model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(FEATURES)])
    assert sum(each.nbytes for each in model.predict_batches(x, batch_size=64)) == SIZE_BYTES


# How each case makes its data, given a directory, and what it does with them.
CASES = {
    "float64 arrays, shuffled, with a validation split": (
        lambda _: arrays(np.float64),
        fit(validation_split=0.2),
    ),
    "float32 arrays in column order, uploaded": (lambda _: arrays(np.float32, "F"), fit(epochs=2)),
    "uint8 arrays, evaluated": (lambda _: arrays(np.uint8), evaluate),
    "a float64 memory map, shuffled": (memory_maps, fit()),
    "a generator": (lambda _: generator(), fit()),
    "streamed predictions": (lambda _: [np.ones((ROWS, 1))], stream_predictions),
}


def client(address, directory, case):
    make_data, use = CASES[case]
    data = make_data(directory)
    yield "the data is made"
    connect(address)
    use(*data)
    yield "it is used"


# test_client_memory.py has the quick forms of those that are not arrays in memory.
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if "arrays" in case else full_only) for case in CASES]
)
def test_the_client_adds_little_to_its_data(daemon, measurements, tmp_path, case, request):
    if "uploaded" in case:
        request.getfixturevalue("over_grpc")
    with Program(client, daemon.address, str(tmp_path), case) as program:
        program.reply()
        with MemorySampler(program.process.pid) as sampler:
            with_data_alone = sampler.own()
            program.advance()
    assert with_data_alone > 0
    trial = f"Client: {size_text(SIZE_BYTES)} as {case}"
    measurements.at_most(
        trial, "peak beyond its data", sampler.peak_own - with_data_alone, ALLOWED_BYTES
    )
