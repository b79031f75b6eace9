"""The two directions of a layer, and small products, share launches on a card."""

from dataclasses import replace

import numpy as np
import pytest

import recurd as keras
from bench.keras_style import KerasTrainer
from bench.workloads import WORKLOADS
from recurd import layers
from small_models import assert_same_bits
from test_gpu_setup import fake_cuda_settings


def trained_weights(kind, optimizer="adam", **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            layers.Embedding(9, 5, mask_zero=options.pop("is_masked", False)),
            layers.Bidirectional(kind(6, return_sequences=True, **options)),
            layers.Bidirectional(kind(40, **options), merge_mode="sum"),
            layers.Dense(2),
        ]
    )
    model.compile(optimizer, "mse")
    random = np.random.default_rng(0)
    model.fit(random.integers(9, size=(14, 7)), random.random((14, 2)), batch_size=4, verbose=0)
    return model.get_weights()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (layers.LSTM, {}),
        (layers.GRU, {"is_masked": True, "dropout": 0.25, "recurrent_dropout": 0.25}),
    ],
)
def test_pairs_change_no_bit(make_daemon, cuda_device, kind, options):
    results = []
    for flags in ((), ("--without", "pairs")):
        make_daemon(*flags, device=cuda_device).start().connect()
        results.append(trained_weights(kind, **options))
    assert_same_bits(*results)


def test_paired_products_change_only_rounding(make_daemon, cuda_device):
    """Without the kernel for small products, cuBLAS makes them all."""
    results = []
    for flags in ((), ("--without", "paired-products")):
        make_daemon("--without", "small-products", *flags, device=cuda_device).start().connect()
        results.append(trained_weights(layers.LSTM, is_masked=True, optimizer="sgd"))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.fake_cuda
@pytest.mark.dev_only
@pytest.mark.parametrize(("name", "most"), [("stateful", 14), ("gru", 13), ("bilstm", 20)])
def test_a_step_has_few_operations(make_daemon, tmp_path, name, most):
    """A call of cuBLAS counts as one. Copying the batch and the results adds at most two."""
    (trace := tmp_path / "trace").touch()
    environment = fake_cuda_settings(TRACE_FILE=trace)
    make_daemon(device="fake_cuda", environment=environment).start().connect()
    workload = replace(WORKLOADS[name], steps=2)
    model = KerasTrainer(keras, workload).model
    model.predict_on_batch(workload.data()[0][: workload.batch_size])
    trace.write_text("")
    model.fit(*workload.data(), batch_size=workload.batch_size, shuffle=False, verbose=0)
    [graph] = [line for line in trace.read_text().splitlines() if line.startswith("graph")]
    assert int(graph.split()[1]) <= most
