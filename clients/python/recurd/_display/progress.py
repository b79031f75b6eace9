"""Progress as lines of text."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from recurd._display import console
from recurd._display.formatting import duration, score_text
from recurd._text import plain
from recurd.errors import InvalidArgumentError

# The levels of `verbose`, besides 0. The last is a bar, or a panel where that can be shown.
BAR, LINES, AUTO = 1, 2, 3

_BAR_WIDTH = 20
_REDRAW_SECONDS = 0.05
_KERNEL_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 60.0


def verbosity(verbose: object) -> int:
    levels: dict[object, int] = {"auto": AUTO, 0: 0, 1: BAR, 2: LINES}
    if not isinstance(verbose, Hashable) or verbose not in levels:
        raise InvalidArgumentError(f"`verbose` is {verbose!r}", 'Give 0, 1, 2 or "auto".')
    return levels[verbose]


class Moment(NamedTuple):
    """How far a pass has come. `steps` is None while its length is unknown."""

    done: int
    steps: int | None
    seconds: float
    device: str
    logs: Mapping[str, Any]

    @property
    def step_seconds(self) -> float:
        return self.seconds / max(self.done, 1)

    @property
    def pace(self) -> str:
        return f"{duration(self.step_seconds)}/step on {plain(self.device)}"


class ProgressBar:
    """Shows one pass. A log gets its last line, and one a minute until then."""

    def __init__(self, steps: int | None, verbose: int, title: str = "") -> None:
        self._steps = steps
        self._verbose = verbose
        self._title = title
        self._has_bar = verbose in (BAR, AUTO)
        self._redraws = self._has_bar and console.can_redraw()
        self._interval = _KERNEL_REDRAW_SECONDS if console.in_kernel() else _REDRAW_SECONDS
        if not self._redraws:
            self._interval = _LOG_SECONDS
        self._started_at = self._drawn_at = time.monotonic()
        self._paused_at: float | None = None

    def announce(self, started_at: float | None = None) -> None:
        """Marks the start of a pass that was queued behind others: now, or at an earlier time."""
        self._drawn_at = time.monotonic()
        self._started_at = min(started_at or self._drawn_at, self._drawn_at)
        if self._verbose and self._title:
            console.write(self._title)

    def set_elapsed(self, seconds: float) -> None:
        """For a pass that was timed elsewhere."""
        self._started_at = time.monotonic() - seconds

    def update(self, done: int, device: str, logs: Callable[[], Mapping[str, Any]]) -> None:
        if self._is_due():
            self._drawn_at = time.monotonic()
            self._show(Moment(done, self._steps, self._elapsed(), device, logs()))

    def pause(self, ended_at: float | None = None) -> None:
        """Stops the clock, now or at an earlier time, and clears the line for the callbacks."""
        now = time.monotonic()
        self._paused_at = ended_at if ended_at and self._started_at < ended_at < now else now
        if self._redraws:
            console.erase()

    def finish(self, done: int, device: str, logs: Mapping[str, Any]) -> None:
        if self._verbose:
            steps = max(self._steps or 0, done, 1)
            self._show_end(Moment(done, steps, self._elapsed(), device, logs))

    def _elapsed(self) -> float:
        return (self._paused_at or time.monotonic()) - self._started_at

    def _is_due(self) -> bool:
        return self._has_bar and time.monotonic() - self._drawn_at >= self._interval

    def _show(self, now: Moment) -> None:
        left = now.steps - now.done if now.steps else 0
        time_text = f"{duration(now.step_seconds * left)} left" if left > 0 else ""
        write = console.write_transient if self._redraws else console.write
        write(self._line(now, time_text or duration(now.seconds)))

    def _show_end(self, end: Moment) -> None:
        console.write(self._line(end, duration(end.seconds)))

    def _line(self, now: Moment, time_text: str) -> str:
        total = str(now.steps or "?")
        parts = [f"{now.done:{len(total)}}/{total}"]
        if self._has_bar and now.steps:
            filled = _BAR_WIDTH * min(now.done, now.steps) // now.steps
            parts.append(f"[{'=' * filled:.<{_BAR_WIDTH}}]")
        parts += [f"{time_text},", now.pace]
        parts += [f"- {plain(name)}: {score_text(value)}" for name, value in now.logs.items()]
        return " ".join(parts)


class EpochLines:
    """Shows a run of epochs, with a bar for each. Its block is the run."""

    def __init__(self, epochs: range, verbose: int) -> None:
        self._epochs = epochs
        self._verbose = verbose

    def __enter__(self) -> EpochLines:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if self._verbose:
            console.erase()

    def bar(self, epoch: int, steps: int | None) -> ProgressBar:
        last = self._epochs.stop
        return ProgressBar(steps, self._verbose, f"Epoch {epoch + 1}/{last}" if last > 1 else "")

    def shows_note(self, note: str) -> bool:
        """Offers a few words on the state of the run. False if they are left to the caller."""
        return False

    def cut_short(self, note: str, is_failure: bool = False) -> None:
        """Says why the run will not be shown to its end."""
