"""What the client settles by itself. No daemon is running, and none can be started."""

import subprocess
import sys

import numpy as np
import pytest

import recurd
from recurd import Input, Sequential
from recurd.layers import LSTM, Dense
from small_models import small_data, small_model


@pytest.fixture(autouse=True)
def no_daemon(monkeypatch, tmp_path):
    monkeypatch.setenv("RECURD_BINARY", str(tmp_path / "absent"))


def fit(**options):
    small_model().fit(*small_data(), **options)


def compiled(*layers, loss="mse"):
    model = Sequential(layers)
    model.compile("adam", loss)
    return model


UNSUPPORTED = {
    "callbacks": lambda: fit(callbacks=[object()]),
    "shuffle": lambda: fit(shuffle="batch"),
    "run_eagerly": lambda: small_model().compile(run_eagerly=True),
    "worker": lambda: small_model().evaluate(*small_data(), worker=2),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_is_unsupported_is_refused_by_name(name):
    with pytest.raises(recurd.UnsupportedError, match=rf"\b{name}\b") as caught:
        UNSUPPORTED[name]()
    assert caught.value.remedy


INVALID = {
    "`batch_size` is 0": lambda: fit(batch_size=0),
    "`verbose` is 3": lambda: fit(verbose=3),
    "leaves 0 to train on": lambda: fit(validation_split=0.99),
    "24 samples, but y has 23": lambda: small_model().fit(small_data()[0], np.ones(23)),
    "y is missing": lambda: small_model().fit(small_data()[0]),
    "holds no samples": lambda: small_model().predict(np.ones((0, 5, 3))),
    "not real numbers": lambda: small_model().predict(np.full((1, 5, 3), "a")),
    "x[0] has length 2, but x[2] has length 1": lambda: small_model().predict(
        [[1, 2], [3, 4], [5]]
    ),
    "has 5 weights, but set_weights got 1": lambda: small_model().set_weights([np.ones(3)]),
    "has shape (3, 24), but was given shape (2,)": lambda: small_model().set_weights([[1, 2]] * 5),
    "but the targets have shape (24, 10)": lambda: small_model().fit(
        small_data()[0], np.ones((24, 10))
    ),
    "Write HOST:PORT, tls://HOST:PORT or unix:PATH": lambda: recurd.connect("http://localhost:1/"),
}


@pytest.mark.parametrize("phrase", INVALID)
def test_bad_input_is_a_value_error_that_says_what_is_wrong(phrase):
    with pytest.raises(ValueError) as caught:
        INVALID[phrase]()
    assert isinstance(caught.value, recurd.Error)
    assert phrase in str(caught.value)
    assert caught.value.cause and caught.value.remedy


@pytest.mark.parametrize("label", [3, -1, 1.5, 2**32])
def test_a_bad_label_is_refused_with_its_position(label):
    model = compiled(Input((2,)), Dense(3), loss="sparse_categorical_crossentropy")
    labels = np.array([0, 1, 2, 0, label, 1])
    with pytest.raises(ValueError, match=rf"y\[4\] is {label}, but the model has 3 classes"):
        model.fit(np.ones((6, 2)), labels)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (500, {}, "500 training samples do not divide into batches of 16. Use 496 or 512 .* of 10"),
        (40, {"validation_split": 0.2}, "8 validation samples do not divide into batches of 16"),
    ],
)
def test_a_stateful_fit_must_divide_into_batches(count, options, message):
    model = compiled(LSTM(2, stateful=True, batch_input_shape=(16, 5, 3)), Dense(1))
    with pytest.raises(ValueError, match=message):
        model.fit(*small_data(count), **options)


def test_a_stateful_model_that_is_not_yet_built_is_checked_too():
    with pytest.raises(ValueError, match="24 training samples do not divide into batches of 16"):
        compiled(LSTM(2, stateful=True), Dense(1)).fit(*small_data(), batch_size=16)


def test_fit_needs_compile():
    with pytest.raises(recurd.FailedPreconditionError, match="has not been compiled"):
        Sequential([Dense(1)]).fit(*small_data())


def test_importing_the_client_imports_no_framework():
    source = "import recurd, sys; print({'jax', 'keras', 'tensorflow', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
