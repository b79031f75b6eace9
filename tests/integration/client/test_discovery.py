"""Which daemon the client uses."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

import recurd
from harness import TIMEOUT_SECONDS, binary, is_running, start_python, wait_until
from recurd._transport.local_sockets import lasting_socket
from recurd._transport.routes import is_local
from small_models import assert_trains

HOLDS_A_MODEL = """
import sys, recurd
model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
model.predict_on_batch(recurd.ops.ones((1, 1)))
connection = recurd.connect()
status = connection.status()
print(status.pid, status.devices[0].worker_pid, connection.address, flush=True)
sys.stdin.readline()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_private_daemon_ends_with_its_client(killed):
    client = start_python(HOLDS_A_MODEL)
    server, worker, address = client.stdout.readline().split()
    directory = Path(address.removeprefix("unix:")).parent
    assert is_running(server) and is_running(worker) and directory.exists()
    if killed:
        client.kill()

    _, said = client.communicate("\n")

    assert said.count("a private one was started") == 1
    assert client.returncode == (-signal.SIGKILL if killed else 0)
    wait_until(lambda: not (is_running(server) or is_running(worker)), "the daemon exits")
    assert not directory.exists()


def test_a_client_that_exits_deletes_its_models(make_daemon):
    daemon = make_daemon().start()
    client = start_python(HOLDS_A_MODEL, RECURD_ADDRESS=daemon.address)
    output, said = client.communicate("\n")
    assert (int(output.split()[0]), said) == (daemon.process.pid, "")
    assert daemon.connect().status().workspaces == 0


def test_the_users_own_daemon_is_used_if_it_answers(make_daemon, runtime_dir, capsys):
    daemon = make_daemon(listen="default").start()
    assert daemon.address == f"unix:{runtime_dir}/recurd/recurd.sock"
    assert recurd.connect().status().pid == daemon.process.pid
    assert f"your own daemon at unix:{lasting_socket()}" in capsys.readouterr().err

    daemon.kill()  # This leaves its socket behind.
    assert recurd.connect().is_private


@pytest.mark.parametrize("flaw", ["writable", "link", "foreign"])
def test_a_socket_directory_that_is_not_ours_alone_is_refused(flaw, runtime_dir, monkeypatch):
    directory = runtime_dir / "recurd"
    if flaw == "link":
        directory.symlink_to(runtime_dir)
    else:
        directory.mkdir()
        directory.chmod(0o777 if flaw == "writable" else 0o700)
    if flaw == "foreign":
        monkeypatch.setattr(os, "getuid", lambda: directory.stat().st_uid + 1)
    with pytest.raises(recurd.AccessError, match=str(directory)):
        recurd.connect()


def test_the_program_is_found_on_the_path(monkeypatch, tmp_path):
    (tmp_path / "recurd").symlink_to(Path(binary()).resolve())
    monkeypatch.delenv("RECURD_BINARY")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert recurd.connect().is_private


def test_without_a_daemon_or_a_program_the_error_names_both_remedies(monkeypatch, tmp_path):
    monkeypatch.delenv("RECURD_BINARY")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(recurd.UnavailableError, match=r"RECURD_BINARY.*RECURD_ADDRESS"):
        assert_trains()


def test_a_private_daemon_that_cannot_start_is_quoted(monkeypatch, tmp_path):
    program = tmp_path / "broken"
    program.write_text("#!/bin/sh\necho 'out of cheese' >&2\nexit 1\n")
    program.chmod(0o700)
    monkeypatch.setenv("RECURD_BINARY", str(program))
    with pytest.raises(recurd.UnavailableError, match="did not start: out of cheese"):
        recurd.connect()


def test_a_named_daemon_is_waited_for(make_daemon):
    daemon = make_daemon()
    with ThreadPoolExecutor(1) as pool, socket.socket(socket.AF_UNIX) as stub:
        # Hanging up on the client's first attempt shows that it came before the daemon.
        stub.bind(str(daemon.socket))
        stub.listen()
        stub.settimeout(TIMEOUT_SECONDS)
        pending = pool.submit(recurd.connect, f"unix:{daemon.socket}", timeout=TIMEOUT_SECONDS)
        stub.accept()[0].close()
        stub.close()
        daemon.start()
        assert pending.result().status().pid == daemon.process.pid


def test_a_named_daemon_is_never_replaced_by_a_private_one(runtime_dir, monkeypatch):
    monkeypatch.setenv("RECURD_ADDRESS", f"unix:{runtime_dir}/absent.sock")
    with pytest.raises(recurd.UnavailableError, match=r"absent\.sock"):
        recurd.connect(timeout=0.1)


def test_loopback_bypasses_an_http_proxy(make_daemon):
    daemon = make_daemon("--auth", "none", listen="127.0.0.1:0").start()
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # It never listens, so whatever goes to it fails.
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        settings = {"grpc_proxy": url, "no_grpc_proxy": "", "no_proxy": ""}
        client = start_python(HOLDS_A_MODEL, RECURD_ADDRESS=daemon.address, **settings)
        assert client.communicate("\n")[1] == ""
    assert all(map(is_local, ["unix:/a/b", "localhost:1", "127.1.2.3:1", "[::1]:1"]))
    assert not any(map(is_local, ["gpu.example:1", "192.0.2.1:1"]))


def test_the_token_travels_as_a_bearer(runtime_dir, monkeypatch):
    seen = []

    def get_status(request, context):
        seen.append(dict(context.invocation_metadata()).get("authorization"))
        return b""

    handlers = {"GetStatus": grpc.unary_unary_rpc_method_handler(get_status)}
    service = grpc.method_handlers_generic_handler("recurd.v1.RecurdService", handlers)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    address = f"unix:{runtime_dir}/mock.sock"
    server.add_insecure_port(address)
    server.start()
    try:
        recurd.connect(address).close()
        monkeypatch.setenv("RECURD_TOKEN", "from-environment")
        recurd.connect(address).close()
        recurd.connect(address, token="given").close()
    finally:
        server.stop(None).wait()
    assert seen == [None, "Bearer from-environment", "Bearer given"]
