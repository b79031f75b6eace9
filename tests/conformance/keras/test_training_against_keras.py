"""Losses, metrics, optimizers, the trainer and preprocessing give Keras's numbers."""

import numpy as np
import pytest

import callback_cases
import preprocessing_cases
import recurd
import trainer_cases
import training_cases
from keras_oracle import STORED, reference, run
from keras_programs import assert_matches

pytestmark = [] if STORED else [pytest.mark.dev_only]


def assert_same(cases, name):
    found, expected = run(cases, name, recurd), reference(cases)[name]
    assert sorted(found) == sorted(expected)
    for key, value in expected.items():
        if isinstance(value, str):
            assert found[key] == value, key
        else:
            ours = np.asarray(found[key])
            assert ours.shape == np.shape(value), key
            # Samples of 135,000 from one distribution agree to a few thousandths of their range.
            absolute = 0.01 * np.ptp(value) if key.startswith("quantiles/") else 2e-6
            np.testing.assert_allclose(ours, value, 1e-4, absolute, equal_nan=False, err_msg=key)


@pytest.mark.parametrize("name", training_cases.PROGRAMS)
def test_training(name, device, connection):
    assert_same("training_cases", name)


@pytest.mark.parametrize("name", preprocessing_cases.PROGRAMS)
def test_preprocessing(name, connection):
    assert_same("preprocessing_cases", name)


@pytest.mark.parametrize("name", callback_cases.PROGRAMS)
def test_callbacks(name, connection):
    assert_same("callback_cases", name)


@pytest.mark.parametrize("name", trainer_cases.PROGRAMS)
def test_the_arguments_of_fit(name, connection):
    assert_matches(run("trainer_cases", name, recurd), reference("trainer_cases")[name])
