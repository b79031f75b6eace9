"""From equal weights, the same program gives Keras's numbers."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import recurd
from keras_cases import CASES, build, exercise

TOLERANCE = 1e-4
STORED_REFERENCE = os.environ.get("RECURD_KERAS_REFERENCE")

pytestmark = [] if STORED_REFERENCE else [pytest.mark.dev_only]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = STORED_REFERENCE
    if not path:
        path = tmp_path_factory.mktemp("keras") / "reference.npz"
        oracle = Path(__file__).with_name("keras_oracle.py")
        subprocess.run([sys.executable, oracle, path], check=True)
    with np.load(path) as stored:
        return dict(stored)


def values_of(reference, case_name):
    prefix = f"{case_name}/"
    return {k.removeprefix(prefix): v for k, v in reference.items() if k.startswith(prefix)}


def pop_initial_weights(values):
    count = sum(key.startswith("initial/") for key in values)
    return [values.pop(f"initial/{index}") for index in range(count)]


@pytest.mark.parametrize("name", CASES)
def test_every_loss_weight_and_output_matches(name, reference, device, connection):
    expected = values_of(reference, name)
    x, y, initial = expected.pop("x"), expected.pop("y"), pop_initial_weights(expected)
    model = build(recurd, CASES[name])
    model.set_weights(initial)

    found = exercise(model, CASES[name], x, y)

    assert found.keys() == expected.keys()
    assert np.abs(expected["weight/steps/0"] - initial[0]).max() > 100 * TOLERANCE
    for key, value in expected.items():
        assert found[key].shape == value.shape, key
        # A small loss would pass an absolute test whatever its value.
        relative, absolute = (TOLERANCE, 0) if key.startswith("score/") else (0, TOLERANCE)
        np.testing.assert_allclose(
            found[key], value, relative, absolute, equal_nan=False, err_msg=key
        )


@pytest.mark.parametrize("name", ["lstm_stacked_sequences", "gru_stacked_sequences"])
def test_initial_weights_are_drawn_as_keras_draws_them(name, reference, connection):
    theirs = pop_initial_weights(values_of(reference, name))
    model = build(recurd, CASES[name])
    for weight, ours, expected in zip(model.weights, model.get_weights(), theirs, strict=True):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        if weight.name == "bias":
            np.testing.assert_array_equal(ours, expected)
        elif weight.name == "recurrent_kernel":
            np.testing.assert_allclose(ours @ ours.T, expected @ expected.T, atol=1e-5)
        else:
            limit = np.sqrt(6 / sum(ours.shape))
            for kernel in (ours, expected):
                assert -limit <= kernel.min() < -0.7 * limit < 0.7 * limit < kernel.max() <= limit
