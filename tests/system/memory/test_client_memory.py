"""The client's resident size does not follow the size of its data."""

import os

import numpy as np
import pytest

from harness import start_python
from recurd._transport import private

ALLOWANCE_MIB = 64
ROWS, WIDTH = 2048, 20_000  # 156 MiB as float32

MEASURED = f"""
import re, sys, numpy as np, recurd
def mebibytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
def model_of(inputs, outputs):
    model = recurd.Sequential([recurd.Input((inputs,)), recurd.layers.Dense(outputs)])
    model.compile("adam", "mse")
    model.fit(np.ones((2, inputs)), np.ones((2, outputs)), verbose=0)
    return model
def mapped(mode="r", shape=({ROWS}, {WIDTH}), order="C"):
    return np.memmap(sys.argv[1], "f4", mode, shape=shape, order=order)
narrow, wide = model_of({WIDTH}, 1), model_of(1, {WIDTH})
y = np.ones({ROWS})
before = mebibytes("VmRSS")
exec(sys.argv[2])
print(mebibytes("VmHWM") - before)
"""

WORK = {
    "a shuffled memory map": "narrow.fit(mapped(), y, verbose=0)",
    "one in Fortran's order": (
        f"x = mapped(shape=({ROWS * WIDTH // 200}, 200), order='F')\n"
        "model_of(200, 1).evaluate(x, x[:, 0], 512, steps=20, verbose=0)"
    ),
    "an upload": "recurd.data.upload(mapped()).delete()",
    "a generator": "narrow.fit(((x, y[:16]) for x in np.split(mapped(), 128)), verbose=0)",
    "predictions into a memory map": "wide.predict(y, 64, verbose=0, out=mapped('r+'))",
    "predictions in batches": "sum(map(len, wide.predict_batches(y)))",
    "forty million shuffled samples": (
        f"x = mapped(shape={ROWS * WIDTH})\n"
        "model_of(1, 1).fit(x, x, 10_000, steps_per_epoch=15, verbose=0)"
    ),
}


@pytest.fixture(scope="module")
def data_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "x"
    with open(path, "wb") as file:
        for _ in range(ROWS):
            file.write(np.full(WIDTH, 0.5, "f4"))
    yield path
    path.unlink()


def growth_mib(work, daemon, data_file):
    client = start_python(MEASURED, data_file, work, RECURD_ADDRESS=daemon.address)
    output, errors = client.communicate()
    assert client.returncode == 0, errors
    print(output)
    return float(output)


@pytest.mark.parametrize("name", WORK)
def test_the_clients_overhead_is_bounded(name, daemon, data_file):
    assert growth_mib(WORK[name], daemon, data_file) < ALLOWANCE_MIB


def test_the_measure_sees_a_memory_map_that_is_read_plainly(daemon, data_file):
    assert growth_mib("mapped().max()", daemon, data_file) > 2 * ALLOWANCE_MIB


def test_a_private_daemon_keeps_its_files_out_of_memory(monkeypatch):
    assert private._is_in_memory("/dev/shm") and not private._is_in_memory("/proc")
    monkeypatch.setattr(private.tempfile, "tempdir", "/dev/shm")
    monkeypatch.setattr(private, "_is_in_memory", lambda path: path == "/dev/shm")
    parent = private._state_parent()
    assert parent != "/dev/shm" and os.access(parent, os.W_OK)
