"""A client waits for a daemon that is full, and holds nothing that it does not need."""

import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import recurd
from harness import TIMEOUT_SECONDS, wait_until
from recurd._transport import probes, retry, workspace
from recurd._transport.routes import Route
from recurd.callbacks import LambdaCallback
from small_models import assert_same_bits, small_data, small_model, train
from trainer_cases import batches_of


class RefusingProxy:
    """Stands before a daemon's socket. It hangs up on everyone while it is refusing."""

    def __init__(self, path, daemon):
        self.address, self.is_refusing, self.refused = f"unix:{path}", False, 0
        self.clients = set()
        self._daemon_path = str(daemon.socket)
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def hang_up(self):
        for client in list(self.clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _serve(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                if self.is_refusing:
                    self.refused += 1
                    client.close()
                else:
                    threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        self.clients.add(client)
        with client, socket.socket(socket.AF_UNIX) as daemon, ThreadPoolExecutor(2) as pool:
            daemon.connect(self._daemon_path)
            list(pool.map(self._copy, (client, daemon), (daemon, client)))
        self.clients.remove(client)

    @staticmethod
    def _copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(runtime_dir, daemon):
    with contextlib.closing(RefusingProxy(runtime_dir / "proxy.sock", daemon)) as proxy:
        yield proxy


def test_a_client_that_is_turned_away_waits_beyond_its_timeout(proxy, capsys):
    with recurd.connect(proxy.address, timeout=TIMEOUT_SECONDS) as connection:
        model, reference = small_model(), small_model()
        expected = train(reference, epochs=4)
        first_half = train(model)
        connection._service()._patience = 0.1
        proxy.is_refusing = True
        proxy.hang_up()
        with ThreadPoolExecutor(1) as pool:
            second_half = pool.submit(train, model)
            wait_until(lambda: proxy.refused > 6 or second_half.done(), "it has tried again")
            proxy.is_refusing = False
            assert first_half + second_half.result() == expected
    [line] = capsys.readouterr().err.splitlines()
    assert "waiting" in line and "takes no more connections" in line


@pytest.mark.parametrize(
    ("answer", "is_waited_for"), [(None, True), (b"", True), (b"HTTP/1.1 400 Bad Request", False)]
)
def test_only_what_may_be_a_daemon_is_waited_for(answer, is_waited_for, monkeypatch):
    monkeypatch.setattr(probes, "_speaks_tls", lambda route: False)
    if answer is None:
        monkeypatch.setattr(probes, "_PROBE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        route = Route(f"127.0.0.1:{server.getsockname()[1]}")
        verdict = pool.submit(probes.probe, route)
        if answer is not None:
            with server.accept()[0] as client:
                client.recv(100)
                client.sendall(answer)
        assert verdict.result().may_be_busy == is_waited_for
    assert not probes.probe(route).may_be_busy


def test_an_idle_client_closes_its_connection_and_opens_another(proxy, capsys):
    with recurd.connect(proxy.address):
        model = small_model()
        before = model.get_weights()
        assert proxy.clients
        wait_until(lambda: not proxy.clients, "the connection is closed")
        assert_same_bits(model.get_weights(), before)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("slow", ["callback", "generator"])
def test_a_fit_lets_go_of_its_stream_while_user_code_is_slow(slow, make_daemon):
    connection = make_daemon().start().connect()
    model, reference = small_model(), small_model()
    # Larger than a message, so that the stream has been opened by the second batch.
    x, y = small_data(20_000)

    def dawdle(*_):
        wait_until(lambda: connection.status().streams == 0, "the stream is closed")

    def batches():
        for batch in batches_of(x, y, 10_000):
            yield batch
            if slow == "generator":
                dawdle()

    callbacks = [LambdaCallback(on_epoch_end=dawdle)] if slow == "callback" else []
    model.fit(batches(), steps_per_epoch=1, epochs=2, callbacks=callbacks, verbose=0)
    reference.fit(x, y, 10_000, shuffle=False, verbose=0)
    assert_same_bits(model.get_weights(), reference.get_weights())


def test_many_more_clients_than_there_is_room_for_all_finish(make_daemon, monkeypatch, capsys):
    clients = int(os.environ.get("RECURD_TEST_CLIENTS", "16"))
    daemon = make_daemon("--host-memory", "112M").start()
    with daemon.connect() as first:
        assert first.status().max_connections < clients / 2
        expected = train(small_model(), 30)
    models, own = [small_model() for _ in range(clients)], threading.local()
    monkeypatch.setattr(workspace, "current_connection", lambda: own.connection)

    def client(model):
        with recurd.Connection(daemon.address, None, TIMEOUT_SECONDS) as own.connection:
            return train(model, 30)

    with ThreadPoolExecutor(clients) as pool:
        assert list(pool.map(client, models)) == [expected] * clients
    assert len(capsys.readouterr().err.splitlines()) <= clients


def test_pauses_grow_and_differ_between_clients_with_one_seed():
    def some():
        recurd.utils.set_random_seed(0)
        return [pause for _, pause in zip(range(12), retry.backoff_delays(), strict=False)]

    first, second = some(), some()
    assert first != second and first[0] < 0.1 < 0.4 < first[-1] < 2
