"""--http-listen: its routes, its limits, and what it costs when it is off."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import pytest

from harness import TIMEOUT_SECONDS, idle_ledger, wait_until
from scraping import HTTP_FLAGS, fetch, http_address, scrape

pytestmark = pytest.mark.dev_only  # the kit has no libmicrohttpd


@pytest.fixture
def served(make_daemon):
    return make_daemon(*HTTP_FLAGS).start()


def open_socket(daemon):
    host, port = http_address(daemon).split(":")
    return socket.create_connection((host, int(port)), TIMEOUT_SECONDS)


def open_files(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))


def test_without_the_flag_no_http_library_is_loaded(make_daemon, served):
    def libraries(daemon):
        return Path(f"/proc/{daemon.process.pid}/maps").read_text()

    assert "libmicrohttpd" in libraries(served)
    for flags in ([], ["--http-listen", "none"]):
        plain = make_daemon(*flags).start()
        assert "libmicrohttpd" not in libraries(plain)
        assert "HTTP" not in plain.log


def test_the_routes(served):
    for path in ("/healthz", "/readyz", "/readyz?verbose"):
        response = fetch(served, path)
        assert (response.status, response.text) == (200, "ok\n")
    page = fetch(served, "/metrics")
    assert page.getheader("Content-Type").startswith("text/plain; version=0.0.4")
    assert scrape(served)["ready"] == 1
    head = fetch(served, "/metrics", "HEAD")
    assert (head.status, head.text) == (200, "")
    missing = fetch(served, "/%3Cscript%3E")
    assert missing.status == 404
    assert "script" not in missing.text
    assert "/metrics" in missing.text
    posted = fetch(served, "/metrics", "POST")
    assert (posted.status, posted.getheader("Allow")) == (405, "GET, HEAD")


def test_it_is_alive_but_not_ready_while_it_shuts_down(served):
    connection = served.connect()
    idle_ledger(connection)
    worker = connection.status().devices[0].worker_pid
    os.kill(worker, signal.SIGSTOP)
    try:
        served.process.terminate()
        wait_until(lambda: fetch(served, "/readyz").status == 503, "it is not ready")
        assert fetch(served, "/healthz").status == 200
        assert scrape(served)["ready"] == 0
    finally:
        os.kill(worker, signal.SIGCONT)
    assert served.wait() == 0


@pytest.mark.parametrize("value", ["9090", ":9090", "unix:/tmp/x", "localhost:65536", "a/b:1"])
def test_a_wrong_address_is_refused(make_daemon, value):
    assert "HOST:PORT" in make_daemon("--http-listen", value).refusal()


def test_a_port_that_is_taken_stops_the_start(make_daemon, served):
    refusal = make_daemon("--http-listen", http_address(served)).refusal()
    assert f"Cannot listen on {http_address(served)}" in refusal


def test_clients_that_dawdle_are_bounded_and_keep_no_probe_out(served):
    before = open_files(served)
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(open_socket(served)).sendall(b"GET /metrics HTTP/1.1\r\nHost")
        assert fetch(served, "/healthz").status == 200
        wait_until(lambda: open_files(served) <= before + 32, "the oldest have been dropped")
    wait_until(lambda: open_files(served) <= before, "all are closed")


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01\x02\x00" + bytes(512) + b"\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"GET /" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nHost: a\r\n" + b"A: b\r\n" * 20_000 + b"\r\n",
        b"POST /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999999\r\n\r\n",
    ],
    ids=["TLS", "gRPC", "a long path", "many headers", "a huge body"],
)
def test_a_bad_request_is_turned_away(served, request_bytes):
    answer = b""
    with open_socket(served) as client, contextlib.suppress(ConnectionError):
        client.sendall(request_bytes)
        answer = client.makefile("rb").read()
    assert b" 200 " not in answer
    assert fetch(served, "/readyz").status == 200
