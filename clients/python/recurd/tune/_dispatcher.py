"""Which daemon each trial is on. A search has one of these, as a Ray actor."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

# A daemon that has failed a trial gets no other for this long, unless all have.
REST_SECONDS = 60.0


class Dispatcher:
    """It also keeps the tokens, because Tune writes a trial's function to the disk."""

    def __init__(self, addresses: Sequence[str], options: Mapping[str, dict[str, Any]]) -> None:
        self._shares = collections.Counter(addresses)
        self._options = options
        self._places: dict[str, str] = {}
        self._failed_at: dict[str, float] = {}

    def place(self, trial: str) -> tuple[str, dict[str, Any]]:
        """An address, and the other arguments of `connect`."""
        self.leave(trial)
        loads = collections.Counter(self._places.values())
        now = time.monotonic()

        def rank(address: str) -> tuple[float, float]:
            rest = self._failed_at.get(address, -math.inf) + REST_SECONDS - now
            return max(rest, 0), loads[address] / self._shares[address]

        address = self._places[trial] = min(self._shares, key=rank)
        return address, self._options[address]

    def leave(self, trial: str) -> None:
        self._places.pop(trial, None)

    def note_failure(self, address: str) -> None:
        self._failed_at[address] = time.monotonic()
