"""What a program remembers of a model's latest submission, to give the model the job's result."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from recurd._jobs.fingerprint import Start
from recurd._jobs.front_ends import FrontEnd
from recurd._tracer.variable import Variable
from recurd._training.feeds import ArrayFeed
from recurd.v1 import job_pb2

_latest: weakref.WeakKeyDictionary[Any, Submission] = weakref.WeakKeyDictionary()


class Submission:
    """It keeps neither the model nor its variables alive."""

    def __init__(
        self, model: Any, front_end: FrontEnd, job: job_pb2.Job, start: Start, feed: ArrayFeed
    ) -> None:
        earlier, self._front_end = _latest.get(model), front_end
        self.name, self._submitted_at = job.name, job.submitted_at
        self._has_result: bool = bool(earlier and earlier.is_of(job) and earlier._has_result)
        self._model, self._start = weakref.ref(model), weakref.WeakKeyDictionary(start)
        self._versions = weakref.WeakKeyDictionary(self._versions_in(model))
        self._next_seed: Callable[[], int] | None = feed.next_seed
        self._batches = -(-feed.samples.count // feed.batch_size)
        _latest[model] = self

    def _versions_in(self, model: Any) -> dict[Variable, int]:
        """Recurrent and random state are left out, since a prediction may change them."""
        inventory = self._front_end.inventory(model)
        return {each: each.version for each in (inventory.weights | inventory.optimizer).values()}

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
        return "" if dict(latest._versions) == self._versions_in(model) else "changed"

    def note_result(self, model: Any, steps: int) -> None:
        latest = _latest[model]
        latest._versions.update(self._versions_in(model))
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
