"""The gRPC stream that stays open while one model makes call after call.

The daemon cannot tell it from one at work, so it holds a place among the streams, and its model
cannot be parked. Hence it is short-lived, and ends before any other call on the channel.
"""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recurd._transport.stream import Stream

_IDLE_SECONDS = 0.05
# A stream this old ends with its next call, so those who wait for its place have their turn.
_LIFE_SECONDS = 0.25
# A stream of one message is quicker to open, so a short run of calls is better off with those.
_SHORT_RUN = 3


class KeptStreams:
    """Any thread may use it. After `on_keep` is called, `sweep` must be, for as long as it asks."""

    def __init__(self) -> None:
        self.on_keep: Callable[[], object] = bool
        self._idle: dict[str, Stream] = {}
        # The workspace that last began a stream, and its calls in a row before that one.
        self._latest = "", 0
        self._finished_at = -math.inf
        self._is_swept = False

    def take(self, workspace_id: str) -> Stream | None:
        follows = self._follows(workspace_id)
        self._latest = workspace_id, self._latest[1] + 1 if follows else 0
        if not follows:
            self.end()
        return self._idle.pop(workspace_id, None)

    def has(self, workspace_id: str) -> bool:
        return workspace_id in self._idle and self._is_recent()

    @contextlib.contextmanager
    def predicting(self, workspace_id: str) -> Iterator[None]:
        """Around a Predict call, which does not break its own workspace's run of calls."""
        follows = self._follows(workspace_id)
        yield
        if follows:
            self.note_finished()

    def wants(self, workspace_id: str, age: float) -> bool:
        latest, run = self._latest
        return latest == workspace_id and run >= _SHORT_RUN and age < _LIFE_SECONDS

    def note_finished(self) -> None:
        self._finished_at = time.monotonic()

    def keep(self, workspace_id: str, stream: Stream) -> None:
        self._idle[workspace_id] = stream
        if not self._is_swept:
            self._is_swept = True
            self.on_keep()

    def end(self) -> None:
        """By cancelling, which takes no round trip. All their commands have been applied."""
        self._finished_at = -math.inf
        self._close_idle()

    def sweep(self) -> float:
        """Ends those that are idle, and gives the seconds until it is next needed."""
        # First, so that a stream which is being kept just now is not missed.
        self._is_swept = False
        if not self._is_recent():
            self._close_idle()
        elif self._idle or self._latest[1] > _SHORT_RUN:
            self._is_swept = True
            return self._finished_at + _IDLE_SECONDS - time.monotonic()
        return math.inf

    def _follows(self, workspace_id: str) -> bool:
        return self._latest[0] == workspace_id and self._is_recent()

    def _is_recent(self) -> bool:
        return time.monotonic() - self._finished_at < _IDLE_SECONDS

    def _close_idle(self) -> None:
        for workspace_id in list(self._idle):
            if stream := self._idle.pop(workspace_id, None):
                stream.close()
