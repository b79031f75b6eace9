"""Stacks of recurrent and dense layers, taken through `fit`, `evaluate` and `predict`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from keras_programs import TOLERANCE, numbered

STEPS = 20
BATCHES_PER_EPOCH = 4


@dataclass(frozen=True)
class Case:
    """`layers` is given the `layers` module, and a `loss` that is no name the `losses` module."""

    layers: Callable
    loss: str | Callable
    targets: str = "real"
    metrics: tuple[str, ...] = ()
    row: tuple[int, ...] = (6, 3)
    batch: int = 5
    last_batch: int = 5
    stateful: bool = False


def _dense_stack(layers, *activations):
    return [*(layers.Dense(9, activation) for activation in activations), layers.Dense(2)]


CASES = {
    "lstm_last_step": Case(
        lambda k: [k.LSTM(16), k.Dense(1)], "mse", metrics=("mae",), batch=8, last_batch=8
    ),
    "gru_last_step_partial_batch": Case(
        lambda k: [k.GRU(13), k.Dense(2)], "mae", metrics=("mse",), batch=7, last_batch=3
    ),
    "lstm_stacked_sequences": Case(
        lambda k: [
            k.LSTM(19, return_sequences=True),
            k.LSTM(7, return_sequences=True),
            k.Dense(4, "softmax"),
        ],
        "categorical_crossentropy",
        "one_hot",
        ("accuracy",),
        last_batch=2,
    ),
    "gru_stacked_sequences": Case(
        lambda k: [k.GRU(8, return_sequences=True), k.GRU(21, return_sequences=True), k.Dense(5)],
        lambda k: k.SparseCategoricalCrossentropy(from_logits=True),
        "ids",
        ("accuracy",),
    ),
    "lstm_stateful_batch_of_one": Case(
        lambda k: [k.LSTM(20, stateful=True), k.Dense(10), k.Dense(10), k.Dense(1)],
        "mean_squared_error",
        row=(4, 1),
        batch=1,
        last_batch=1,
        stateful=True,
    ),
    "gru_stateful_sequences": Case(
        lambda k: [k.GRU(11, stateful=True, return_sequences=True), k.Dense(1, "sigmoid")],
        "binary_crossentropy",
        "binary",
        ("accuracy",),
        stateful=True,
    ),
    "stateful_lstm_on_stateful_gru": Case(
        lambda k: [
            k.GRU(9, stateful=True, return_sequences=True),
            k.LSTM(10, stateful=True),
            k.Dense(3),
            k.Activation("softmax"),
        ],
        "sparse_categorical_crossentropy",
        "ids",
        row=(3, 2),
        stateful=True,
    ),
    "binary_from_logits": Case(
        lambda k: [k.LSTM(5), k.Dense(3, use_bias=False)],
        lambda k: k.BinaryCrossentropy(from_logits=True),
        "binary",
    ),
    "categorical_from_logits_frozen_layer": Case(
        lambda k: [k.Dense(4), k.GRU(6, trainable=False), k.Dense(3)],
        lambda k: k.CategoricalCrossentropy(from_logits=True),
        "one_hot",
    ),
    "binary_clipped": Case(
        lambda k: [k.Dense(6, "tanh"), k.Dense(2, "softsign")],
        "binary_crossentropy",
        "binary",
        row=(4,),
    ),
    "categorical_clipped": Case(
        lambda k: [k.Dense(3, "softplus")], "categorical_crossentropy", "one_hot", row=(4,)
    ),
    "sparse_clipped": Case(
        lambda k: [k.Dense(3, "exponential")], "sparse_categorical_crossentropy", "ids", row=(4,)
    ),
    "rectifiers": Case(
        lambda k: _dense_stack(k, "relu", "leaky_relu", "elu", "selu"), "mse", row=(4,)
    ),
    "smooth_activations": Case(
        lambda k: _dense_stack(k, "gelu", "silu", "hard_sigmoid", "sigmoid"), "mse", row=(4,)
    ),
}


def build(keras, case):
    first = keras.Input(case.row, batch_size=case.batch if case.stateful else None)
    model = keras.Sequential([first, *case.layers(keras.layers)])
    # Ten times the default rate moves each weight by far more than the tolerance.
    model.compile(
        optimizer=keras.optimizers.Adam(0.01),
        loss=case.loss if isinstance(case.loss, str) else case.loss(keras.losses),
        metrics=list(case.metrics),
    )
    return model


def make_data(case, output_shape):
    rng = np.random.default_rng(7)
    count = (BATCHES_PER_EPOCH - 1) * case.batch + case.last_batch
    shape = (count, *output_shape[1:])
    x = rng.standard_normal((count, *case.row), np.float32)
    ids = rng.integers(shape[-1], size=shape[:-1])
    targets = {
        "real": rng.standard_normal(shape, np.float32),
        "binary": rng.integers(2, size=shape).astype(np.float32),
        "one_hot": np.eye(shape[-1], dtype=np.float32)[ids],
        "ids": ids,
    }
    return x, targets[case.targets]


def _reset_states(model):
    for layer in model.layers:
        if getattr(layer, "stateful", False):
            layer.reset_states()


def _glorot(shape, rng):
    limit = np.sqrt(6 / sum(shape)) if len(shape) > 1 and shape[0] > 2 else 0.3
    return rng.uniform(-limit, limit, shape)


def exercise(case, keras):
    """Every number that the model gives over 20 single steps, and 20 more taken as epochs."""
    model, rng, found = build(keras, case), np.random.default_rng(5), {}
    x, y = make_data(case, model.output_shape)
    initial = [_glorot(tuple(each.shape), rng) for each in model.weights]
    model.set_weights(initial)
    options = {"batch_size": case.batch, "verbose": 0}

    losses = []
    for step in range(STEPS):
        start = step % BATCHES_PER_EPOCH * case.batch
        rows = slice(start, start + case.batch)
        losses += model.fit(x[rows], y[rows], shuffle=False, **options).history["loss"]
        if step % 7 == 6:
            _reset_states(model)
    found["score/steps"] = losses
    found.update({f"weight/steps/{i}": each for i, each in enumerate(model.get_weights())})

    assert np.abs(found["weight/steps/0"] - initial[0]).max() > 100 * TOLERANCE

    model.optimizer.learning_rate = 0.003
    held_out = slice(case.batch, None)
    history = model.fit(
        x,
        y,
        epochs=STEPS // BATCHES_PER_EPOCH,
        shuffle=False,
        validation_data=(x[held_out], y[held_out]),
        **options,
    )
    found.update({f"score/epochs/{name}": each for name, each in history.history.items()})
    found.update({f"weight/epochs/{i}": each for i, each in enumerate(model.get_weights())})

    found["score/evaluate"] = model.evaluate(x, y, **options)
    found["output/carried"] = model.predict(x[: case.batch], **options)
    _reset_states(model)
    found["output/reset"] = model.predict(x, **options)
    return {name: np.asarray(value) for name, value in found.items()}


def initial_weights(name, keras):
    return numbered("initial", build(keras, CASES[name]).get_weights())


PROGRAMS = {name: partial(exercise, case) for name, case in CASES.items()} | {
    f"initial/{name}": partial(initial_weights, name)
    for name in ("lstm_stacked_sequences", "gru_stacked_sequences")
}
