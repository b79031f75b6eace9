"""What the daemon tells a service manager, which here is a socket of the test's."""

import os
import socket
import time

import pytest

import recurd
from harness import TIMEOUT_SECONDS, wait_until
from small_models import small_model, train

READY = {"READY": "1", "STATUS": "Serving."}
FED = {"WATCHDOG": "1"}


class Manager:
    def __init__(self, name, listener):
        self.environment = {"NOTIFY_SOCKET": name}
        self._listener = listener

    def next(self, seconds=TIMEOUT_SECONDS):
        self._listener.settimeout(seconds)
        return dict(line.split("=", 1) for line in self._listener.recv(4096).decode().split("\n"))

    def waiting(self):
        messages = []
        try:
            while True:
                messages.append(self.next(0))
        except BlockingIOError:
            return messages


@pytest.fixture
def manager(request, runtime_dir):
    name = f"{getattr(request, 'param', '')}{runtime_dir}/notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(name.replace("@", "\0", name.startswith("@")))
        yield Manager(name, listener)


@pytest.mark.parametrize("manager", ["", "@"], ids=["path", "abstract"], indirect=True)
def test_it_is_ready_and_then_stopping_and_its_worker_says_nothing(make_daemon, manager):
    daemon = make_daemon(environment=manager.environment).start()
    with daemon.connect():
        train(small_model())
    daemon.stop()
    ready, stopping = manager.waiting()
    assert ready == READY
    assert stopping["STOPPING"] == "1"


def test_a_start_that_fails_late_is_never_ready(make_daemon, manager):
    address = f"unix:{manager.environment['NOTIFY_SOCKET']}/no/directory"
    assert "Cannot listen" in make_daemon(listen=address, environment=manager.environment).refusal()
    assert manager.waiting() == []


def test_a_reload_begins_and_ends_whatever_comes_of_it(make_daemon, manager, tmp_path):
    config = tmp_path / "line\nSTOPPING=1"
    config.write_text("user-jobs = 2\n")
    daemon = make_daemon("--config", str(config), environment=manager.environment).start()
    assert manager.next() == READY

    def reload():
        before = time.monotonic_ns() // 1000
        daemon.reload()
        begun, ended = manager.next(), manager.next()
        assert begun["RELOADING"] == "1"
        assert before <= int(begun["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        return ended

    assert reload() == READY
    config.write_text("user-jobs = many\n")
    ended = reload()
    assert ended.keys() == READY.keys() and ended["STATUS"].startswith("Nothing was reloaded")
    config.write_text("")
    assert reload() == READY


def test_the_watchdog_is_fed_while_it_is_idle(make_daemon, manager):
    daemon = make_daemon(environment=manager.environment | {"WATCHDOG_USEC": "30000"})
    script = 'WATCHDOG_PID=$$ exec "$@"'
    daemon.command = ["sh", "-c", script, "sh", *daemon.command]
    daemon.start()
    messages = [manager.next() for _ in range(20)]
    assert [each for each in messages if each != FED] == [READY]


def test_a_manager_that_stops_reading_holds_nothing_up(make_daemon, manager):
    daemon = make_daemon(environment=manager.environment | {"WATCHDOG_USEC": "1"}).start()
    wait_until(lambda: "cannot be told" in daemon.log, "the manager's queue is full")
    daemon.connect()
    train(small_model())
    assert daemon.log.count("cannot be told") == 1
    manager.waiting()
    assert manager.next() == FED


@pytest.mark.parametrize(
    "variables",
    [{"WATCHDOG_USEC": "1000", "WATCHDOG_PID": str(os.getpid())}]
    + [{"WATCHDOG_USEC": text} for text in ["0", "", "-1", "1ms", "9" * 30]],
    ids=["another's", "zero", "empty", "negative", "with a unit", "huge"],
)
def test_a_watchdog_that_is_not_its_own_is_left_alone(make_daemon, manager, variables):
    daemon = make_daemon(environment=manager.environment | variables).start()
    daemon.connect().close()
    daemon.stop()
    assert FED not in manager.waiting()


@pytest.mark.parametrize("name", ["relative", "vsock:2:1", "/" + "x" * 200, "/dev/null/absent"])
def test_it_serves_with_a_socket_that_is_of_no_use(make_daemon, name):
    daemon = make_daemon(environment={"NOTIFY_SOCKET": name}).start()
    assert daemon.connect().status().pid == daemon.process.pid
    assert daemon.log.count("warning:") == 1


def test_a_private_daemon_does_not_speak_for_its_clients_service(manager, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", manager.environment["NOTIFY_SOCKET"])
    monkeypatch.setenv("RECURD_DEVICE", "cpu")
    with recurd.connect() as connection:
        assert connection.is_private
    assert manager.waiting() == []
