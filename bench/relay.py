"""A loopback TCP relay that delays what passes through it, as distance would."""

import contextlib
import math
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# Each direction holds at most 8 MiB, and then stops reading, as a full link would.
CHUNK_BYTES = 64 << 10
CHUNKS_IN_FLIGHT = 128


@dataclass(frozen=True)
class Link:
    round_trip_seconds: float
    bytes_per_second: float = math.inf  # of each connection, in each direction


def _start(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _deliver(line: queue.Queue[tuple[float, bytes]], destination: socket.socket) -> None:
    while True:
        due, chunk = line.get()
        time.sleep(max(0.0, due - time.monotonic()))
        # What can no longer be delivered is still taken off the line, or its reader would stick.
        with contextlib.suppress(OSError):
            if chunk:
                destination.sendall(chunk)
            else:
                destination.shutdown(socket.SHUT_WR)
        if not chunk:
            return


def _carry(source: socket.socket, destination: socket.socket, link: Link) -> None:
    destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    line: queue.Queue[tuple[float, bytes]] = queue.Queue(CHUNKS_IN_FLIGHT)
    delivery = _start(_deliver, line, destination)
    delay_seconds, sent_at = link.round_trip_seconds / 2, 0.0
    with contextlib.suppress(OSError):
        while chunk := source.recv(CHUNK_BYTES):
            sent_at = max(sent_at, time.monotonic()) + len(chunk) / link.bytes_per_second
            line.put((sent_at + delay_seconds, chunk))
    line.put((time.monotonic() + delay_seconds, b""))
    delivery.join()


def _join(near: socket.socket, address: str, link: Link) -> None:
    host, port = address.rsplit(":", 1)
    with near, socket.create_connection((host, int(port))) as far:
        outbound = _start(_carry, near, far, link)
        _carry(far, near, link)
        outbound.join()


def _accept(listener: socket.socket, address: str, link: Link) -> None:
    with contextlib.suppress(OSError):
        while True:
            _start(_join, listener.accept()[0], address, link)


@contextlib.contextmanager
def running_relay(address: str, link: Link) -> Iterator[str]:
    """Gives another HOST:PORT for `address`, which is reached over that link."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        acceptor = _start(_accept, listener, address, link)
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
