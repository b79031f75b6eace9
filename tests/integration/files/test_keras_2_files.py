"""Files that Keras 2 wrote. keras_2_files.py made them, and says what Keras 2 computed."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import keras_2_files
import recurd
from recurd import layers
from recurd.models import load_model, model_from_json

pytestmark = [
    pytest.mark.dev_only,
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("connection"),
]

CUSTOM = {"triple": lambda x: x * 3}


@pytest.fixture
def files(tmp_path):
    with zipfile.ZipFile(keras_2_files.ARCHIVE) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def recorded(path, key):
    with np.load(f"{path}.npz") as arrays:
        values = [arrays[name] for name in arrays if name.startswith(f"{key}/")]
    return values[0] if len(values) == 1 else values


def assert_close(found, expected, tolerance=1e-5):
    for ours, theirs in zip(*map(recurd.tree.flatten, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def assert_predicts(model, path):
    assert_close(model.predict_on_batch(recorded(path, "x")), recorded(path, "output"))


def edit(path, change):
    """Calls `change(file, model's configuration, compile's)`, and stores those again."""
    with h5py.File(path, "r+") as file:
        configs = {key: json.loads(file.attrs[key]) for key in ("model_config", "training_config")}
        change(file, *configs.values())
        file.attrs.update({key: json.dumps(each).encode() for key, each in configs.items()})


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
    assert int(model.optimizer.iterations) == 3
    assert_close(model.get_weights(), recorded(path, "weight"), 1e-4)


def test_an_optimizer_of_other_arithmetic_starts_anew(files):
    with pytest.warns(UserWarning, match="does not fit Nadam"):
        model = load_model(files / "old_nadam.h5")
    assert_predicts(model, files / "old_nadam.h5")
    assert int(model.optimizer.iterations) == 0
    assert model.optimizer.get_config()["schedule_decay"] == 0.004


def test_a_weights_file_of_the_newer_format(files):
    model = load_model(files / "wired.h5", CUSTOM, compile=False)
    model.load_weights(files / "wired.weights.h5")
    assert_predicts(model, files / "wired.keras")


def test_cudnn_layers_load_as_plain_ones(files):
    assert_predicts(load_model(files / "cudnn.h5"), files / "cudnn.h5")

    model = keras_2_files.gated(recurd, layers.CuDNNLSTM, layers.CuDNNGRU)
    model.load_weights(files / "cudnn_weights.hdf5")
    assert_predicts(model, files / "cudnn.h5")


def test_hard_gates_keep_their_old_slope_also_when_saved_again(files):
    path = files / "hard_gates.h5"
    with pytest.warns(UserWarning, match="optimizer starts anew"):
        model = load_model(path)
    assert_predicts(model, path)

    model.save(files / "again.h5")
    assert_predicts(load_model(files / "again.h5"), path)

    from_json = model_from_json((files / "hard_gates.json").read_text())
    from_json.load_weights(path)
    assert_predicts(from_json, path)


def as_keras_2_2(file, model, training):
    """A bare list of layers with no input layer, and fewer and older names of arguments."""
    for group in (file, file["model_weights"]):
        group.attrs["keras_version"] = np.bytes_("2.2.0")
    model["config"] = model["config"]["layers"][1:]
    for layer in model["config"]:
        for key in ("reset_after", "time_major"):
            layer["config"].pop(key, None)
        scaling = {"scale": 1.0, "mode": "fan_in", "distribution": "normal", "dtype": "float32"}
        layer["config"]["kernel_initializer"] = {"class_name": "VarianceScaling", "config": scaling}
    optimizer = training["optimizer_config"]["config"]
    optimizer["lr"] = optimizer.pop("learning_rate")
    training.update(metrics=["acc"], sample_weight_mode=None)


def test_the_configuration_of_keras_2_2(files):
    edit(files / "hard_gates.h5", as_keras_2_2)
    with pytest.warns(UserWarning, match="optimizer starts anew"):
        model = load_model(files / "hard_gates.h5")

    assert_predicts(model, files / "hard_gates.h5")
    assert float(model.optimizer.learning_rate) == pytest.approx(0.05)


def test_weights_from_when_gates_were_hard_by_default_get_a_warning(files):
    edit(files / "hard_gates.h5", as_keras_2_2)
    first = layers.LSTM(3, return_sequences=True, input_shape=(3, 2))
    model = recurd.Sequential([first, layers.GRU(2, reset_after=False)])

    with pytest.warns(UserWarning, match='recurrent_activation="hard_sigmoid"'):
        model.load_weights(files / "hard_gates.h5")


def test_the_initializers_names_of_keras_3_3_to_3_6(tmp_path):
    model = recurd.Sequential([recurd.Input((3, 2)), layers.GRU(2)])
    old = model.to_json().replace('"Orthogonal"', '"OrthogonalInitializer"')
    assert old != model.to_json()
    initializer = model_from_json(old).layers[0].cell.recurrent_initializer
    assert type(initializer) is recurd.initializers.Orthogonal


def test_an_operation_whose_argument_has_become_a_setting():
    x = recurd.Input((3,))
    whole = json.loads(recurd.Model(x, recurd.ops.slice(x, (0, 1), (1, 2))).to_json())
    entry = whole["config"]["layers"][1]
    entry["inbound_nodes"][0]["args"].append(entry["config"].pop("shape"))
    del entry["module"]  # As in an .h5 file.
    found = model_from_json(json.dumps(whole)).predict_on_batch(np.float32([[1, 2, 3]]))
    assert found.tolist() == [[2, 3]]


def test_a_lambda_stored_as_code_needs_its_function(files):
    with pytest.raises(recurd.UnsupportedError, match=r"custom_objects=\{'triple': function\}"):
        load_model(files / "wired.h5", safe_mode=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"time_major": True}, "time_major"), ({"activation": "hard_sigmoid"}, "another slope")],
)
def test_what_would_compute_otherwise_is_refused(settings, message, files):
    path = files / "old_sgd.h5"
    edit(path, lambda file, model, _: model["config"]["layers"][1]["config"].update(settings))
    with pytest.raises(recurd.UnsupportedError, match=message):
        load_model(path)


def test_keras_1_is_refused_by_name(files):
    path = files / "old_sgd.h5"
    edit(path, lambda file, *_: file["model_weights"].attrs.update(keras_version="1.2.2"))
    with pytest.raises(recurd.UnsupportedError, match="Keras 1"):
        load_model(path)
