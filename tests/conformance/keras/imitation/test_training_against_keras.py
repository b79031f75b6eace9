"""Losses, metrics, optimizers, initializers and preprocessing give Keras's numbers."""

import json

import numpy as np
import pytest

import callback_cases
import preprocessing_cases
import recurd
import training_cases
from keras_oracle import STORED, reference, run

pytestmark = [] if STORED else [pytest.mark.dev_only]

# Keras takes these arguments, but leaves them out when it writes a configuration.
FORGOTTEN_BY_KERAS = {"delta", "axis", "gain"}
# Earlier releases of Keras 3 would refuse these, so they are written only when they are set.
NEW_IN_KERAS = {"input_axes": None, "output_axes": None}


def assert_same_config(found, expected, where):
    if isinstance(expected, dict) and expected.get("class_name") == "__tensor__":
        assert found == expected["config"]["value"], where
    elif isinstance(expected, dict):
        kept = {
            key: each for key, each in expected.items() if (key, each) not in NEW_IN_KERAS.items()
        }
        assert found.keys() - FORGOTTEN_BY_KERAS <= kept.keys() <= found.keys(), where
        for key, each in kept.items():
            assert_same_config(found[key], each, f"{where}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same_config(*pair, f"{where}[{index}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6), where
    else:
        assert found == expected, where


def assert_same(cases, name):
    found, expected = run(cases, name, recurd), reference(cases)[name]
    assert sorted(found) == sorted(expected)
    for key, value in expected.items():
        if isinstance(value, str):
            assert found[key] == value, key
        elif isinstance(value, dict):
            assert_same_config(json.loads(json.dumps(found[key])), value, key)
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


@pytest.mark.parametrize("cases", ["training_cases", "preprocessing_cases"])
def test_every_configuration_that_keras_wrote_is_read(cases):
    results = reference(cases).values()
    configs = [each for found in results for key, each in found.items() if "config" in key]
    assert len(configs) > 10
    for config in configs:
        if "module" in config:
            module = getattr(recurd, config["module"].removeprefix("keras."))
            written = module.serialize(module.deserialize(config))
        else:
            model = recurd.Sequential()
            model.compile_from_config(config)
            written = model.get_compile_config()
        assert_same_config(json.loads(json.dumps(written)), config, "")
