"""What `fit` says, once, about why it is slow."""

import itertools
import time

import numpy as np
import pytest

import recurd
from job_cases import submit
from recurd._training import slowness
from recurd.layers import GRU, LSTM, RNN, Dense, LSTMCell, SimpleRNN
from recurd.v1.metrics_pb2 import TimeSpent
from small_models import small_data, small_model

X, Y = small_data(8)


@pytest.fixture
def said(capsys, monkeypatch, connection):
    monkeypatch.setattr(slowness, "_LEAST_SECONDS", 0.8)
    return lambda: capsys.readouterr().err.splitlines()


def slow_batches(seconds):
    while True:
        time.sleep(seconds)
        yield X, Y


def model_of(layer):
    model = recurd.Sequential([recurd.Input((5, 3)), layer, Dense(1)])
    model.compile("adam", "mse")
    return model


# With the longer pause, the client ends its stream before each batch.
@pytest.mark.parametrize(("seconds", "steps"), [(0.05, 40), (0.9, 3)])
def test_slow_batches_are_named_once(said, seconds, steps):
    model = small_model()
    model.fit(slow_batches(seconds), steps_per_epoch=steps, verbose=0)
    (line,) = said()
    assert "waiting for this program to make its batches" in line and "give arrays" in line
    model.fit(slow_batches(seconds), steps_per_epoch=steps, verbose=0)
    assert not said()


def test_slow_callbacks_are_named(said):
    dawdle = recurd.callbacks.LambdaCallback(on_epoch_end=lambda *_: time.sleep(0.2))
    small_model().fit(X, Y, epochs=10, callbacks=[dawdle], verbose=0)
    (line,) = said()
    assert "callbacks" in line


def test_the_time_between_two_fits_is_nobodys_fault(said):
    model = small_model()
    model.fit(itertools.repeat((X, Y)), steps_per_epoch=2, verbose=0)
    time.sleep(1.5)
    model.fit(X, Y, verbose=0)
    assert not said()


@pytest.mark.parametrize(
    ("computing", "data", "turn", "habit", "phrase"),
    [
        (1, 9, 0, "has_hooks", "90% of this fit waiting for a round trip"),
        (1, 9, 0, "sends_data", "travels once"),
        (1, 9, 0, "", None),  # the daemon's own disk
        (6, 4, 0, "sends_data", None),
        (1, 3, 6, "sends_data", None),
        (0.1, 4, 0, "sends_data", None),
    ],
)
def test_it_speaks_only_if_the_device_has_mostly_waited_for_the_client(
    computing, data, turn, habit, phrase
):
    starvation, lines = slowness.Starvation(), []
    vars(starvation)[habit] = True
    for share in (0, 1):
        spent = TimeSpent(
            computing_seconds=share * computing,
            waiting_for_data_seconds=100 + share * data,
            waiting_for_device_seconds=share * turn,
        )
        starvation.judge(spent, lambda _, notice: lines.append(notice))
    assert [phrase in line for line in lines] == ([True] if phrase else [])


class OwnCell(LSTMCell):
    def call(self, inputs, states):
        return super().call(2 * inputs, states)


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: RNN(LSTMCell(4, activity_regularizer="l2")), "Give that to the layer"),
        (lambda: LSTM(4, activation=lambda x: x * 0.5), "its activation is not built in"),
    ],
)
def test_a_built_in_layer_that_is_a_loop_is_named_once(connection, capsys, make, phrase):
    model = model_of(make())
    model.predict(X, verbose=0)
    assert not capsys.readouterr().err
    for _ in range(2):
        model.fit(X, Y, verbose=0)
    (line,) = capsys.readouterr().err.splitlines()
    assert "as a loop over its cell" in line and phrase in line


def test_nothing_is_said_of_a_users_own_cell(connection, capsys):
    model_of(RNN(OwnCell(4))).fit(X, Y, verbose=0)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: LSTM(129, recurrent_dropout=0.1), None),
        (lambda: LSTM(4, activation="elu", name="memory"), 'Use activation="tanh"'),
        (lambda: LSTM(4, activation="relu", recurrent_dropout=0.1), None),
        (lambda: GRU(4, reset_after=False, name="memory"), "Use reset_after=True"),
        (lambda: LSTM(4, dropout=0.1), None),
        (lambda: GRU(4), None),
        (lambda: SimpleRNN(4), None),
    ],
)
def test_a_layer_on_the_general_kernels_is_named_once(connection, device, capsys, make, phrase):
    model = model_of(make())
    for _ in range(2):
        model.fit(X, Y, verbose=0)
    lines = capsys.readouterr().err.splitlines()
    if not phrase or not connection.metrics().devices[0].name.startswith("cuda"):
        assert not lines
        return
    (line,) = lines
    assert "memory" in line and "general kernels" in line and phrase in line
    job = submit(model, np.repeat(X, 8, 0), np.repeat(Y, 8, 0), epochs=1_000_000)
    try:
        next(job.follow_steps(first_step=8))
        assert f"recurd: {job.metrics().notice}" == line
    finally:
        job.delete()
