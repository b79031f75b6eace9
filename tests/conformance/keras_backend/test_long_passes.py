"""Scores keep their digits over many steps."""

import keras
import numpy as np
import pytest

from job_cases import submit

STEPS, ERROR = 50_000, np.float32(0.7)
X, Y = np.zeros((STEPS, 1), "float32"), np.full((STEPS, 1), ERROR)


class Twice(keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        for term in (y_true, 3 * y_true):
            super().update_state(term)


def model_that_errs():
    """With no input and no bias it predicts 0, whatever it learns."""
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse", metrics=["mae", Twice(name="twice")])
    return model


def fit(model):
    return model.fit(X, Y, batch_size=1, epochs=2, verbose=0).history


def job(model):
    return submit(model, X, Y, batch_size=1, epochs=2).wait(verbose=0).history


def evaluate(model):
    return model.evaluate(X, Y, batch_size=1, verbose=0, return_dict=True)


@pytest.mark.parametrize("run", [fit, job, evaluate])
def test_the_mean_of_equal_terms_is_that_term(run):
    scores = run(model_that_errs())
    for name, expected in {"loss": ERROR**2, "mae": ERROR, "twice": 2 * ERROR}.items():
        np.testing.assert_allclose(scores[name], expected, rtol=5e-7, err_msg=name)
