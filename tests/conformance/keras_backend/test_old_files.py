"""Files of earlier releases and of older versions of Keras open as they did."""

import json
import tarfile
import zipfile

import keras
import numpy as np
import pytest
from keras import layers
from keras.saving import load_model

import recurd
from harness import ROOT

RELEASE = ROOT / "tests/support/releases/0.1.0"
X = np.arange(96).reshape(16, 6) % 11
Y = np.linspace(-1, 1, 16, dtype="float32")
CUSTOM = {"triple": lambda x: x * 3}


@pytest.fixture
def files(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/integration/files/keras_2_files.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def recorded(path, key):
    with np.load(f"{path}.npz") as arrays:
        values = [arrays[name] for name in arrays if name.startswith(f"{key}/")]
    return values[0] if len(values) == 1 else values


def assert_close(found, expected, tolerance=1e-5):
    for ours, theirs in zip(keras.tree.flatten(found), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def assert_predicts(model, path):
    assert_close(model.predict_on_batch(recorded(path, "x")), recorded(path, "output"))


def assert_predicts_as_released(model):
    expected = json.loads((RELEASE / "expected.json").read_text())["saved"]
    assert_close(model.predict_on_batch(X).ravel(), np.array(expected))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_released_model_predicts_and_trains_on(name):
    model = load_model(RELEASE / name)
    assert_predicts_as_released(model)
    twin = load_model(RELEASE / name, compile=False)
    twin.compile("adam", "mse")
    twin.optimizer.build(twin.trainable_variables)
    twin.set_weights([np.zeros_like(each) for each in twin.get_weights()])
    twin.load_weights(RELEASE / "model.weights.h5")
    assert_predicts_as_released(twin)
    assert_close(*([x.numpy() for x in each.optimizer.variables] for each in (model, twin)), 0)

    assert set(model.train_on_batch(X, Y, return_dict=True)) == {"loss", "mae"}
    assert int(model.optimizer.iterations.numpy()) == 9


@pytest.mark.parametrize(
    "name",
    [
        *("stack.h5", "stack.keras", "wired.h5", "wired.keras"),
        *("old_rmsprop.h5", "old_sgd.h5", "new_rmsprop.h5"),
    ],
)
def test_it_predicts_and_goes_on_training_as_in_keras_2(name, files):
    path = files / name
    model = load_model(path, CUSTOM)

    assert_predicts(model, path)
    logs = model.train_on_batch(recorded(path, "x"), recorded(path, "y"), return_dict=True)

    assert any(key.endswith("mae") for key in logs)
    assert int(model.optimizer.iterations.numpy()) == 3
    assert_close(model.get_weights(), recorded(path, "weight"), 1e-4)


@pytest.mark.parametrize(
    ("name", "warning"), [("old_nadam.h5", "does not fit Nadam"), ("hard_gates.h5", "starts anew")]
)
def test_other_arithmetic_keeps_the_outputs_and_not_the_optimizer(name, warning, files):
    with pytest.warns(UserWarning, match=warning):
        model = load_model(files / name)
    assert_predicts(model, files / name)
    assert int(model.optimizer.iterations.numpy()) == 0


def test_keras_2s_weights_file_of_the_newer_format(files):
    model = load_model(files / "wired.h5", CUSTOM, compile=False)
    model.load_weights(files / "wired.weights.h5")
    assert_predicts(model, files / "wired.keras")


def test_cudnn_layers_load_as_plain_ones(files):
    assert_predicts(load_model(files / "cudnn.h5"), files / "cudnn.h5")

    recurrent = [layers.LSTM(3, return_sequences=True), layers.Bidirectional(layers.GRU(2))]
    model = keras.Sequential([keras.Input((3, 2)), *recurrent, layers.Dense(2)])
    model.load_weights(files / "cudnn_weights.hdf5")
    assert_predicts(model, files / "cudnn.h5")


def test_the_initializers_names_of_keras_3_3_to_3_6(tmp_path):
    path = tmp_path / "old.keras"
    with zipfile.ZipFile(RELEASE / "model.keras") as new, zipfile.ZipFile(path, "w") as old:
        assert b'"Orthogonal"' in new.read("config.json")
        for name in new.namelist():
            contents = new.read(name)
            if name == "config.json":
                contents = contents.replace(b'"Orthogonal"', b'"OrthogonalInitializer"')
            old.writestr(name, contents)
    assert_predicts_as_released(load_model(path))


def test_a_released_job_is_fetched_as_a_keras_model(make_daemon):
    expected = json.loads((RELEASE / "expected.json").read_text())
    flags = ["--listen", "127.0.0.1:0", "--retention", "never", "--job-retention", "never"]
    daemon = make_daemon(*flags)
    with tarfile.open(RELEASE / "stored.tar.xz") as archive:
        members = [each for each in archive if each.name.startswith("state")]
        archive.extractall(daemon.directory, members, filter="data")
    with recurd.connect(daemon.start().addresses[-1], expected["token"]):
        model = recurd.job("finished").model()
        assert isinstance(model, keras.Sequential)
        assert_close(model.predict_on_batch(X).ravel(), np.array(expected["trained"]))
        model.train_on_batch(X, Y)
        assert int(model.optimizer.iterations.numpy()) == 901

        recurd.job("paused").resume()
        recurd.job("paused").wait(verbose=0)
        recurd.job("paused").load_into(model)
        # Another processor rounds otherwise, over a thousand steps.
        assert_close(model.predict_on_batch(X).ravel(), np.array(expected["trained"]), 1e-3)
        assert int(model.optimizer.iterations.numpy()) == 900
