"""The two directions of a layer, and small products, share launches on a card."""

import numpy as np
import pytest

import recurd as keras
from recurd import layers
from small_models import assert_same_bits


def trained_weights(kind, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            layers.Embedding(9, 5, mask_zero=options.pop("is_masked", False)),
            layers.Bidirectional(kind(6, return_sequences=True, **options)),
            layers.Bidirectional(kind(40, **options), merge_mode="sum"),
            layers.Dense(2),
        ]
    )
    model.compile("adam", "mse")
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
