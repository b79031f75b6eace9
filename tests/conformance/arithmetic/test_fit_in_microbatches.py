"""fit, evaluate and predict give the same results under a cap that their batches exceed."""

import re

import numpy as np
import pytest

import recurd
from recurd import layers

ROWS, BATCH, STEPS = 46, 23, 24


def masked_tagger(rng):
    model = recurd.Sequential(
        [
            recurd.Input((None,), dtype="int32"),
            layers.Embedding(20, 8, mask_zero=True),
            layers.SpatialDropout1D(0.2),
            layers.Bidirectional(
                layers.LSTM(16, return_sequences=True, dropout=0.2, recurrent_dropout=0.2)
            ),
            layers.LayerNormalization(),
            layers.TimeDistributed(layers.Dense(32, "tanh", activity_regularizer="l2")),
            layers.Dense(5, "softmax", kernel_regularizer="l1"),
        ]
    )
    optimizer = recurd.optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.1)
    model.compile(optimizer, "sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
    x = rng.integers(1, 20, (ROWS, STEPS)) * (np.arange(STEPS) < rng.integers(1, STEPS, (ROWS, 1)))
    y = rng.integers(0, 5, (ROWS, STEPS))
    return model, x, y, {"sample_weight": rng.uniform(0, 2, (ROWS, STEPS))}


def attending_classifier(rng):
    inputs = recurd.Input((STEPS, 3))
    noisy = layers.GaussianNoise(0.1)(inputs)
    states = layers.GRU(16, return_sequences=True)(layers.Conv1D(16, 3, padding="causal")(noisy))
    attended = layers.MultiHeadAttention(2, 8, dropout=0.1)(states, states)
    pooled = layers.GlobalAveragePooling1D()(layers.Concatenate()([states, attended]))
    normalised = layers.BatchNormalization()(pooled)
    model = recurd.Model(inputs, layers.Dense(1, "sigmoid")(normalised))
    metrics = [recurd.metrics.AUC(), recurd.metrics.Precision(), "accuracy"]
    model.compile(recurd.optimizers.SGD(0.1, clipnorm=0.5), "binary_crossentropy", metrics=metrics)
    x, y = rng.normal(size=(ROWS, STEPS, 3)), rng.integers(0, 2, (ROWS, 1))
    return model, x, y, {"class_weight": {0: 0.5, 1: 2}}


def stateful_forecaster(rng):
    model = recurd.Sequential(
        [
            recurd.Input((STEPS, 2), batch_size=BATCH),
            layers.LSTM(32, stateful=True, return_sequences=True),
            layers.Dropout(0.2),
            layers.Flatten(),
            layers.Dense(2),
        ]
    )
    model.compile("adam", "huber", metrics=[recurd.metrics.RootMeanSquaredError()])
    return model, rng.normal(size=(ROWS, STEPS, 2)), rng.normal(size=(ROWS, 2)), {"shuffle": False}


def use(program):
    recurd.utils.set_random_seed(1)
    model, x, y, options = program(np.random.default_rng(0))
    history = model.fit(x, y, BATCH, epochs=2, validation_data=(x, y), verbose=0, **options).history
    return history, [*model.get_weights(), model.predict(x, BATCH, verbose=0)]


@pytest.mark.parametrize("program", [masked_tagger, attending_classifier, stateful_forecaster])
def test_a_fit_in_parts_equals_a_whole_one(program, make_daemon, daemon, capsys):
    daemon.connect()
    expected_history, expected_arrays = use(program)
    assert "split" not in capsys.readouterr().err

    make_daemon("--device-memory", "400K").start().connect()
    history, arrays = use(program)

    assert re.search(r"each batch is split into \d+ parts", capsys.readouterr().err)
    assert history == {
        name: pytest.approx(values, rel=1e-4) for name, values in expected_history.items()
    }
    for array, expected in zip(arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(array, expected, atol=2e-5)


def test_long_sequences_train_in_the_least_budget(make_daemon, capsys):
    connection = make_daemon("--host-memory", "96M").start().connect()
    model = recurd.Sequential([recurd.Input((2000, 1)), layers.LSTM(16), layers.Dense(1)])
    model.compile(recurd.optimizers.SGD(0.1), "mse")
    x = np.ones((64, 2000, 1), np.float32)
    first, second = model.fit(x, x[:, 0], batch_size=64, epochs=2, verbose=0).history["loss"]
    assert second < first
    assert "split into" in capsys.readouterr().err
    assert connection.status().host_memory.used_bytes <= 96 * 2**20


def test_fit_and_summary_say_that_a_loop_is_computed_twice(make_daemon, capsys):
    make_daemon("--device-memory", "1M").start().connect()
    cell = layers.SimpleRNNCell(64, activation=lambda x: recurd.ops.sin(x))
    model = recurd.Sequential([recurd.Input((2000, 1), batch_size=2), layers.RNN(cell)])
    model.compile("sgd", "mse")
    model.summary()
    assert "compute their steps twice" in capsys.readouterr().out
    model.fit(np.ones((2, 2000, 1)), np.ones((2, 64)), verbose=0)
    assert "compute their steps twice" in capsys.readouterr().err
