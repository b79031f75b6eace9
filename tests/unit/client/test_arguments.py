"""What the client settles by itself. No daemon is running, and none can be started."""

import subprocess
import sys

import numpy as np
import pytest

import recurd
from recurd import Input, Sequential
from recurd.layers import GRU, LSTM, Dense, Dropout, InputLayer
from recurd.optimizers import Adam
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
    "return_sequence": lambda: LSTM(4, return_sequence=True),
    "lora_rank": lambda: Dense(4, lora_rank=2),
    "time_major": lambda: GRU(4, time_major=True),
    "data_format": lambda: recurd.layers.Conv1D(4, 2, data_format="channels_first"),
    "renorm": lambda: recurd.layers.BatchNormalization(renorm=True),
    "attention_axes": lambda: recurd.layers.MultiHeadAttention(1, 2, attention_axes=(1, 2)),
    "ConvLSTM2D": lambda: recurd.layers.ConvLSTM2D,
    "fft": lambda: recurd.ops.fft,
    "sparsemax": lambda: Dense(4, "sparsemax"),
    "dtype": lambda: Dense(4, dtype="float16"),
    "stft": lambda: Dense(4, kernel_initializer="stft"),
    "sparse": lambda: Input((3,), sparse=True),
    "learning_rate": lambda: Adam(lambda step: 0.1),
    "callbacks": lambda: fit(callbacks=[object()]),
}


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_what_is_unsupported_is_refused_by_name(name):
    with pytest.raises(recurd.UnsupportedError, match=rf"\b{name}\b") as caught:
        UNSUPPORTED[name]()
    assert caught.value.remedy


def test_keras_defaults_may_be_spelt_out():
    layer = LSTM(4, activation="tanh", dropout=0, unroll=False, kernel_regularizer=None, dtype=None)
    assert layer.units == 4
    assert float(Adam(amsgrad=False, clipnorm=None).learning_rate) == np.float32(0.001)


INVALID = {
    "`units` is 0": lambda: Dense(0),
    "`rate` is 1": lambda: Dropout(1),
    "`shape` is 20": lambda: Input(20),
    "`beta_1` is 1.5": lambda: Adam(beta_1=1.5),
    "`learning_rate` is nan": lambda: Adam(float("nan")),
    "`batch_size` is 0": lambda: fit(batch_size=0),
    "`verbose` is 3": lambda: fit(verbose=3),
    "leaves 0 to train on": lambda: fit(validation_split=0.99),
    "needs a fixed batch size": lambda: Sequential([Input((5, 3)), LSTM(2, stateful=True)]),
    "return_sequences=True": lambda: Sequential([Input((5, 3)), LSTM(2), LSTM(2)]),
    "already has a layer named a": lambda: Sequential([Dense(1, name="a"), Dense(1, name="a")]),
    "24 samples, but y has 23": lambda: small_model().fit(small_data()[0], np.ones(23)),
    "y is missing": lambda: small_model().fit(small_data()[0]),
    "holds no samples": lambda: small_model().predict(np.ones((0, 5, 3))),
    "not real numbers": lambda: small_model().predict(np.full((1, 5, 3), "a")),
    "x[0] has length 2, but x[2] has length 1": lambda: small_model().predict(
        [[1, 2], [3, 4], [5]]
    ),
    "has 5 weights, but was given 1": lambda: small_model().set_weights([np.ones(3)]),
    "has shape (3, 24), but was given shape (2,)": lambda: small_model().set_weights([[1, 2]] * 5),
    "(24, 1), but y has shape (24, 10)": lambda: small_model().fit(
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


@pytest.mark.parametrize("label", [3, -1, 1.5, float("nan"), 2**32])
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


def test_fit_needs_compile():
    with pytest.raises(recurd.FailedPreconditionError, match="has not been compiled"):
        Sequential([Dense(1)]).fit(*small_data())


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (lambda: [Input((None, 3)), GRU(2)], (None, None, 3)),
        (lambda: [Input(shape=(5, 3), batch_size=4), GRU(2)], (4, 5, 3)),
        (lambda: [Input(batch_shape=(4, 5, 3)), GRU(2)], (4, 5, 3)),
        (lambda: [InputLayer(input_shape=(5, 3)), GRU(2)], (None, 5, 3)),
        (lambda: [GRU(2, input_shape=(5, 3))], (None, 5, 3)),
        (lambda: [GRU(2, batch_input_shape=(4, 5, 3))], (4, 5, 3)),
    ],
)
def test_each_spelling_of_the_input_shape(layers, shape):
    model = Sequential(layers())
    assert (model.input_shape, model.output_shape) == (shape, (shape[0], 2))


def test_summary(capsys):
    layers = [
        LSTM(80, batch_input_shape=(1, 20, 1), stateful=True, name="memory"),
        Dense(1, name="head", trainable=False),
    ]
    Sequential(layers, name="sunspots").summary()
    assert capsys.readouterr().out.splitlines() == [
        'Model: "sunspots"',
        "Layer (type)    Output Shape   Param #",
        "--------------------------------------",
        "memory (LSTM)   (1, 80)         26,240",
        "head (Dense)    (1, 1)              81",
        "--------------------------------------",
        "Total params: 26,321 (102.82 KiB)",
        "Trainable params: 26,240 (102.50 KiB)",
        "Non-trainable params: 81 (324.00 B)",
        "Training memory: compile the model to see it",
    ]


def test_importing_the_client_imports_no_framework():
    source = "import recurd, sys; print({'jax', 'keras', 'tensorflow', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
