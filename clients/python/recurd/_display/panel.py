"""Progress in a notebook: one output for a whole run, with a plot that grows."""

from __future__ import annotations

import importlib
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from recurd._display import console, markup, svg
from recurd._display.curves import Chart, Curve, Series
from recurd._display.formatting import duration, score_text
from recurd._display.progress import AUTO, EpochLines, Moment, ProgressBar
from recurd._text import plain

_MAX_CHARTS = 2
_MAX_RUNNING_LOSSES = 512
_REDRAW_SECONDS = 0.25
# However long the history grows, drawing takes no more than this share of the time.
_DRAWING_SHARE = 0.05


def show_epochs(name: str, epochs: range, verbose: int) -> EpochLines:
    """A program that calls fit for one epoch at a time would get a panel for each."""
    if verbose == AUTO and len(epochs) > 1 and console.shows_html():
        return Panel(name, epochs)
    return EpochLines(epochs, verbose)


def scores_row(logs: Mapping[str, Any]) -> markup.Markup:
    return markup.row(*(markup.fact(name, score_text(value)) for name, value in logs.items()))


def leading_charts(series: Series) -> list[Chart]:
    """The loss and the first metric."""
    return series.charts([each for each in series.titles() if "[" not in each][:_MAX_CHARTS])


class Panel(EpochLines):
    def __init__(self, name: str, epochs: range) -> None:
        super().__init__(epochs, AUTO)
        self._name = name
        self._series = Series()
        self._note, self._colour = "", markup.BLUE
        self._has_ended = False
        # Of the epochs that have ended: how many, their time, and each score's latest value.
        self._count, self._seconds = 0, 0.0
        self._logs: dict[str, Any] = {}
        self._last: Moment | None = None
        # The epoch in progress, and its mean loss at the fractions of it that were seen.
        self._now: Moment | None = None
        self._running: list[tuple[float, float]] = []
        self._due_at = 0.0
        display = importlib.import_module("IPython.display").display
        self._output = display(self._bundle(), raw=True, display_id=True)

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._has_ended = True
        if kind and issubclass(kind, KeyboardInterrupt):
            self.cut_short("interrupted")
        elif kind:
            self.cut_short("ended by an error", is_failure=True)
        elif self._colour == markup.BLUE:
            self._colour = markup.GREEN
            if self._count < len(self._epochs):
                self._note = self._note or "stopped early"
        self._draw()

    def cut_short(self, note: str, is_failure: bool = False) -> None:
        self._note, self._colour = note, markup.RED if is_failure else markup.GREY

    def bar(self, epoch: int, steps: int | None) -> ProgressBar:
        return _PanelBar(self, epoch, steps)

    def shows_note(self, note: str) -> bool:
        if note != self._note:
            self._note = note
            self._draw()
        return True

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def during_epoch(self, epoch: int, now: Moment) -> None:
        # A generator's length is known once it has run out.
        self._now = now = now._replace(steps=now.steps or (self._last and self._last.done))
        if now.steps and "loss" in now.logs:
            if len(self._running) >= _MAX_RUNNING_LOSSES:
                del self._running[1::2]
            self._running.append((epoch + self._fraction(), float(now.logs["loss"])))
        self._draw()

    def after_epoch(self, epoch: int, end: Moment) -> None:
        self._series.add(epoch, end.logs)
        self._logs.update(end.logs)
        self._count, self._seconds = self._count + 1, self._seconds + end.seconds
        self._last, self._now, self._running = end, None, []
        if self.is_due():
            self._draw()

    def _draw(self) -> None:
        started_at = time.monotonic()
        self._output.update(self._bundle(), raw=True)
        taken = time.monotonic() - started_at
        self._due_at = started_at + max(_REDRAW_SECONDS, taken / _DRAWING_SHARE)

    def _fraction(self) -> float:
        now = self._now
        return min(now.done / now.steps, 1) if now and now.steps else 0

    def _bundle(self) -> dict[str, str]:
        facts, logs = self._facts(), self._logs | dict(self._now.logs if self._now else {})
        reached = self._epochs.start + self._count + self._fraction()
        html = markup.output(
            markup.row(markup.strong(self._name), facts[0], *map(markup.faint, facts[1:])),
            markup.meter(reached / self._epochs.stop, self._colour),
            scores_row(logs),
            svg.charts(self._charts(), self._shown_epochs()),
        )
        scores = "".join(f" - {name}: {score_text(value)}" for name, value in logs.items())
        return {"text/html": html, "text/plain": plain(f"{self._name}: {', '.join(facts)}{scores}")}

    def _facts(self) -> list[str]:
        now, epochs = self._now, self._epochs
        number = epochs.start + max(self._count + bool(now), 1)
        facts = [f"Epoch {number}/{epochs.stop}"]
        seconds, done = self._seconds + (now.seconds if now else 0), self._count + self._fraction()
        if now:
            facts.append(f"step {now.done}/{now.steps or '?'}")
        if self._has_ended and seconds:
            facts.append(duration(seconds))
        elif done and not self._has_ended:
            facts.append(f"{duration(seconds / done * (len(epochs) - done))} left")
        if latest := now or self._last:
            facts.append(latest.pace)
        return [*facts, self._note] if self._note else facts

    def _shown_epochs(self) -> range:
        """Room for what is to come, but not so much that what has come is squeezed."""
        start, stop = self._epochs.start, self._epochs.stop
        reached = self._count + bool(self._now)
        room = reached if self._has_ended else 2 ** reached.bit_length()
        return range(start, min(start + room, stop))

    def _charts(self) -> list[Chart]:
        charts = leading_charts(self._series)
        if len(self._running) > 1:
            x, y = np.array(self._running).T
            charts = charts or [Chart("loss", [])]
            charts[0].curves.append(Curve("so far", x, y, is_faint=True))
        return charts


class _PanelBar(ProgressBar):
    def __init__(self, panel: Panel, epoch: int, steps: int | None) -> None:
        super().__init__(steps, AUTO)
        self._panel, self._epoch = panel, epoch

    def _is_due(self) -> bool:
        return self._panel.is_due()

    def _show(self, now: Moment) -> None:
        self._panel.during_epoch(self._epoch, now)

    def _show_end(self, end: Moment) -> None:
        self._panel.after_epoch(self._epoch, end)
