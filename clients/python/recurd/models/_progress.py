"""The progress bar."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping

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


def _figure(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.4e}"


class ProgressBar:
    """Shows passes of `steps` steps, one after another. In a log file it draws only their ends."""

    def __init__(self, steps: int, verbose: int) -> None:
        self._steps = steps
        self._verbose = verbose
        self._live = verbose == 1 and (sys.stdout.isatty() or "ipykernel" in sys.modules)
        self._started_at = self._drawn_at = time.monotonic()
        self._drawn_width = 0

    def announce(self, title: str) -> None:
        if self._verbose:
            print(title, flush=True)

    def update(self, done: int, device: str, logs: Mapping[str, float]) -> None:
        if self._live and time.monotonic() - self._drawn_at >= _REDRAW_SECONDS:
            self._draw(done, device, logs, end="")

    def finish(self, device: str, logs: Mapping[str, float]) -> None:
        if self._verbose:
            self._draw(self._steps, device, logs, end="\n")
        self._started_at = time.monotonic()
        self._drawn_width = 0

    def _draw(self, done: int, device: str, logs: Mapping[str, float], end: str) -> None:
        self._drawn_at = time.monotonic()
        elapsed = self._drawn_at - self._started_at
        step_seconds = elapsed / max(done, 1)
        total = str(self._steps)
        parts = [f"{done:{len(total)}}/{total}"]
        if self._verbose == 1:
            parts.append(f"[{'=' * (_BAR_WIDTH * done // self._steps):.<{_BAR_WIDTH}}]")
        if done < self._steps:
            parts.append(f"{_duration(step_seconds * (self._steps - done))} left,")
        else:
            parts.append(f"{_duration(elapsed)},")
        parts.append(f"{_duration(step_seconds)}/step on {device}")
        parts += [f"- {name}: {_figure(value)}" for name, value in logs.items()]
        line = " ".join(parts)
        start = "\r" if self._drawn_width else ""
        print(start + line.ljust(self._drawn_width), end=end, flush=True)
        self._drawn_width = len(line)
