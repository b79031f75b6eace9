"""Predictions keep a layer's weights packed, and still see every change to them."""

import numpy as np
import pytest

import recurd
from recurd.layers import GRU, LSTM, Bidirectional, Dense, SimpleRNN
from small_models import assert_same_bits

LAYERS = {
    "lstm": lambda: [LSTM(20)],
    "shared panels": lambda: [LSTM(300)],
    "gru": lambda: [GRU(33, return_sequences=True), GRU(17, reset_after=False)],
    "both ways": lambda: [Bidirectional(SimpleRNN(150))],
}


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("name", LAYERS)
def test_a_repeated_prediction_equals_a_first_one(daemon, name, rows):
    daemon.connect()
    x = np.random.default_rng(0).standard_normal((rows, 9, 5), "float32")
    y = x.mean(axis=(1, 2))

    def build():
        return recurd.Sequential([recurd.Input((None, 5)), *LAYERS[name](), Dense(1)])

    model = build()
    model.compile("adam", "mse")
    changes = [
        lambda: None,
        lambda: model.set_weights([-each for each in model.get_weights()]),
        lambda: model.train_on_batch(x, y),
        lambda: model.predict_on_batch(np.ones((7, 30, 5), "float32")),
    ]
    for change in changes:
        change()
        fresh = build()
        fresh.set_weights(model.get_weights())
        expected = fresh.predict_on_batch(x)
        assert_same_bits([model.predict_on_batch(x) for _ in range(3)], [expected] * 3)
