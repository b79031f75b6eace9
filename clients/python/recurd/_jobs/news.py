"""A job's epochs as logs, and showing them as `fit` does."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from recurd._jobs.passes import regrouped
from recurd._jobs.status import JobStatus, plain
from recurd._remote.patience import say
from recurd.models._progress import ProgressBar
from recurd.v1 import job_pb2


class Epoch(NamedTuple):
    """`step` counts from the job's start to the epoch's end."""

    number: int
    logs: dict[str, Any]
    step: int
    device_seconds: float


class News(NamedTuple):
    """The epochs that have ended since the last news, and the job as it is now."""

    epochs: list[Epoch]
    job: job_pb2.Job


def as_news(responses: Iterable[job_pb2.WatchJobResponse]) -> Iterator[News]:
    names: list[str] = []
    for response in responses:
        names = list(response.score_names) or names
        yield News([_epoch(names, each) for each in response.epochs], response.job)


def _epoch(names: list[str], message: job_pb2.Epoch) -> Epoch:
    logs = regrouped(names, message.scores)
    if not math.isnan(message.learning_rate):
        logs["learning_rate"] = message.learning_rate
    return Epoch(message.epoch, logs, message.step, message.device_seconds)


class Display:
    """Its times are those on the device, so they leave out the turns of other work."""

    def __init__(self, verbose: int) -> None:
        self._verbose = verbose
        self._bar: ProgressBar | None = None
        self._said: dict[str, str] = {}
        # The totals of the epochs shown so far.
        self._step, self._seconds = 0, 0.0

    def show(self, news: News) -> None:
        status = JobStatus.of(news.job)
        device = plain(status.device)
        for epoch in news.epochs:
            bar = self._begin(epoch.number, status)
            bar.set_elapsed(epoch.device_seconds)
            logs = {plain(name): value for name, value in epoch.logs.items()}
            bar.finish(epoch.step - self._step, device, logs)
            self._bar, self._step = None, epoch.step
            self._seconds += epoch.device_seconds
        # While the history is being replayed, the job is further on.
        if (
            status.state == "running"
            and status.step - status.epoch_step == self._step < status.step
        ):
            bar = self._begin(status.epoch, status)
            bar.set_elapsed(max(status.device_seconds - self._seconds, 0))
            bar.update(status.epoch_step, device, lambda: {"loss": status.loss})
        self._say("warning", status.warning and f"job {status.name!r}: {plain(status.warning)}")
        if self._verbose and status.state in ("queued", "running", "paused"):
            is_news = status.state == "paused" or status.reason
            self._say("state", f"job {status.name!r} {status.progress()}" if is_news else "")

    def end(self, status: JobStatus) -> None:
        if self._verbose and status.state == "finished" and status.reason:
            self._say("state", f"job {status.name!r} has finished. {plain(status.reason)}")

    def clear(self) -> None:
        if self._bar:
            self._bar.clear()

    def _begin(self, epoch: int, status: JobStatus) -> ProgressBar:
        if not self._bar:
            self._bar = ProgressBar(status.epoch_steps, self._verbose)
            self._bar.announce(f"Epoch {epoch + 1}/{status.epochs}" if status.epochs > 1 else "")
        return self._bar

    def _say(self, topic: str, text: str) -> None:
        if text and text != self._said.get(topic):
            self.clear()
            say(text)
        self._said[topic] = text
