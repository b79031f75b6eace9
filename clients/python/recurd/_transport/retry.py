"""Retrying a daemon that is busy or away: how long to wait, and telling the user."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator

from recurd._display.console import say

# How long a notebook waits for the daemon when it is only showing something.
NOTEBOOK_TIMEOUT_SECONDS = 5.0

_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 1.0
# Waits that follow one another more closely than this are one wait to the user.
_QUIET_SECONDS = 300.0


def backoff_delays() -> Iterator[float]:
    """Growing and jittered, so that clients that were refused together do not return together."""
    # Not the global generator: users seed that, all with the same number.
    jitter, seconds = random.SystemRandom(), _FIRST_DELAY_SECONDS
    while True:
        yield seconds * jitter.uniform(0.5, 1.5)
        seconds = min(2 * seconds, _LONGEST_DELAY_SECONDS)


def duration_text(seconds: float) -> str:
    return f"{seconds / 60:g} minutes" if seconds >= 120 and seconds % 60 == 0 else f"{seconds:g} s"


class WaitNotice:
    """Tells the user why nothing is happening, once."""

    def __init__(self) -> None:
        self._waited_at: float | None = None

    def __call__(self, reason: str) -> None:
        now = time.monotonic()
        if self._waited_at is None or now - self._waited_at > _QUIET_SECONDS:
            say(f"waiting for other work to end. {reason.rstrip('.')}.")
        self._waited_at = now
