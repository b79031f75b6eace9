"""Waiting for a daemon that is busy."""

from __future__ import annotations

import contextlib
import enum
import random
import socket
import sys
import time
from collections.abc import Iterator

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_PROBE_SECONDS = 2.0
# Waits that follow one another more closely than this are one wait to the user.
_QUIET_SECONDS = 300.0


def pauses() -> Iterator[float]:
    """Growing and jittered, so that clients that were refused together do not return together."""
    # Not the global generator: users seed that, all with the same number.
    jitter, seconds = random.SystemRandom(), _FIRST_PAUSE_SECONDS
    while True:
        yield seconds * jitter.uniform(0.5, 1.5)
        seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)


class Presence(enum.Enum):
    ABSENT = enum.auto()
    SILENT = enum.auto()
    # It greets a new connection, or hangs up on it as a full daemon does.
    ANSWERING = enum.auto()


def presence_at(address: str) -> Presence:
    try:
        if address.startswith("unix:"):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(_PROBE_SECONDS)
                probe.connect(address.removeprefix("unix:"))
                _await_answer(probe)
        else:
            host, _, port = address.rpartition(":")
            with socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS) as probe:
                _await_answer(probe)
    except (socket.timeout, BlockingIOError):
        return Presence.SILENT
    except (OSError, OverflowError):
        return Presence.ABSENT
    return Presence.ANSWERING


def _await_answer(probe: socket.socket) -> None:
    with contextlib.suppress(ConnectionResetError):
        probe.recv(1)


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
