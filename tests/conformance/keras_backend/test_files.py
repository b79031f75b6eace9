"""Saving is atomic, and loading is safe and changes all weights or none."""

import os
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers
from keras.saving import load_model
from keras.src.legacy.saving import legacy_h5_format

from recurd._transport.workspace import Workspace
from recurd.errors import InvalidArgumentError, UnsupportedError

X = np.linspace(-1, 1, 24, dtype="float32").reshape(4, 3, 2)
Y = np.ones((4, 1), "float32")
NAMES = ["model.keras", "model.h5", "model.weights.h5"]
LAST_BIAS = "layers/dense/vars/1"


@pytest.fixture
def model():
    model = keras.Sequential([keras.Input((3, 2)), layers.GRU(2), layers.Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    model.train_on_batch(X, Y)
    return model


def save(model, path):
    (model.save_weights if "weights" in path.name else model.save)(path)
    return path


def assert_equal(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_loaded_model_trains_as_the_saved_one(name, model, tmp_path):
    loaded = load_model(save(model, tmp_path / "new" / name))
    assert loaded.train_on_batch(X, Y)[0] > 0
    model.train_on_batch(X, Y)
    assert_equal(loaded.get_weights(), model.get_weights())


@pytest.mark.parametrize("name", NAMES[:2])
def test_bare_operations_are_loaded(name, tmp_path):
    x = keras.Input((3, 2))
    model = keras.Model(x, layers.Dense(1)(keras.ops.sigmoid(x * 2 + x)[:, -1]))
    loaded = load_model(save(model, tmp_path / name))
    assert_equal(loaded.predict_on_batch(X), model.predict_on_batch(X))


def test_keras_own_reader_predicts_with_a_sequential_from_h5(model, tmp_path):
    loaded = legacy_h5_format.load_model_from_hdf5(save(model, tmp_path / "model.h5"))
    assert_equal(loaded.predict_on_batch(X), model.predict_on_batch(X))


class Stack(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x)


def sharing():
    shared, x = layers.Dense(2), keras.Input((3, 2))
    return keras.Model(x, keras.Sequential([shared])(keras.Sequential([shared])(x)))


@pytest.mark.parametrize("make", [Stack, sharing])
def test_h5_keeps_a_subclass_and_shared_layers(make, tmp_path):
    model = make()
    expected = model.predict_on_batch(X)
    loaded = load_model(save(model, tmp_path / "model.h5"), {"Stack": Stack})
    assert_equal(loaded.get_weights(), model.get_weights())
    assert_equal(loaded.predict_on_batch(X), expected)


@pytest.mark.parametrize("name", NAMES[:2])
def test_the_optimizer_can_be_left_out(name, model, tmp_path):
    model.save(tmp_path / name, include_optimizer=False)
    assert model.optimizer.built
    assert not load_model(tmp_path / name).compiled


@pytest.mark.parametrize("name", NAMES)
def test_all_weights_move_in_one_call(name, model, tmp_path, monkeypatch):
    expected, calls = model.get_weights(), []

    def count(method):
        original = getattr(Workspace, method)
        monkeypatch.setattr(Workspace, method, lambda *x: calls.append(method) or original(*x))

    count("read")
    count("write")
    path = save(model, tmp_path / name)
    assert calls == ["read"]
    model.train_on_batch(X, Y)
    calls.clear()
    model.load_weights(path)
    assert calls == ["write"]
    assert_equal(model.get_weights(), expected)


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_save_leaves_the_old_file(name, model, tmp_path, monkeypatch):
    path = save(model, tmp_path / "saved" / name)
    old = path.read_bytes()
    model.train_on_batch(X, Y)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(h5py.Group, "create_dataset", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(model, path)
    assert path.read_bytes() == old
    assert os.listdir(path.parent) == [name]


def truncate(path):
    path.write_bytes(path.read_bytes()[:-999])


def replacing_bias(make):
    def spoil(path):
        with h5py.File(path, "r+") as file:
            del file[LAST_BIAS]
            make(file, str(path.with_name("other")))

    return spoil


def link(file, other):
    file[LAST_BIAS] = h5py.ExternalLink(other, "/")


def external(file, other):
    file.create_dataset(LAST_BIAS, (1,), "f4", external=[(other, 0, 4)])


def pad(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("assets/zeros", bytes(65 << 20))


def holding(value):
    return replacing_bias(lambda file, _: file.create_dataset(LAST_BIAS, data=value))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        *((name, truncate, "damaged or incomplete") for name in NAMES),
        ("model.keras", pad, "would unpack to"),
        ("model.weights.h5", replacing_bias(link), "is a link"),
        ("model.weights.h5", replacing_bias(external), "kept in another file"),
        ("model.weights.h5", holding([np.nan]), "(?i)bias.*nan"),
        ("model.weights.h5", holding([1.0, 2.0]), "does not fit the model"),
    ],
)
def test_a_bad_file_changes_no_weight(name, spoil, message, model, tmp_path):
    spoil(save(model, tmp_path / name))
    model.train_on_batch(X, Y)
    before = model.get_weights()
    with pytest.raises(InvalidArgumentError, match=message):
        model.load_weights(tmp_path / name)
    assert_equal(model.get_weights(), before)


@pytest.mark.parametrize("name", NAMES[:2])
def test_code_in_a_file_is_not_run(name, tmp_path):
    model = keras.Sequential([keras.Input((3, 2)), layers.Lambda(lambda x: x * 2, name="scale")])
    path = save(model, tmp_path / name)
    with pytest.raises(UnsupportedError, match="no code in a file is run"):
        load_model(path, safe_mode=False)
    assert_equal(load_model(path, {"scale": lambda x: x * 3}).predict_on_batch(X), X * 3)


def test_an_asset_cannot_leave_its_directory(model, tmp_path):
    path = save(model, tmp_path / "model.keras")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("assets/../vocabulary.txt", "word")
    with pytest.raises(InvalidArgumentError, match="leads to another directory"):
        load_model(path)
