"""These tests run on real Keras, with recurd as its back end: ./dev test backend."""

import os

import pytest

from harness import ROOT

# Keras reads them when it is first imported.
os.environ["KERAS_BACKEND"] = "recurd"
os.environ["KERAS_ALLOW_UNOFFICIAL_BACKEND"] = "1"
os.environ["KERAS_HOME"] = str(ROOT / "build/keras-home")

import keras


@pytest.fixture(autouse=True)
def fresh_keras(runtime_dir, connection):
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(0)
