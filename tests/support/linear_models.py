"""A Keras model so simple that NumPy can follow its training."""

import keras
import numpy as np

_random = np.random.default_rng(0)
X = _random.normal(size=(22, 3)).astype("float32")
Y = _random.normal(size=(22, 1)).astype("float32")
START = np.array([[0.5], [-0.25], [0.125]], "float32")
RATE = 0.05


def linear(kind=keras.Model, loss="mse", **options):
    inputs = keras.Input((3,))
    model = kind(inputs, keras.layers.Dense(1, use_bias=False)(inputs))
    model.set_weights([START])
    model.compile(keras.optimizers.SGD(RATE), loss, **options)
    return model


def by_hand(x=X, y=Y, size=8, epochs=1, weights=None, kernel=START, rate=RATE):
    """The kernel after SGD on the squared error, and each epoch's errors, from before each step."""
    weights = np.ones(len(x)) if weights is None else weights
    kernel, errors = kernel.astype("float64"), []
    for _ in range(epochs):
        for at in range(0, len(x), size):
            rows = slice(at, at + size)
            errors.append(x[rows] @ kernel - y[rows])
            weighted = errors[-1] * weights[rows, None]
            kernel = kernel - rate * 2 * x[rows].T @ weighted / len(weighted)
    return kernel, np.concatenate(errors).reshape(epochs, -1)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def kernel_of(model):
    return model.get_weights()[0]
