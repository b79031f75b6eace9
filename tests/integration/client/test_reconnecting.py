"""Work goes on through cut connections, sleep and restarts, and every step is applied once."""

import contextlib
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, start_python, wait_until
from recurd._transport import backlog, retry, train_call
from recurd.callbacks import LambdaCallback
from recurd.layers import GRU, LSTM, Dense, Dropout
from recurd.v1.stream_pb2 import TrainRequest, TrainResponse
from relay import Relay
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, train
from wire import SERVICE, Adder, Code, Wire, floats, node, outputs, refused

SEEDS = range(int(os.environ.get("RECURD_TEST_SEEDS", "1")))
X, Y = small_data(400)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_DELAY_SECONDS", 0.001)


@pytest.fixture
def relay(daemon):
    with contextlib.closing(Relay(daemon)) as relay:
        yield relay


@contextlib.contextmanager
def connected(relay, **options):
    with recurd.connect(relay.address, patience=TIMEOUT_SECONDS, **options) as connection:
        yield connection
        relay.mend()
        relay.cut()


def plain_model(row=(5, 3), outputs=1):
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input(row), LSTM(4), Dropout(0.3), Dense(outputs)])
    model.compile("adam", "mse", metrics=["mae"])
    return model


def outcome(model, history, steps):
    """What must be equal bit for bit, and what to rounding."""
    assert int(model.optimizer.iterations) == steps
    return model.get_weights(), history.history


def uploaded_arrays():
    x, y = small_data(300, (5, 120))
    # New contents, or the daemon would have them already. The model never sees the difference.
    spare = np.frombuffer(os.urandom(600), np.uint8).reshape(1, 5, 120).astype(np.float32)
    model, data = plain_model((5, 120)), recurd.data.upload(np.concatenate([x, spare]))
    history = model.fit(data[:300], y, 2, epochs=8, validation_split=0.2, verbose=0)
    return outcome(model, history, 8 * 120)


def streamed_arrays():
    model = plain_model((5, 400))
    history = model.fit(*small_data(250, (5, 400)), 8, epochs=3, validation_split=0.2, verbose=0)
    return outcome(model, history, 3 * 25)


def batches_larger_than_a_message():
    model = plain_model((5, 400))
    return outcome(model, model.fit(*small_data(500, (5, 400)), 70, epochs=2, verbose=0), 16)


def a_generator_that_reuses_its_array():
    def batches(x=np.empty((4, 5, 3), np.float32)):  # noqa: B008
        for start in list(range(0, 400, 4)) * 3:
            x[...] = X[start : start + 4]
            yield x, Y[start : start + 4]

    model = plain_model()
    return outcome(model, model.fit(batches(), steps_per_epoch=100, epochs=3, verbose=0), 300)


def a_stateful_model_with_callbacks():
    model, events = model_with_all_kinds_of_state(), []

    def end_epoch(epoch, logs):
        events.append(epoch)
        model.reset_states()
        model.optimizer.learning_rate = 0.01 / (epoch + 2)

    hooks = LambdaCallback(
        on_epoch_end=end_epoch,
        on_batch_end=lambda batch, logs: events.append((batch, logs["loss"])),
    )
    history = model.fit(
        X[:40], Y[:40], epochs=4, callbacks=[hooks], validation_data=(X[:16], Y[:16]), verbose=0
    )
    assert len(events) == 4 * 11
    weights, scores = outcome(model, history, 40)
    return [*weights, np.float32([each[1] for each in events if isinstance(each, tuple)])], scores


def stateful_evaluation_and_prediction():
    model = model_with_all_kinds_of_state()
    scores = {"loss": [model.evaluate(X, Y, verbose=0) for _ in range(3)]}
    singles = [model.predict_on_batch(X[at : at + 4]) for at in range(0, 120, 4)]
    return [model.predict(X, verbose=0), *singles, *model.predict_batches(X[:40])], scores


def more_stateful_predictions_than_are_kept():
    recurd.utils.set_random_seed(0)
    layers = [recurd.Input(batch_shape=(4, 5, 3)), GRU(3, stateful=True), Dense(500)]
    return [recurd.Sequential(layers).predict(X, verbose=0)], {}


def large_predictions_and_weights():
    model = plain_model(outputs=40_000)
    model.set_weights([each + 1 for each in model.get_weights()])
    return [*model.get_weights(), model.predict(X[:10], 4, verbose=0)], {}


def a_gradient_tape():
    model, losses = model_with_all_kinds_of_state(), []
    for at in range(0, 80, 4):
        with recurd.GradientTape() as tape:
            errors = model(X[at : at + 4], training=True) - Y[at : at + 4]
            loss = recurd.ops.mean(recurd.ops.square(errors))
        weights = model.trainable_weights
        model.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        losses += [float(loss), model.train_on_batch(X[:4], Y[:4])]
    assert int(model.optimizer.iterations) == 40
    return [*model.get_weights(), np.float32(losses)], {}


# With the most bytes that a connection carries to the daemon, and from it.
WORK = {
    uploaded_arrays: (1_500_000, 1_500),
    streamed_arrays: (4_000_000, 1_500),
    batches_larger_than_a_message: (5_000_000, 1_500),
    a_generator_that_reuses_its_array: (60_000, 2_500),
    a_stateful_model_with_callbacks: (20_000, 2_500),
    stateful_evaluation_and_prediction: (40_000, 4_000),
    more_stateful_predictions_than_are_kept: (20_000, 300_000),
    large_predictions_and_weights: (3_000_000, 2_000_000),
    a_gradient_tape: (30_000, 4_000),
}


def assert_same_outcome(found, expected):
    assert_same_bits(found[0], expected[0])
    assert found[1].keys() == expected[1].keys()
    for name, scores in expected[1].items():
        np.testing.assert_allclose(found[1][name], scores, rtol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("work", WORK)
def test_random_cuts_change_nothing(work, seed, daemon, relay, monkeypatch):
    if WORK[work][0] < 100_000:
        # Many messages of little data.
        monkeypatch.setattr(train_call, "PAYLOAD_BYTES", 2000)
    with recurd.connect(daemon.address, upload=False):
        expected = work()
    with connected(relay, upload=False):
        relay.cut_at_random(f"{work.__name__}{seed}", *WORK[work])
        while relay.cuts < 8:
            assert_same_outcome(work(), expected)
    print(f"{relay.cuts} cuts")


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_steps_in_flight_on_a_gpu_keep_their_results(shared_daemon):
    daemon = shared_daemon("fake_cuda")
    with contextlib.closing(Relay(daemon)) as relay, connected(relay, upload=False):
        expected = train(model_with_all_kinds_of_state(), 12)
        relay.cut_at_random(0, 40_000, 1_500)
        while relay.cuts < 6:
            found = train(model_with_all_kinds_of_state(), 12)
            np.testing.assert_allclose(found, expected, rtol=1e-6)
    daemon.finish_test()


def fit_from_a_generator(midway=lambda: None):
    """`midway` is called between two batches, with earlier ones on their way."""

    def batches():
        for number, start in enumerate(range(0, 400, 4)):
            if number == 50:
                midway()
            yield X[start : start + 4], Y[start : start + 4]

    model = model_with_all_kinds_of_state()
    return outcome(model, model.fit(batches(), steps_per_epoch=25, epochs=4, verbose=0), 100)


@pytest.fixture
def own_daemon(make_daemon):
    return make_daemon("--snapshot-interval", "never").start()


@pytest.fixture
def own_relay(own_daemon):
    with contextlib.closing(Relay(own_daemon)) as relay:
        yield relay


def unheard(relay, daemon, model, work, meanwhile=lambda: None):
    """The daemon applies some of `work`, and no result arrives until after `meanwhile`."""
    workspace_id = model.weights[0].storage.placement.workspace.id
    with ThreadPoolExecutor(1) as pool, Wire(daemon.address) as wire:
        graph_id = wire.graph(workspace_id, [], [node("one", "constant", value=1)], ["one"])

        def position():
            return wire.call(
                "Predict", workspace_id=workspace_id, graph_id=graph_id
            ).applied.sequence

        before = position()
        # The connection is open, and will not be closed for being idle.
        model.weights[0].storage.placement.workspace.connection().status()
        relay.is_deaf = True
        future = pool.submit(work)
        try:
            wait_until(lambda: position() > before, "steps have been applied")
            meanwhile()
        finally:
            relay.cut()
        return future.result()


def twins():
    models = model_with_all_kinds_of_state(), model_with_all_kinds_of_state()
    for model in models:
        train(model), model.predict(X[:4], verbose=0)
    return models


def test_results_that_nobody_heard_outlast_a_restart(own_daemon, own_relay):
    def restart():
        own_daemon.stop()
        own_daemon.start()

    with connected(own_relay):
        model, twin = twins()
        losses = unheard(own_relay, own_daemon, model, lambda: train(model, 3), restart)
        np.testing.assert_allclose(losses, train(twin, 3), rtol=1e-6)
        assert_same_bits(model.get_weights(), twin.get_weights())


def test_a_prediction_that_carries_state_is_run_once(daemon, relay):
    with connected(relay):
        model, twin = twins()
        found = [unheard(relay, daemon, model, lambda: model.predict_on_batch(X[:4]))]
        found.append(model.predict_on_batch(X[:4]))
        assert_same_bits(found, [twin.predict_on_batch(X[:4]) for _ in range(2)])


def test_a_result_too_large_to_keep_is_reported_lost(daemon, relay):
    with connected(relay):
        layers = [recurd.Input(batch_shape=(4, 5, 3)), GRU(3, stateful=True), Dense(10_000)]
        model = recurd.Sequential(layers)
        model.predict_on_batch(X[:4])
        with pytest.raises(recurd.UnavailableError, match=r"results of some steps.*128 KiB"):
            unheard(relay, daemon, model, lambda: model.predict_on_batch(X[:4]))
        assert model.predict_on_batch(X[:4]).shape == (4, 10_000)


def test_a_crash_behind_a_cut_is_reported(own_daemon, own_relay):
    def crash():
        own_daemon.crash()
        own_daemon.start()

    with connected(own_relay):
        model, twin = twins()
        own_daemon.stop()
        own_daemon.start()
        lost = train(model)
        with pytest.raises(recurd.AbortedError, match="snapshot, taken at training step 12"):
            unheard(own_relay, own_daemon, model, lambda: train(model), crash)
        model.accept_rollback()
        assert train(model) == lost == train(twin)


def test_a_crash_is_reported_after_a_fit_that_was_interrupted(own_daemon):
    def interrupt(epoch, logs):
        raise KeyboardInterrupt

    own_daemon.connect()
    model = model_with_all_kinds_of_state()
    train(model)
    own_daemon.stop()
    own_daemon.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, callbacks=[LambdaCallback(on_epoch_end=interrupt)], verbose=0)
    own_daemon.crash()
    own_daemon.start()
    with pytest.raises(recurd.AbortedError, match="snapshot, taken at training step 12"):
        model.get_weights()
    model.accept_rollback()
    assert int(model.optimizer.iterations) == 12


@pytest.mark.usefixtures("over_grpc")
def test_data_that_was_deleted_during_a_restart_is_uploaded_again(own_daemon):
    def fit(*callbacks):
        model, (x, y) = plain_model((5, 120)), small_data(300, (5, 120))
        return outcome(model, model.fit(x, y, 30, epochs=3, callbacks=callbacks, verbose=0), 30)

    def restart(epoch, logs):
        own_daemon.stop()
        stored = [each for each in (own_daemon.state_dir / "datasets").rglob("*") if each.is_file()]
        assert len(stored) == 2
        for path in stored:
            path.unlink()
        own_daemon.start()

    own_daemon.connect()
    assert_same_outcome(fit(LambdaCallback(on_epoch_end=restart)), fit())


def test_a_fit_waits_for_a_daemon_that_is_restarted_and_says_so_once(own_daemon, capsys):
    own_daemon.connect(patience=600)
    expected, said = fit_from_a_generator(), []

    def has_spoken():
        said.extend(capsys.readouterr().err.splitlines())
        return said

    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(fit_from_a_generator, own_daemon.stop)
        try:
            wait_until(has_spoken, "it says that it is waiting")
        finally:
            own_daemon.start()
        assert_same_outcome(fit.result(), expected)
    [line] = has_spoken()
    assert own_daemon.address in line and "Waiting up to 10 minutes" in line


SLEEPS_MIDWAY = """
import os, signal, test_reconnecting as here
expected = here.fit_from_a_generator()
found = here.fit_from_a_generator(lambda: os.kill(os.getpid(), signal.SIGSTOP))
here.assert_same_outcome(found, expected)
"""


def test_a_client_that_sleeps_beyond_its_lease_goes_on(make_daemon, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    daemon = make_daemon("--lease", "1s").start()
    connection = daemon.connect()
    client = start_python(SLEEPS_MIDWAY, RECURD_ADDRESS=daemon.address)
    try:
        os.waitid(os.P_PID, client.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        wait_until(lambda: connection.status().workspaces == 0, "its workspace is parked")
    finally:
        client.send_signal(signal.SIGCONT)
    assert (client.communicate()[1], client.returncode) == ("", 0)


def test_what_is_kept_for_resending_is_bounded(connection, monkeypatch):
    held, add = [], backlog.Pending.drop_data

    def measure(pending, applied):
        add(pending, applied)
        held.append(sum(map(len, pending.data)))

    monkeypatch.setattr(backlog.Pending, "drop_data", measure)
    connection.uploads.automatic = False
    model = recurd.Sequential([recurd.Input((5000,)), Dense(1)])
    model.compile("sgd", "mse")
    # One command of 40 MB.
    x = np.broadcast_to(np.float32(0.01), (2000, 5000))
    model.fit(x, x[:, 0], 8, verbose=0), model.evaluate(x, x[:, 0], 8, verbose=0)
    model.predict(x, 8, verbose=0)
    assert 0 < max(held) < 7 << 20


def kept(wire, workspace_id):
    request = TrainRequest(workspace_id=workspace_id, recover_results=True)
    method = wire.channel.unary_stream(SERVICE + "Train", None, TrainResponse.FromString)
    [response] = method(request.SerializeToString())
    return response.kept_results


def test_the_daemon_keeps_only_the_latest_results_of_a_stream_that_asks(wire):
    adder = Adder(wire)

    def run(first_kept, count):
        stream = wire.stream(adder.id)
        commands = [adder.add([1] * 1000) for _ in range(count)]
        request = TrainRequest(
            workspace_id=adder.id, commands=commands, keep_results_from=first_kept
        )
        stream.send_bytes(request.SerializeToString())
        results = outputs(stream.finish())
        data = b"".join(each.data for each in kept(wire, adder.id))
        return results, np.frombuffer(data, "<f4").tolist()

    assert run(0, 1)[1] == []
    results, latest = run(1001, 40)
    assert 120 << 10 < 4 * len(latest) < 128 << 10 and latest == results[-len(latest) :]
    results, latest = run(41_001, 1)
    assert latest == results


def test_a_numbered_prediction_must_have_the_next_number(wire):
    adder = Adder(wire)
    fields = {"workspace_id": adder.id, "graph_id": adder.graph_id}
    fields["inputs"] = [{"type": {"shape": [1]}, "data": floats([2])}]
    assert wire.call("Predict", sequence=1, **fields).applied.sequence == 1
    for number in (1, 3):
        with refused(Code.ALREADY_EXISTS, f"Number {number}"):
            wire.call("Predict", sequence=number, **fields)
    assert [(each.sequence, each.data) for each in kept(wire, adder.id)] == [(1, floats([2]))]
    assert outputs(wire.run(adder.id, adder.add([1], sequence=2))) == [3]


INTERRUPTED = """
import random, signal, sys, numpy as np, recurd
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data
signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
recurd.connect()
draw, (x, y), cut_short, longest = random.Random(0), small_data(40), 0, 0.05
while cut_short < int(sys.argv[1]):
    model, twin = model_with_all_kinds_of_state(), model_with_all_kinds_of_state()
    try:
        # Python drops an interrupt that lands in a destructor, so it is repeated as a user would.
        signal.setitimer(signal.ITIMER_REAL, draw.uniform(0.0001, longest), 1)
        model.fit(x, y, epochs=10**6, shuffle=False, verbose=0)
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
    steps = int(model.optimizer.iterations)
    cut_short += steps > 0
    longest *= 1 / 1.2 if steps else 1.2  # About half should land before the first step.
    if steps:
        rows = np.arange(4 * steps) % 40
        twin.fit(x[rows], y[rows], shuffle=False, verbose=0)
    for each in (model, twin):
        each.fit(x[:8], y[:8], shuffle=False, verbose=0)
    assert_same_bits(model.get_weights(), twin.get_weights())
"""


def test_ctrl_c_leaves_the_model_as_after_a_whole_number_of_steps(daemon, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    client = start_python(INTERRUPTED, str(8 * len(SEEDS)), RECURD_ADDRESS=daemon.address)
    try:
        _, errors = client.communicate(timeout=4 * TIMEOUT_SECONDS)
    finally:
        client.kill()
    assert client.returncode == 0, errors


WAITS_FOR_A_DAEMON = """
import sys, recurd, small_models
model = small_models.small_model()
def pause(epoch, logs):
    print("paused", flush=True), sys.stdin.readline()
try:
    hooks = [recurd.callbacks.LambdaCallback(on_epoch_end=pause)]
    model.fit(*small_models.small_data(), 4, epochs=2, callbacks=hooks, verbose=0)
except KeyboardInterrupt:
    pause(0, None)
print(int(model.optimizer.iterations))
"""


def test_ctrl_c_ends_the_wait_for_a_daemon(own_daemon, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    client = start_python(WAITS_FOR_A_DAEMON, RECURD_ADDRESS=own_daemon.address)
    try:
        assert client.stdout.readline() == "paused\n"
        own_daemon.stop()
        print(file=client.stdin, flush=True)
        assert "Waiting up to 30 minutes" in client.stderr.readline()
        client.send_signal(signal.SIGINT)
        assert client.stdout.readline() == "paused\n"
        own_daemon.start()
        assert client.communicate("\n")[0] == "6\n"
    finally:
        client.kill()
