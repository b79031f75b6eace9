"""Each failure gives a clear error, harms nobody else and leaves nothing behind."""

import os
import signal
import traceback

import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, idle_ledger, start_python, wait_for_ledger
from recurd import Input, Sequential
from recurd._display.progress import ProgressBar
from recurd.layers import LSTM, Dense
from small_models import (
    assert_same_bits,
    assert_trains,
    model_with_all_kinds_of_state,
    small_data,
    small_model,
    train,
)
from wire import Adder, Code, Wire, declaration, floats, node, outputs, read, refused, steps

ENDLESS_FIT = """
import sys, numpy as np, recurd
model = recurd.Sequential([recurd.Input((20, 50)), recurd.layers.LSTM(16)])
model.compile("adam", "mse")
x, y = np.ones((400, 20, 50)), np.ones((400, 16))
try:
    model.fit(x, y, batch_size=8, epochs=10**9, verbose=2)
except KeyboardInterrupt:
    before = int(model.optimizer.iterations)
    model.fit(x[:24], y[:24], batch_size=8, verbose=0)
    print("further steps:", int(model.optimizer.iterations) - before)
"""


INTERRUPTED_AT_RANDOM = """
import random, signal, numpy as np, recurd
recurd.connect()
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
x, y = np.ones((20, 5, 1)), np.ones((20, 2))
for attempt in range(400):
    if attempt % 4 == 0:
        layer = recurd.layers.GRU(2, batch_input_shape=(1, 5, 1), stateful=True)
        model = recurd.Sequential([layer])
        model.compile("adam", "mse")
    try:
        # Python drops an interrupt that lands in a destructor, so it is repeated as a user would.
        signal.setitimer(signal.ITIMER_REAL, random.uniform(0.0001, 0.005), 1)
        while True:
            model.reset_states()
            model.fit(x, y, verbose=0)
            model.predict(x[:1], verbose=0)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    before = int(model.optimizer.iterations)
    model.fit(x[:3], y[:3], verbose=0)
    assert int(model.optimizer.iterations) == before + 3
"""


def start_endless_fit(daemon):
    """Returns once the fit is under way."""
    client = start_python(ENDLESS_FIT, RECURD_ADDRESS=daemon.address)
    while "loss" not in (line := client.stdout.readline()):
        assert line, client.communicate()[1]
    return client


def wrong_shape(daemon, wire):
    with pytest.raises(ValueError, match=r"\(None, 5, 3\), but x has shape \(24, 5, 4\)"):
        small_model().fit(*small_data(row=(5, 4)))
    adder = Adder(wire)
    with refused(Code.INVALID_ARGUMENT, '"x"', "(1,)", "(2, 3)"):
        wire.run(adder.id, steps("evaluate", adder.graph_id, 1, floats([0] * 6), shapes=[[2, 3]]))
    inputs = [declaration("x", [2, 3]), declaration("kernel", [4, 5])]
    with refused(Code.INVALID_ARGUMENT, '"product"', "(4, 5)", "(3, 5)"):
        wire.graph(adder.id, inputs, [node("product", "dense", "x", "kernel")], ["product"])


def unknown_operation(daemon, wire):
    with refused(Code.INVALID_ARGUMENT, 'Unknown operation "levitate"'):
        wire.graph(wire.workspace(), [declaration("x")], [node("y", "levitate", "x")], ["y"])


def cyclic_graph(daemon, wire):
    nodes = [node("hen", "tanh", "egg"), node("egg", "tanh", "hen")]
    with refused(Code.INVALID_ARGUMENT, "cycle", '"hen"', '"egg"'):
        wire.graph(wire.workspace(), [], nodes, ["hen"])


def truncated_tensor(daemon, wire):
    adder = Adder(wire)
    with refused(Code.INVALID_ARGUMENT, "truncated", "takes 4 bytes, but has only 3"):
        wire.run(adder.id, steps("evaluate", adder.graph_id, 3, floats([1, 2, 4])[:-1]))
    with refused(Code.INVALID_ARGUMENT, "3", "bytes"):
        wire.predict(adder.id, adder.graph_id, floats([8])[:-1])
    assert outputs(wire.run(adder.id, read("total"))) == [3]


def client_killed_mid_stream(daemon, wire):
    client = start_endless_fit(daemon)
    streams = wire.call("GetStatus").streams
    client.kill()
    client.communicate()
    assert streams == 1


@pytest.mark.parametrize(
    "failure",
    [wrong_shape, unknown_operation, cyclic_graph, truncated_tensor, client_killed_mid_stream],
)
def test_the_daemon_serves_on_and_its_ledger_returns_to_idle(failure, device, make_daemon):
    daemon = make_daemon("--lease", "1s", device=device).start()
    connection = daemon.connect()
    idle = idle_ledger(connection)
    with Wire(daemon.address) as wire:
        failure(daemon, wire)
    assert_trains()
    wait_for_ledger(connection, idle)


def test_a_daemon_that_is_not_there(runtime_dir):
    address = f"unix:{runtime_dir}/absent.sock"
    with pytest.raises(recurd.UnavailableError, match="recurd serve") as caught:
        recurd.connect(address, timeout=0.2)
    assert f"No daemon answered at {address} within 0.2 s" in str(caught.value)
    assert "grpc" not in "".join(traceback.format_exception(caught.value))


def test_ctrl_c_leaves_the_model_usable(device, daemon):
    client = start_endless_fit(daemon)
    client.send_signal(signal.SIGINT)
    output, errors = client.communicate()
    assert (client.returncode, errors) == (0, "")
    assert output.endswith("further steps: 3\n")


def test_ctrl_c_at_any_moment_leaves_the_model_usable(daemon):
    client = start_python(INTERRUPTED_AT_RANDOM, RECURD_ADDRESS=daemon.address)
    try:
        _, errors = client.communicate(timeout=10 * TIMEOUT_SECONDS)
    finally:
        client.kill()
    assert client.returncode == 0, errors


def test_a_loss_that_is_not_finite_keeps_the_last_good_weights(device, connection):
    x, y = small_data()
    good, spoilt = model_with_all_kinds_of_state(), model_with_all_kinds_of_state()
    good.fit(x[:12], y[:12], shuffle=False, verbose=0)
    y[13] = 1e30  # Finite, but its square is not.

    with pytest.raises(recurd.NonFiniteError, match="step 4") as caught:
        spoilt.fit(x, y, epochs=3, shuffle=False, verbose=0)

    assert caught.value.step == 4
    assert "grpc" not in "".join(traceback.format_exception(caught.value))
    assert_same_bits(spoilt.get_weights(), good.get_weights())
    assert train(spoilt) == train(good)


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e300])
def test_a_feature_that_is_not_finite_is_refused_with_its_position(bad, device, connection):
    x, y = small_data()
    x = x.astype(np.float64)
    x[17, 2, 1] = bad
    model = small_model()
    calls = [
        lambda: model.fit(x, y, batch_size=4, verbose=0),
        lambda: model.evaluate(x, y, verbose=0),
        lambda: model.predict(x, verbose=0),
    ]
    # An LSTM's gates take a huge value to 0 or 1, so it spoils only the gradient.
    for call in calls[: None if np.isnan(bad) else 1]:
        with pytest.raises(recurd.InvalidArgumentError) as caught:
            call()
        assert f"x[17, 2, 1] is {bad}" in str(caught.value)
    assert np.isfinite(train(model)).all()


def test_a_reset_outlives_a_call_that_failed_before_sending_it(connection, monkeypatch):
    model = model_with_all_kinds_of_state()
    x, y = small_data(4)
    from_zero_state = model.evaluate(x, y, verbose=0)
    model.reset_states()

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(ProgressBar, "announce", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, epochs=2)
    assert model.evaluate(x, y, verbose=0) == from_zero_state


def test_work_beyond_the_memory_budget_is_refused_with_figures(make_daemon):
    connection = make_daemon("--host-memory", "256M").start().connect()
    idle = idle_ledger(connection)
    bystander = small_model()
    train(bystander)

    # Computing its initial weights first would take minutes.
    huge = Sequential([Input((5, 3)), LSTM(12_000), Dense(1)])
    huge.compile("adam", "mse")
    with pytest.raises(recurd.ResourceExhaustedError, match=r"GiB.*MiB.*--host-memory") as caught:
        train(huge)
    assert caught.value.needed_bytes >= 3 * 4 * huge.count_params()
    assert 0 < caught.value.available_bytes < 256 << 20

    greedy = Sequential([Input((None, 1)), LSTM(256), Dense(1)])
    greedy.compile("adam", "mse")
    x, y = small_data(4, (60_000, 1))
    with pytest.raises(recurd.ResourceExhaustedError, match=r"into 4 parts.*shorter sequences"):
        greedy.fit(x, y, verbose=0)
    greedy.fit(x[:, :100], y, verbose=0)

    assert np.isfinite(train(bystander)).all()
    del huge, greedy, bystander, caught
    wait_for_ledger(connection, idle)


def test_a_killed_worker_is_reported_and_replaced(device, make_daemon):
    daemon = make_daemon("--snapshot-interval", "never", device=device).start()
    connection = daemon.connect()
    idle = idle_ledger(connection)
    resting = small_model()
    train(resting)
    client = start_endless_fit(daemon)
    worker = connection.status().devices[0].worker_pid
    assert worker not in (0, daemon.process.pid)

    os.kill(worker, signal.SIGKILL)

    last_line = client.communicate()[1].splitlines()[-1]
    assert last_line.startswith("recurd.errors.AbortedError") and "worker" in last_line
    with pytest.raises(recurd.Error, match="worker"):
        train(resting)
    assert_trains()
    assert connection.status().devices[0].worker_pid not in (0, worker)
    del resting
    wait_for_ledger(connection, idle, has_new_gpu_worker=device != "cpu")
