"""The relay has to be an honest imitation of a long link."""

import math
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.relay import Link, running_relay

ROUND_TRIP_SECONDS = 0.030


@pytest.fixture
def ends(request):
    link = Link(ROUND_TRIP_SECONDS, getattr(request, "param", math.inf))
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        running_relay(f"127.0.0.1:{server.getsockname()[1]}", link) as address,
        socket.create_connection(("127.0.0.1", int(address.split(":")[1])), timeout=30) as near,
        server.accept()[0] as far,
    ):
        far.settimeout(30)
        yield near, far


def test_each_direction_takes_half_the_round_trip(ends):
    for sender, receiver in (ends, reversed(ends)):
        started = time.monotonic()
        sender.sendall(b"x")
        assert receiver.recv(1) == b"x"
        assert time.monotonic() - started >= ROUND_TRIP_SECONDS / 2


@pytest.mark.parametrize("ends", [250_000], indirect=True)
def test_a_slow_link_lets_no_more_through_than_its_rate(ends):
    near, far = ends
    started = time.monotonic()
    near.sendall(bytes(100_000))
    near.shutdown(socket.SHUT_WR)
    while far.recv(100_000):
        pass
    assert time.monotonic() - started >= 0.4


def test_bytes_arrive_whole_and_in_order_and_then_the_end(ends):
    near, far = ends
    sent = random.Random(0).randbytes(20 << 20)
    with ThreadPoolExecutor() as pool, far.makefile("rb") as stream:
        received = pool.submit(stream.read)
        near.sendall(sent)
        near.shutdown(socket.SHUT_WR)
        assert received.result() == sent


def test_a_reader_that_stalls_stops_the_sender(ends):
    near, _ = ends
    near.settimeout(0.5)
    with pytest.raises(TimeoutError):
        # Far more than the relay and the kernel's socket buffers hold.
        for _ in range(128):
            near.sendall(bytes(1 << 20))
