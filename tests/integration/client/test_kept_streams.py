"""Over gRPC, a model that makes call after call keeps its stream, and nobody is held up by it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import recurd
from harness import TIMEOUT_SECONDS, wait_until
from recurd._transport import kept_streams, rpc
from relay import Relay
from small_models import assert_same_bits, small_data, small_model, train

pytestmark = pytest.mark.usefixtures("over_grpc")
X, Y = small_data(4)
_LONG_SECONDS = 3600.0


@pytest.fixture
def never_idle(monkeypatch):
    monkeypatch.setattr(kept_streams, "_IDLE_SECONDS", _LONG_SECONDS)


@pytest.fixture
def never_old(monkeypatch):
    monkeypatch.setattr(kept_streams, "_LIFE_SECONDS", _LONG_SECONDS)


@pytest.fixture
def one_stream(make_daemon):
    return make_daemon("--host-memory", "96M").start()


def steps(model, count=8):
    return [model.train_on_batch(X, Y) for _ in range(count)]


def keeps_a_stream(connection):
    return bool(connection._transport.kept._idle)


@pytest.mark.usefixtures("never_idle", "never_old")
def test_a_run_of_calls_opens_no_more_streams_and_gives_the_same_bits(daemon, monkeypatch):
    def calls(model):
        losses = steps(model)
        model.set_weights([2 * each for each in model.get_weights()])
        return losses + steps(model), model.get_weights()

    daemon.connect()
    with monkeypatch.context() as patch:
        patch.setattr(kept_streams, "_LIFE_SECONDS", 0.0)
        reference = small_model()
        steps(reference)
        expected_losses, expected_weights = calls(reference)
    model, opened, open_stream = small_model(), [], rpc.Transport.train
    steps(model)
    monkeypatch.setattr(rpc.Transport, "train", lambda *a: opened.append(1) or open_stream(*a))
    losses, weights = calls(model)
    assert not opened
    assert losses == expected_losses
    assert_same_bits(weights, expected_weights)


@pytest.mark.usefixtures("never_idle", "never_old")
def test_predictions_between_the_calls_do_not_end_it(daemon, monkeypatch):
    daemon.connect()
    model, opened, open_stream = small_model(), [], rpc.Transport.train

    def exchange():
        model.set_weights([-each for each in model.get_weights()])
        return model.predict_on_batch(X)

    expected = [exchange() for _ in range(6)]
    monkeypatch.setattr(rpc.Transport, "train", lambda *a: opened.append(1) or open_stream(*a))
    assert_same_bits([exchange(), exchange()], expected[:2])
    assert not opened


@pytest.mark.usefixtures("never_idle", "never_old")
def test_it_gives_way_to_the_clients_other_work(one_stream):
    connection = one_stream.connect()
    first, second = small_model(), small_model()
    for model in (first, second, first, second):
        steps(model)
        assert keeps_a_stream(connection)
    assert train(second) == train(first)
    assert_same_bits(first.get_weights(), second.get_weights())


@pytest.mark.usefixtures("never_old")
def test_an_idle_one_ends_by_itself(daemon):
    connection, model = daemon.connect(), small_model()
    wait_until(lambda: steps(model) and keeps_a_stream(connection), "a stream is kept")
    with recurd.Connection(daemon.address, None, TIMEOUT_SECONDS) as observer:
        wait_until(lambda: observer.status().streams == 0, "the stream has ended")


@pytest.mark.usefixtures("never_idle")
def test_an_endless_loop_lets_another_client_have_the_only_stream(one_stream):
    connection, busy, done = one_stream.connect(), small_model(), threading.Event()
    wait_until(lambda: steps(busy) and keeps_a_stream(connection), "a stream is kept")

    def loop():
        while not done.is_set():
            steps(busy)

    one_stream.connect()
    with ThreadPoolExecutor(2) as pool:
        looping = pool.submit(loop)
        try:
            first, last = pool.submit(steps, small_model(), 2).result(TIMEOUT_SECONDS)
        finally:
            done.set()
        looping.result()
    assert last < first


@pytest.mark.usefixtures("never_idle", "never_old")
@pytest.mark.parametrize("is_seen", [True, False])
@pytest.mark.parametrize("ending", ["cut", "restart"])
def test_one_that_has_ended_is_replaced(make_daemon, monkeypatch, ending, is_seen):
    daemon = make_daemon().start()
    if not is_seen:
        monkeypatch.setattr("recurd._transport.train_call._OverGrpc.is_open", True)
    with (
        contextlib.closing(Relay(daemon)) as relay,
        recurd.connect(relay.address, patience=TIMEOUT_SECONDS) as connection,
    ):
        reference = small_model()
        expected = steps(reference, 16)
        model = small_model()
        losses = steps(model)
        assert keeps_a_stream(connection)
        if ending == "cut":
            relay.cut()
        else:
            daemon.stop()
            daemon.start()
        assert losses + steps(model) == expected
        assert int(model.optimizer.iterations) == 16


@pytest.mark.usefixtures("never_idle", "never_old")
def test_a_failure_on_it_is_raised_by_the_call_that_caused_it(daemon):
    connection, model = daemon.connect(), small_model()
    steps(model)
    before = model.get_weights()
    assert keeps_a_stream(connection)
    with pytest.raises(recurd.errors.NonFiniteError):
        model.train_on_batch(X, Y * 1e30)
    assert_same_bits(model.get_weights(), before)
    steps(model)
    assert int(model.optimizer.iterations) == 16
