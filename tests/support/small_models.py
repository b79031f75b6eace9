"""A model and data for the tests that need some, but care little which."""

import numpy as np

import recurd
from recurd.layers import GRU, LSTM, Dense, Dropout


def small_model(seed=0):
    recurd.utils.set_random_seed(seed)
    model = recurd.Sequential([recurd.Input((5, 3)), LSTM(6), Dense(1)])
    model.compile("adam", "mse")
    return model


def model_with_all_kinds_of_state(seed=0):
    """Its course depends on weights, optimizer slots, carried state and the step count."""
    recurd.utils.set_random_seed(seed)
    model = recurd.Sequential(
        [
            recurd.Input(batch_shape=(4, 5, 3)),
            LSTM(9, stateful=True, return_sequences=True),
            Dropout(0.2),
            GRU(7, stateful=True),
            Dense(1),
        ]
    )
    model.compile(recurd.optimizers.Adam(0.01), "mse")
    return model


def small_data(count=24, row=(5, 3)):
    x = np.random.default_rng(3).standard_normal((count, *row), np.float32)
    return x, x.reshape(count, -1).mean(axis=1, keepdims=True)


def train(model, epochs=2):
    """Returns the epochs' losses."""
    history = model.fit(*small_data(), batch_size=4, epochs=epochs, shuffle=False, verbose=0)
    return history.history["loss"]


def assert_trains():
    first, *_, last = train(small_model(), epochs=5)
    assert last < first


def assert_same_bits(first, second):
    assert len(first) == len(second) > 0
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a.view(np.uint32), b.view(np.uint32))
