"""A job's epochs as logs, and showing them as `fit` does."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from recurd._display.console import say
from recurd._display.panel import show_epochs
from recurd._display.progress import EpochLines, ProgressBar
from recurd._jobs.passes import regrouped
from recurd._jobs.status import JobStatus
from recurd.v1 import job_pb2


class Epoch(NamedTuple):
    """`step` counts from the job's start to the epoch's end."""

    number: int
    logs: dict[str, Any]
    step: int
    device_seconds: float


class JobEvent(NamedTuple):
    """The epochs that have ended since the last event, and the job as it is now."""

    epochs: list[Epoch]
    job: job_pb2.Job


def as_events(responses: Iterable[job_pb2.WatchJobResponse]) -> Iterator[JobEvent]:
    names: list[str] = []
    for response in responses:
        names = list(response.score_names) or names
        yield JobEvent([_epoch(names, each) for each in response.epochs], response.job)


def _epoch(names: list[str], message: job_pb2.Epoch) -> Epoch:
    logs = regrouped(names, message.scores)
    if not math.isnan(message.learning_rate):
        logs["learning_rate"] = message.learning_rate
    return Epoch(message.epoch, logs, message.step, message.device_seconds)


class Display:
    """Use its block. Its times are those on the device, so they leave out other work's turns."""

    def __init__(self, verbose: int) -> None:
        self._verbose = verbose
        self._shown: EpochLines | None = None
        self._bar: ProgressBar | None = None
        self._said: dict[str, str] = {}
        self._status: JobStatus | None = None
        # The totals of the epochs shown so far.
        self._step, self._seconds = 0, 0.0

    def __enter__(self) -> Display:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        shown, status = self._shown, self._status
        if not shown or not status:
            return
        if kind is None and status.state != "finished":
            shown.cut_short(status.state, is_failure=status.state == "failed")
        elif kind:
            shown.cut_short("no longer watched")
        elif self._verbose and status.reason and not shown.shows_note(status.reason):
            self._say("state", f"job {status.name!r} has finished. {status.reason}")
        shown.__exit__(None)

    def show(self, event: JobEvent) -> None:
        self._status = status = JobStatus.of(event.job)
        if not self._shown:
            first = event.epochs[0].number if event.epochs else status.epoch
            self._shown = show_epochs(status.name, range(first, status.epochs), self._verbose)
        for epoch in event.epochs:
            bar = self._begin(self._shown, epoch.number, status)
            bar.set_elapsed(epoch.device_seconds)
            bar.finish(epoch.step - self._step, status.device, epoch.logs)
            self._bar, self._step = None, epoch.step
            self._seconds += epoch.device_seconds
        # While the history is being replayed, the job is further on.
        if (
            status.state == "running"
            and status.step - status.epoch_step == self._step < status.step
        ):
            bar = self._begin(self._shown, status.epoch, status)
            bar.set_elapsed(max(status.device_seconds - self._seconds, 0))
            bar.update(status.epoch_step, status.device, lambda: {"loss": status.loss})
        self._say("warning", status.warning and f"job {status.name!r}: {status.warning}")
        if self._verbose and status.state in ("queued", "running", "paused"):
            is_notable = status.state == "paused" or status.reason
            note = f"job {status.name!r} {status.progress()}" if is_notable else ""
            if not self._shown.shows_note(note):
                self._say("state", note)

    def _begin(self, shown: EpochLines, epoch: int, status: JobStatus) -> ProgressBar:
        if not self._bar:
            self._bar = shown.bar(epoch, status.epoch_steps)
            self._bar.announce()
        return self._bar

    def _say(self, topic: str, text: str) -> None:
        if text and text != self._said.get(topic):
            say(text)
        self._said[topic] = text
