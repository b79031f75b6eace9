"""Stacked layers are one call of cuDNN, whose weights are kept from step to step."""

import numpy as np
import pytest

import recurd as keras
from harness import wait_until
from recurd import layers
from small_models import small_data
from test_replay import metrics

# So that layers of any size go to cuDNN.
ON_CUDNN = ("--without", "persistent", "--without", "tiled-steps")
X, Y = small_data(14)


def new_model(kind, **optimizer_options):
    """Its last layer runs twice, so two calls have the same weights."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input(X.shape[1:])
    stack = keras.Sequential([kind(6, return_sequences=True) for _ in range(3)])
    shared = kind(6, return_sequences=True)
    outputs = layers.Dense(1)(shared(layers.ReLU()(shared(layers.ReLU()(stack(inputs)))))[:, -1])
    model = keras.Model(inputs, outputs)
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5, **optimizer_options), "mse")
    return model


def history_of(model, connection, path):
    """Predictions after each way of changing the weights. An epoch's last batch is short."""
    found = []

    def fit():
        model.fit(X, Y, batch_size=4, epochs=2, shuffle=False, verbose=0)
        found.append(model.predict(X, batch_size=4, verbose=0))

    fit()
    model.save_weights(path)
    for change in (
        lambda: model.set_weights([0.5 * each for each in model.get_weights()]),
        lambda: model.load_weights(path),
        lambda: model.weights[1].assign(2 * model.weights[1]),
    ):
        model.train_on_batch(X[:4], Y[:4])
        change()
        found.append(np.array(model.train_on_batch(X[:4], Y[:4])))
        fit()
    with pytest.raises(keras.errors.NonFiniteError):
        model.train_on_batch(X[:4], np.full_like(Y[:4], 1e30))
    fit()
    with keras.GradientTape() as tape:
        loss = keras.ops.mean((model(X) - Y) ** 2)
    found.append(np.array(loss))
    model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    fit()
    assert metrics(connection).cudnn_fallbacks == 0
    return found


@pytest.mark.parametrize(
    ("kind", "options"), [(layers.LSTM, {}), (layers.GRU, {}), (layers.LSTM, {"clipnorm": 0.1})]
)
def test_training_agrees_with_the_cpu(make_daemon, cuda_device, tmp_path, kind, options):
    results = []
    for daemon in (make_daemon(*ON_CUDNN, device=cuda_device), make_daemon()):
        connection = daemon.start().connect()
        results.append(
            history_of(new_model(kind, **options), connection, tmp_path / "a.weights.h5")
        )
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_training_goes_on_after_parking(make_daemon, cuda_device):
    connection = (
        make_daemon(*ON_CUDNN, "--idle-release", "1s", device=cuda_device).start().connect()
    )
    parked, steady = new_model(layers.LSTM), new_model(layers.LSTM)
    options = {"batch_size": 7, "shuffle": False, "verbose": 0}
    steady.fit(X, Y, epochs=4, **options)
    parked.fit(X, Y, epochs=2, **options)
    wait_until(lambda: not connection.metrics().devices[0].worker.pid, "the worker has ended")
    parked.fit(X, Y, epochs=2, **options)
    for found, expected in zip(parked.get_weights(), steady.get_weights(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_step_too_long_to_replay_agrees_with_the_cpu(make_daemon, cuda_device):
    """Another thread launches it."""
    results = []
    for daemon in (make_daemon(*ON_CUDNN, device=cuda_device), make_daemon()):
        connection = daemon.start().connect()
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.GRU(2, return_sequences=True), layers.GRU(2)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
        x, _ = small_data(4, (600, 1))
        model.fit(x, x[:, -2:, 0], batch_size=1, shuffle=False, verbose=0)
        assert metrics(connection).replayed_steps == 0
        results.append(model.get_weights())
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
