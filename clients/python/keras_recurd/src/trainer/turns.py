"""Calls that overlap, from threads or from a callback, share a model's traces and metrics."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

from recurd._tracer.variable import Variable, read_variables, write_variables
from recurd._types import Array


class Turns:
    """`lock` is held to trace a step or to send one, and never while callbacks run."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        # The unfinished pass whose sums the metrics hold, and the sums of those that are waiting.
        self.holder: object = None
        self._kept: dict[object, dict[Variable, Array]] = {}

    def take(self, scores: object, find_variables: Callable[[], list[Variable]]) -> bool:
        """Gives a pass the metrics. False if it has no sums yet, so that they must be reset."""
        if self.holder is not None:
            variables = find_variables()
            self._kept[self.holder] = dict(zip(variables, read_variables(variables)))
        self.holder, kept = scores, self._kept.pop(scores, None)
        if kept:
            write_variables(list(kept), list(kept.values()))
        return kept is not None

    def leave(self, scores: object) -> None:
        with self.lock:
            self._kept.pop(scores, None)
            self.holder = None if self.holder is scores else self.holder


_turns: weakref.WeakKeyDictionary[Any, Turns] = weakref.WeakKeyDictionary()


def turns_of(model: Any) -> Turns:
    return _turns.get(model) or _turns.setdefault(model, Turns())
