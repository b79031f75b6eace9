"""The progress bar."""

from __future__ import annotations

import numbers
import sys
import time
from collections.abc import Mapping
from typing import Any, Callable

import numpy as np

from recurd.errors import InvalidArgumentError

_BAR_WIDTH = 20
_REDRAW_SECONDS = 0.05


def verbosity(verbose: object) -> int:
    """0 is silent, 1 draws a bar and 2 prints a line for each pass."""
    levels: dict[object, int] = {"auto": 1, 0: 0, 1: 1, 2: 2}
    if verbose not in levels:
        raise InvalidArgumentError(f"`verbose` is {verbose!r}", 'Give 0, 1, 2 or "auto".')
    return levels[verbose]


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.0f}s"
    return f"{seconds * 1e3:.0f}ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f}us"


def _figure(value: Any) -> str:
    """Callbacks may log anything."""
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size
    if not is_array and not isinstance(value, numbers.Real):
        return str(value)
    number = float(np.mean(value))
    return f"{number:.4f}" if number == 0 or 1e-3 <= abs(number) < 1e6 else f"{number:.4e}"


class ProgressBar:
    """Shows one pass, whose length may be unknown. In a log file it draws only the end."""

    def __init__(self, steps: int | None, verbose: int) -> None:
        self._steps = steps
        self._verbose = verbose
        self._live = verbose == 1 and (sys.stdout.isatty() or "ipykernel" in sys.modules)
        self._started_at = self._drawn_at = time.monotonic()
        self._paused_at: float | None = None
        self._drawn_width = 0

    def announce(self, title: str) -> None:
        """Marks the start of a pass that was queued behind others."""
        self._started_at = time.monotonic()
        if self._verbose and title:
            print(title, flush=True)

    def set_elapsed(self, seconds: float) -> None:
        """For a pass that was timed elsewhere."""
        self._started_at = time.monotonic() - seconds

    def update(self, done: int, device: str, logs: Callable[[], Mapping[str, Any]]) -> None:
        if self._live and time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._draw(done, self._steps, device, logs(), end="")

    def pause(self) -> None:
        """Stops the clock, and clears the line for whatever the callbacks print."""
        self._paused_at = time.monotonic()
        self.clear()

    def clear(self) -> None:
        if self._drawn_width:
            print("\r" + " " * self._drawn_width, end="\r", flush=True)
        self._drawn_width = 0

    def finish(self, done: int, device: str, logs: Mapping[str, Any]) -> None:
        if self._verbose:
            self._draw(done, max(self._steps or 0, done, 1), device, logs, end="\n")

    def _draw(
        self, done: int, steps: int | None, device: str, logs: Mapping[str, Any], end: str
    ) -> None:
        self._drawn_at = time.monotonic()
        elapsed = (self._paused_at or self._drawn_at) - self._started_at
        step_seconds = elapsed / max(done, 1)
        total = str(steps or "?")
        parts = [f"{done:{len(total)}}/{total}"]
        if self._verbose == 1 and steps:
            parts.append(f"[{'=' * (_BAR_WIDTH * min(done, steps) // steps):.<{_BAR_WIDTH}}]")
        if steps and done < steps and not end:
            parts.append(f"{_duration(step_seconds * (steps - done))} left,")
        else:
            parts.append(f"{_duration(elapsed)},")
        parts.append(f"{_duration(step_seconds)}/step on {device}")
        parts += [f"- {name}: {_figure(value)}" for name, value in logs.items()]
        line = " ".join(parts)
        start = "\r" if self._drawn_width else ""
        print(start + line.ljust(self._drawn_width), end=end, flush=True)
        self._drawn_width = len(line)
