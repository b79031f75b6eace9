"""Waiting for a daemon that is busy."""

from __future__ import annotations

import random
import socket
import sys
import time
from collections.abc import Iterator

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_PROBE_SECONDS = 2.0
_SETTINGS_FRAME = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _SETTINGS_FRAME
# Waits that follow one another more closely than this are one wait to the user.
_QUIET_SECONDS = 300.0


def pauses() -> Iterator[float]:
    """Growing and jittered, so that clients that were refused together do not return together."""
    # Not the global generator: users seed that, all with the same number.
    jitter, seconds = random.SystemRandom(), _FIRST_PAUSE_SECONDS
    while True:
        yield seconds * jitter.uniform(0.5, 1.5)
        seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)


def may_be_busy(address: str) -> bool:
    """False if nothing is there, or something that does not speak gRPC.

    A daemon that is full accepts a connection, and then leaves it unread or hangs up.
    """
    try:
        probe = _connected(address)
    except BlockingIOError:
        return True  # Its backlog is full.
    except (OSError, OverflowError):
        return False
    with probe:
        try:
            probe.sendall(_HTTP2_GREETING)
            answer = probe.recv(len(_SETTINGS_FRAME))
        except OSError:
            return True
    return not answer or answer[3:4] == _SETTINGS_FRAME[3:4]


def _connected(address: str) -> socket.socket:
    if not address.startswith("unix:"):
        host, _, port = address.rpartition(":")
        return socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS)
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_PROBE_SECONDS)
        probe.connect(address.removeprefix("unix:"))
        return probe.dup()


def say(news: str) -> None:
    print(f"recurd: {news}", file=sys.stderr, flush=True)


class WaitNotice:
    """Tells the user why nothing is happening, once."""

    def __init__(self) -> None:
        self._waited_at: float | None = None

    def __call__(self, reason: str) -> None:
        now = time.monotonic()
        if self._waited_at is None or now - self._waited_at > _QUIET_SECONDS:
            say(f"waiting for other work to end. {reason.rstrip('.')}.")
        self._waited_at = now
