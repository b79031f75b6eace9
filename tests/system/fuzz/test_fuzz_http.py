"""Edited requests to the HTTP port, in plain text and under TLS."""

import contextlib
import re
import socket

from edits import INTEGERS, edit_bytes
from harness import TIMEOUT_SECONDS, wait_until
from lab import WireJob
from scraping import HTTP_FLAGS, fetch, http_address, scrape
from visiting import tls_flags, trusting

PATHS = [
    *("/", "/main.js", "/metrics", "/readyz", "/api/GetStatus", "/api/GetUsage?days=1&page=0"),
    "/api/ListJobs?all_users=true&with_details=true&unfinished_only=false&page=0",
    "/api/GetMetrics?all_users=true&page=0",
    "/api/GetMetrics?workspace_id={workspace}",
    "/api/WatchJob?job.name=seed&job.owner={user}&first_epoch=1",
    "/api/WatchMetrics?job.name=seed&first_step=2&follow=true",
]
WORDS = ["job", "job.name", "job.job", "page", "follow", "workspace_id", "true", "x" * 300]
WORDS += ["%00", "%ff", *".&=%+?#"]
# It ends whatever an edit has left unfinished, and then the connection.
LAST_REQUEST = b"\r\n\r\nGET /healthz HTTP/1.0\r\n\r\n"


def edit_request(rng, request):
    """Most edits are of the first line's words, since others seldom get past the library."""
    if rng.random() < 0.3:
        return edit_bytes(rng, request)
    line, end, rest = request.partition(b" HTTP/")
    words = re.split(rb"([?&=.])", line)
    words[rng.randrange(len(words))] = str(rng.choice(rng.choice([WORDS, INTEGERS]))).encode()
    return b"".join([*words, end, rest]) + rng.choice([b"", b"", request])


def test_http(fuzz, make_rig, rng, tmp_path):
    rig = make_rig(*HTTP_FLAGS, *tls_flags(tmp_path))
    job = WireJob(rig.wire, "seed", epochs=3, samples=4)
    job.wait_for("FINISHED")
    secret, tls = rig.wire.call("CreateToken", is_admin=True).secret, trusting(tmp_path)
    host, port = http_address(rig.daemon).split(":")
    headers = " HTTP/1.1\r\nHost: a\r\nConnection: keep-alive\r\n"
    headers += f"Authorization: Bearer {secret}\r\n\r\n"
    seeds = [
        f"GET {x.format(workspace=job.learner.id, user=rig.user)}{headers}".encode() for x in PATHS
    ]

    def exchange(request, manner):
        with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
            client = stack.enter_context(socket.create_connection((host, port), TIMEOUT_SECONDS))
            if manner == "TLS":
                client = stack.enter_context(tls.wrap_socket(client, server_hostname=host))
            client.sendall(b"\x16\x03\x01" + request if manner == "false TLS" else request)
            if manner != "plain":
                return b""  # It hangs up while the daemon is at work.
            client.sendall(LAST_REQUEST)
            return client.makefile("rb").read()
        return b""

    def attempt(request):
        answer = exchange(request, "plain")
        assert answer.startswith(b"HTTP/1.1 200") or request not in seeds
        assert b"HTTP/1.1 500" not in answer and secret.encode() not in answer
        if rng.random() < 0.2:
            exchange(request, rng.choice(["TLS", "TLS", "false TLS", "hanging up"]))
        assert rig.daemon.process.poll() is None, rig.new_log()

    connections = lambda: scrape(rig.daemon)['host_memory_used_bytes{use="connections"}']  # noqa: E731
    before = connections()
    fuzz(rig, seeds, lambda request: edit_request(rng, request), attempt, trials=2000)
    wait_until(lambda: connections() <= before, "the HTTP clients have left the ledger")
    assert fetch(rig.daemon, "/readyz").status == 200
    assert secret not in rig.settle()
