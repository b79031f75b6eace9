"""What the daemon says of a job, as plain values."""

from __future__ import annotations

import datetime
from typing import Any, NamedTuple

from recurd._display.history import HistoryViews
from recurd._text import plain
from recurd.v1 import job_pb2


class JobStatus(NamedTuple):
    """A job at one moment. docs/jobs.md explains each field."""

    name: str
    owner: str
    state: str
    reason: str
    warning: str
    queue_place: int
    device: str
    epoch: int
    epochs: int
    epoch_step: int
    epoch_steps: int
    step: int
    durable_step: int
    loss: float
    best_epoch: int
    device_seconds: float
    submitted_at: datetime.datetime
    changed_at: datetime.datetime
    expires_at: datetime.datetime | None = None
    is_held: bool = False

    @staticmethod
    def of(job: job_pb2.Job) -> JobStatus:
        values = {name: getattr(job, name) for name in JobStatus._fields}
        values["state"] = job_pb2.JobState.Name(job.state).removeprefix("JOB_STATE_").lower()
        for name in ("submitted_at", "changed_at"):
            values[name] = datetime.datetime.fromtimestamp(values[name]).astimezone()
        values["expires_at"] = _expiry(job.expires_at)
        return JobStatus(**values)

    def progress(self) -> str:
        """Goes on a sentence whose subject is the job."""
        verb = {"finished": "has", "failed": "has", "cancelled": "was"}.get(self.state, "is")
        place = f" in place {self.queue_place}" if self.state == "queued" else ""
        reason = f": {plain(self.reason).rstrip('.')}" if self.reason else ""
        return f"{verb} {self.state}{place}, after {self.epoch} of {self.epochs} epochs{reason}"


def _expiry(seconds: float) -> datetime.datetime | None:
    """A retention of thousands of years is as good as none, and beyond a datetime."""
    return datetime.datetime.fromtimestamp(seconds).astimezone() if 0 < seconds < 1e11 else None


class JobHistory(HistoryViews, dict[str, list[Any]]):
    """Like Keras's History, and also the dictionary that is its `history`."""

    def __init__(self) -> None:
        super().__init__()
        self.epoch, self.history = [], {}
        self.params: dict[str, Any] = {}

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        self.note_places(logs)
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
        self.update(self.history)
