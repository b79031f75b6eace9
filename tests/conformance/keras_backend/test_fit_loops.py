"""fit, evaluate and predict of real Keras, against arithmetic in NumPy."""

import contextlib
import pickle

import keras
import numpy as np
import pytest
from keras.callbacks import LambdaCallback

import recurd
from harness import TIMEOUT_SECONDS
from linear_models import RATE, START, X, Y, by_hand, close, kernel_of, linear
from recurd._transport import retry
from recurd._transport.session import Session
from recurd._transport.stream import Stream
from relay import Relay

PLAIN = {"batch_size": 8, "shuffle": False, "verbose": 0}


def batches(x=X, y=Y):
    return [(x[at : at + 8], y[at : at + 8]) for at in range(0, len(x), 8)]


@pytest.fixture
def commands(monkeypatch):
    sent, send = [], Session.send

    def noting(session, command, *rest):
        sent.append(command)
        send(session, command, *rest)

    monkeypatch.setattr(Session, "send", noting)
    return sent


@pytest.mark.parametrize("hints", [{}, {"jit_compile": True, "steps_per_execution": 2}])
def test_fit_gives_the_weights_and_history(hints):
    model = linear(metrics=["mae"], **hints)
    history = model.fit(X, Y, epochs=3, validation_data=(X[:5], Y[:5]), **PLAIN)
    kernel, errors = by_hand(epochs=3)
    close(kernel_of(model), kernel)
    close(history.history["loss"], np.mean(errors**2, 1))
    close(history.history["mae"], np.mean(abs(errors), 1))
    close(history.history["val_mae"][-1], np.mean(abs(X[:5] @ kernel - Y[:5])))
    assert type(history) is keras.callbacks.History
    assert model.history is history
    assert (history.epoch, history.params["steps"]) == ([0, 1, 2], 3)
    assert int(model.optimizer.iterations) == 9


def test_evaluate_predict_and_single_batches():
    model, errors = linear(metrics=["mae"]), X @ START - Y
    scores = [np.mean(errors**2), np.mean(abs(errors))]
    close(model.evaluate(X, Y, batch_size=8, verbose=0), scores)
    close(model.test_on_batch(X, Y), scores)
    close(model.predict(X, batch_size=8, verbose=0), X @ START)
    close(model.predict_on_batch(X), X @ START)
    close(np.concatenate(list(model.predict_batches(X, 8))), X @ START)
    out = np.zeros((22, 1))
    model.predict(X, batch_size=8, verbose=0, out=out)
    close(out, X @ START)
    close(model.train_on_batch(X, Y, return_dict=True)["mae"], scores[1])
    close(kernel_of(model), by_hand(size=22)[0])
    close(float(model.get_metrics_result()["mae"]), scores[1])


class Indexed(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return batches()[index]


@pytest.mark.parametrize("source", [Indexed, lambda: (each for each in batches() * 2)])
def test_sources_of_batches(source):
    model = linear()
    history = model.fit(source(), epochs=2, steps_per_epoch=3, shuffle=False, verbose=0)
    kernel, errors = by_hand(epochs=2)
    close(kernel_of(model), kernel)
    close(history.history["loss"], np.mean(errors**2, 1))


def test_sample_weights_and_a_validation_split():
    model, weights = linear(), np.linspace(0, 2, 22)
    history = model.fit(X, Y, sample_weight=weights, validation_split=0.25, **PLAIN)
    kernel = by_hand(X[:16], Y[:16], weights=weights)[0]
    close(kernel_of(model), kernel)
    close(history.history["val_loss"], np.mean((X @ kernel - Y)[16:, 0] ** 2 * weights[16:]))


def test_class_weights_do_not_apply_to_validation():
    model, labels = linear(), (Y > 0).astype("int64")
    history = model.fit(X, labels, class_weight={1: 3.0}, validation_split=0.25, **PLAIN)
    kernel = by_hand(X[:16], labels[:16], weights=1 + 2.0 * labels[:, 0])[0]
    close(kernel_of(model), kernel)
    close(history.history["val_loss"], np.mean((X @ kernel - labels)[16:] ** 2))


def test_nests_of_inputs_and_outputs():
    a, b = keras.Input((3,), name="a"), keras.Input((1,), name="b")
    model = keras.Model({"a": a, "b": b}, {"sum": a + b, "big": keras.ops.greater(a, b)})
    given = model.predict({"b": Y, "a": X}, batch_size=8, verbose=0)
    close(given["sum"], X + Y)
    np.testing.assert_array_equal(given["big"], X > Y, strict=True)
    model = keras.Model(
        [a, b], [keras.layers.Add(name="p")([a, a]), keras.layers.ReLU(name="q")(b)]
    )
    model.compile(loss=["mse", "mae"], loss_weights=[1.0, 2.0])
    logs = model.evaluate([X, Y], [X, Y], sample_weight=np.full(22, 2), return_dict=True, verbose=0)
    close(logs["loss"], 2 * np.mean(X**2) + 4 * np.mean(np.maximum(-Y, 0)))


def test_shuffling_follows_the_seed():
    def trained(seed):
        keras.utils.set_random_seed(seed)
        model = linear()
        model.fit(X, Y, batch_size=4, epochs=2, verbose=0)
        return kernel_of(model)

    np.testing.assert_array_equal(trained(1), trained(1))
    assert not np.allclose(trained(1), trained(2))


def test_lazy_windows_are_uploaded_and_run_many_steps_to_a_command(commands, monkeypatch):
    series = np.random.default_rng(1).normal(size=40_003).astype("float32")
    x, y = recurd.data.windows(series[:-1], 3), series[3:, None]
    model, waits, wait = linear(), [], Stream.wait
    monkeypatch.setattr(Stream, "wait", lambda stream: (waits.append(1), wait(stream)))
    model.fit(x, y, batch_size=400, epochs=6, shuffle=False, verbose=0)
    training = [each.train for each in commands if each.HasField("train")]
    assert [(each.steps, each.HasField("samples")) for each in training] == [(100, True)] * 6
    assert len(waits) < 4
    close(kernel_of(model), by_hand(np.asarray(x), y, 400, 6)[0])


def test_callbacks_see_each_batch_and_can_steer():
    model, seen = linear(), []

    def end(batch, logs):
        seen.append((batch, logs["loss"], kernel_of(model)))
        model.optimizer.learning_rate = 2 * RATE
        model.stop_training = batch == 1

    model.fit(X, Y, epochs=5, callbacks=[LambdaCallback(on_train_batch_end=end)], **PLAIN)
    first, errors = by_hand(X[:8], Y[:8])
    second, later = by_hand(X[8:16], Y[8:16], kernel=first, rate=2 * RATE)
    assert [each[0] for each in seen] == [0, 1]
    close([each[1] for each in seen], [np.mean(errors**2), np.mean(np.r_[errors, later] ** 2)])
    close([each[2] for each in seen], [first, second])


def test_callbacks_of_epochs_leave_the_steps_together(commands, tmp_path):
    model, path = linear(), tmp_path / "model.weights.h5"
    callbacks = [
        keras.callbacks.ModelCheckpoint(path, save_weights_only=True),
        keras.callbacks.TerminateOnNaN(),
        keras.callbacks.LearningRateScheduler(lambda epoch: RATE / (1 + epoch)),
        keras.callbacks.EarlyStopping("loss", min_delta=100),
    ]
    history = model.fit(X[:16], Y[:16], epochs=9, callbacks=callbacks, **PLAIN)
    assert [each.train.steps for each in commands if each.HasField("train")] == [2, 2]
    close(history.history["learning_rate"], [RATE, RATE / 2])
    loaded = linear()
    loaded.load_weights(path)
    first = by_hand(X[:16], Y[:16])[0]
    close(kernel_of(loaded), by_hand(X[:16], Y[:16], kernel=first, rate=RATE / 2)[0])


def test_a_backup_is_resumed(tmp_path):
    def fail(epoch, logs):
        if epoch == 2:
            raise KeyError(epoch)

    backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
    with pytest.raises(KeyError):
        linear().fit(X, Y, epochs=4, callbacks=[backup, LambdaCallback(fail)], **PLAIN)
    model = linear()
    assert model.fit(X, Y, epochs=4, callbacks=[backup], **PLAIN).epoch == [2, 3]
    close(kernel_of(model), by_hand(epochs=4)[0])


def test_a_metric_that_does_not_add_up():
    class Least(keras.Metric):
        def __init__(self):
            super().__init__(name="least")
            self.value = self.add_variable((), keras.initializers.Constant(99))

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.value.assign(keras.ops.minimum(self.value, keras.ops.min(abs(y_true - y_pred))))

        def result(self):
            return self.value

        def reset_state(self):
            self.value.assign(99.0)

    model = linear(metrics=[Least()])
    close(model.fit(X, Y, epochs=3, **PLAIN).history["least"], abs(by_hand(epochs=3)[1]).min(1))
    with pytest.raises(recurd.UnsupportedError, match="reset_state sets other values"):
        model.submit(X, Y, name="least")


def test_one_trace_serves_every_batch_size_and_a_second_every_length():
    traces = []

    class Summed(keras.Model):
        def call(self, x):
            traces.append(x.shape)
            return keras.ops.sum(x, axis=1)

    model = Summed()
    for rows, length in [(5, 4), (9, 4), (5, 6), (7, 9), (2, 4)]:
        close(model.predict(np.ones((rows, length, 2)), 4, verbose=0), np.full((rows, 2), length))
    assert traces == [(None, 4, 2), (None, None, 2)]


def test_a_state_is_carried_from_batch_to_batch():
    ones = keras.initializers.Ones()
    layer = keras.layers.SimpleRNN(
        1, None, kernel_initializer=ones, recurrent_initializer=ones, stateful=True
    )
    model = keras.Sequential([keras.Input(batch_shape=(2, 3, 1)), layer])
    x = X[:6, :, None]
    close(model.predict(x, verbose=0).reshape(3, 2), x.sum((1, 2)).reshape(3, 2).cumsum(0))
    with pytest.raises(recurd.InvalidArgumentError, match="5 samples do not divide"):
        model.predict(x[:5], verbose=0)


def test_a_batch_too_large_for_memory_is_split(make_daemon):
    make_daemon("--host-memory", "256M").start().connect()
    x = np.random.default_rng(2).normal(size=(2000, 50, 1)).astype("float32")
    layers = [keras.layers.Dense(n, use_bias=False, kernel_initializer="ones") for n in (1024, 1)]
    model = keras.Sequential([keras.Input((None, 1)), *layers])
    model.compile(keras.optimizers.SGD(1e-5), "mse", metrics=["mae"])
    # Each hidden activation takes 390 MiB. A shorter batch first makes the time axis free.
    model.test_on_batch(x[:2, :7], x[:2, :7])
    logs = model.fit(x, x, batch_size=2000, verbose=0).history
    squares = np.mean(x.astype("float64") ** 2)
    np.testing.assert_allclose(logs["loss"], 1023**2 * squares, rtol=1e-4)
    np.testing.assert_allclose(logs["mae"], 1023 * np.mean(abs(x)), rtol=1e-4)
    np.testing.assert_allclose(1 - kernel_of(model), 1e-5 * 2 * 1023 * squares, rtol=1e-3)


def test_every_step_counts_once_through_lost_connections(daemon, monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_DELAY_SECONDS", 0.001)
    x, y = np.tile(X, (40, 1)), np.tile(Y, (40, 1))
    with (
        contextlib.closing(Relay(daemon)) as relay,
        recurd.connect(relay.address, patience=TIMEOUT_SECONDS, upload=False),
    ):
        model = linear()
        model.test_on_batch(X, Y)
        relay.cut_at_random(0, 40_000, 6_000)
        history = model.fit(x, y, epochs=12, **PLAIN)
        relay.mend()
        kernel, errors = by_hand(x, y, epochs=12)
        assert relay.cuts > 1
        assert int(model.optimizer.iterations) == 12 * 110
        close(kernel_of(model), kernel)
        close(history.history["loss"], np.mean(errors**2, 1))


def test_progress_shows_the_scores(capsys):
    linear().fit(X, Y, batch_size=8, epochs=2, shuffle=False, verbose=2)
    lines = capsys.readouterr().out.splitlines()
    assert lines[2] == "Epoch 2/2"
    assert lines[3].endswith(f"loss: {np.mean(by_hand(epochs=2)[1][1] ** 2):.4f}")


def test_set_weights_sets_all_or_none():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.set_weights([START, np.ones(1)])
    close(model.predict_on_batch(X), X @ START + 1)
    with pytest.raises(recurd.InvalidArgumentError, match="bias has shape"):
        model.set_weights([2 * START, np.ones(2)])
    close(kernel_of(model), START)


def test_running_eagerly_is_refused():
    with pytest.raises(recurd.UnsupportedError, match="run_eagerly"):
        linear(run_eagerly=True)


def test_code_that_needs_the_batch_size_is_traced_for_each():
    class Scaled(keras.Model):
        def call(self, x):
            return x * float(x.shape[0])

    close(Scaled().predict(X, 8, verbose=0), X * np.r_[[8] * 16, [6] * 6][:, None])


def test_training_ends_with_the_moving_averages():
    model = linear()
    model.compile(keras.optimizers.SGD(RATE, use_ema=True, ema_momentum=0.75), "mse")
    with pytest.raises(recurd.UnsupportedError, match="use_ema"):
        model.submit(X, Y, name="averages")
    model.fit(X[:16], Y[:16], **PLAIN)
    close(kernel_of(model), 0.75 * by_hand(X[:8], Y[:8])[0] + 0.25 * by_hand(X[:16], Y[:16])[0])


def test_the_reasons_for_slowness_are_given(capsys):
    with pytest.warns(UserWarning, match="`workers` and `use_multiprocessing` have no effect"):
        linear().fit(Indexed(workers=4), verbose=0)
    layer = keras.layers.SimpleRNN(1, activation=lambda x: x / 2, name="halving")
    model = keras.Sequential([layer])
    model.compile("sgd", "mse")
    model.fit(X[..., None], Y, verbose=0)
    assert '"halving" runs as a loop over its cell' in capsys.readouterr().err


def test_a_trained_model_can_be_pickled():
    model = linear()
    model.fit(X, Y, **PLAIN)
    copy = pickle.loads(pickle.dumps(model))
    copy.fit(X, Y, **PLAIN)
    close(kernel_of(copy), by_hand(epochs=2)[0])
