"""What a program remembers of a model's latest submission, to give the model the job's result."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from recurd._jobs.fingerprint import Start
from recurd._jobs.front_ends import inventory_of
from recurd._tracer.variable import Variable
from recurd._training.feeds import ArrayFeed
from recurd.v1 import job_pb2

_latest: weakref.WeakKeyDictionary[Any, Submission] = weakref.WeakKeyDictionary()


def _learnt(model: Any) -> Iterable[Variable]:
    """Recurrent state is left out, since a prediction changes it."""
    inventory = inventory_of(model)
    return (inventory.weights | inventory.optimizer).values()


class Submission:
    """It keeps neither the model nor its variables alive."""

    def __init__(self, model: Any, job: job_pb2.Job, start: Start, feed: ArrayFeed) -> None:
        earlier = _latest.get(model)
        self.name, self._submitted_at = job.name, job.submitted_at
        self._has_result: bool = bool(earlier and earlier.is_of(job) and earlier._has_result)
        self._model, self._start = weakref.ref(model), weakref.WeakKeyDictionary(start)
        self._versions = weakref.WeakKeyDictionary({each: each.version for each in _learnt(model)})
        self._next_seed: Callable[[], int] | None = feed.next_seed
        self._batches = -(-feed.samples.count // feed.batch_size)
        _latest[model] = self

    @staticmethod
    def with_result_in(model: Any, name: str) -> Submission | None:
        latest = _latest.get(model)
        return latest if latest and latest.name == name and latest._has_result else None

    @property
    def model(self) -> Any:
        return self._model()

    def is_of(self, job: job_pb2.Job) -> bool:
        return (job.name, job.submitted_at) == (self.name, self._submitted_at)

    def obstacle(self, model: Any) -> str:
        """Why the model must not be given the result, or nothing."""
        latest = _latest[model]
        if (latest.name, latest._submitted_at) != (self.name, self._submitted_at):
            return "submitted again"
        is_same = all(latest._versions.get(each) == each.version for each in _learnt(model))
        return "" if is_same and len(latest._versions) == len(list(_learnt(model))) else "changed"

    def note_result(self, model: Any, steps: int) -> None:
        latest = _latest[model]
        latest._versions.update((each, each.version) for each in _learnt(model))
        # `fit` draws a seed for each time through the samples, and `submit` has drawn the first.
        if not latest._has_result and latest._next_seed:
            for _ in range(1, -(-steps // self._batches)):
                latest._next_seed()
        latest._has_result, latest._next_seed = True, None

    def start_of_unchanged(self) -> Start:
        """How the job began, for the variables that still hold its result."""
        return {
            each: value
            for each, value in self._start.items()
            if self._versions.get(each, each.version) == each.version
        }
