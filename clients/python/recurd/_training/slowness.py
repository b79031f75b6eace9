"""Tells the user of a `fit`, once, why it is slower than it could be."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

from recurd._text import plain
from recurd.v1.metrics_pb2 import TimeSpent

# A shorter fit is not worth a word, and says little.
_LEAST_SECONDS = 5.0
_CAUSES = {
    "batches": (
        "this program to make its batches",
        "Prepare them beforehand, and give arrays or recurd.data.windows; the daemon can then "
        "shuffle and batch them itself.",
    ),
    "callbacks": (
        "this program's callbacks",
        "Do less in them, or do it less often.",
    ),
    "hooks": (
        "a round trip after every batch, which a callback with batch hooks needs",
        "Use the hooks for epochs instead, or a larger batch_size.",
    ),
    "transfer": (
        "this program's data to reach it",
        "Give arrays and several epochs to one fit, or use model.submit, so that the data "
        "travels once; or use a larger batch_size.",
    ),
}


class Starvation:
    """The daemon knows how long it has waited, and this knows what the program was doing."""

    def __init__(self) -> None:
        self.has_hooks = self.sends_data = False
        self._first: TimeSpent | None = None
        self._seconds = {"batches": 0.0, "callbacks": 0.0, "": 0.0}
        self._doing, self._since = "", time.monotonic()

    def turn_to(self, doing: str = "") -> None:
        """From now on the program makes "batches", runs "callbacks", or does neither."""
        now = time.monotonic()
        self._seconds[self._doing] += now - self._since
        self._doing, self._since = doing, now

    def judge(self, spent: TimeSpent, say_once: Callable[[str, str], None]) -> None:
        """On any thread."""
        first = self._first
        # The daemon counts afresh for a workspace that has been parked.
        if first is None or spent.computing_seconds < first.computing_seconds:
            self._first = spent
            return
        waited = spent.waiting_for_data_seconds - first.waiting_for_data_seconds
        seconds = _total(spent) - _total(first)
        if seconds < _LEAST_SECONDS or waited <= seconds / 2 or not (cause := self._cause(waited)):
            return
        what, remedy = _CAUSES[cause]
        message = f"the device has spent {waited / seconds:.0%} of this fit waiting for {what}."
        say_once(f"starved of {cause}", f"{message} {remedy}")

    def _cause(self, waited: float) -> str:
        """Empty if the daemon waits for its own disk."""
        seconds = dict(self._seconds)
        seconds[self._doing] += time.monotonic() - self._since
        longest = max("batches", "callbacks", key=seconds.__getitem__)
        if seconds[longest] > waited / 2:
            return longest
        return "hooks" if self.has_hooks else "transfer" if self.sends_data else ""


def _total(spent: TimeSpent) -> float:
    waiting = spent.waiting_for_data_seconds + spent.waiting_for_device_seconds
    return spent.computing_seconds + waiting


def loop_notices(layers: Mapping[str, str]) -> list[str]:
    """`layers` has a layer's name for each reason why one is not a single operation."""
    return [
        f'"{plain(name)}" runs as a loop over its cell instead of on the recurrent kernels, '
        f"because {plain(reason)}"
        for reason, name in layers.items()
    ]
