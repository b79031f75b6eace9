"""Callbacks that watch one score."""

from __future__ import annotations

import math
import re

import numpy as np

from recurd._arguments import choose, text_given
from recurd._reporting import warn
from recurd.callbacks._base import Callback, Logs
from recurd.errors import InvalidArgumentError

_FALLING = re.compile(r"loss|error|entropy|divergence|hinge|false_|(^|_)(r?m[as][pl]?e)(_|$)")
_RISING = re.compile(r"accuracy|precision|recall|score|true_|(^|_)(acc|auc|f1)(_|$)")


def other_spelling(name: str) -> str:
    """The two are one metric, whose name in the logs has changed between releases."""
    return re.sub(r"acc(uracy)?$", lambda match: "acc" if match[1] else "accuracy", name)


class MonitorCallback(Callback):
    def __init__(self, monitor: str, mode: str, min_delta: float = 0) -> None:
        self.monitor = text_given("monitor", monitor)
        self.mode = choose("mode", mode, {name: name for name in ("auto", "min", "max")})
        self.min_delta = abs(min_delta)
        self.best: float | None = None

    def _current(self, logs: Logs) -> float | None:
        """None, with a warning, if the logs lack the score."""
        logs = logs or {}
        value = logs.get(self.monitor, logs.get(other_spelling(self.monitor)))
        if value is None:
            warn(
                f"{type(self).__name__} monitors `{self.monitor}`, "
                f"but the logs hold only: {', '.join(logs)}."
            )
            return None
        if np.ndim(value):
            raise InvalidArgumentError(
                f"{type(self).__name__} monitors `{self.monitor}`, which is not one number",
                "Monitor another score, or have the metric average its results.",
            )
        return float(value)

    def _improves(self, value: float, reference: float | None) -> bool:
        rises = self._better_is_higher()
        if reference is None or math.isnan(value):
            return not math.isnan(value)
        return value - self.min_delta > reference if rises else value + self.min_delta < reference

    def _better_is_higher(self) -> bool:
        if self.mode != "auto":
            return self.mode == "max"
        name = self.monitor.removeprefix("val_")
        rises = self.model._score_rises(name)
        if rises is not None:
            return bool(rises)
        if _FALLING.search(name.lower()) or _RISING.search(name.lower()):
            return not _FALLING.search(name.lower())
        raise InvalidArgumentError(
            f"{type(self).__name__} cannot tell whether `{self.monitor}` should rise or fall",
            'Give mode="max" or mode="min".',
        )
