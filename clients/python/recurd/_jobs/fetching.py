"""Brings a job's variables into a model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from recurd._files.transfer import in_groups
from recurd._jobs.description import Description, Place
from recurd._reporting import warn
from recurd._tracer.placement import gather
from recurd._tracer.variable import write_variables
from recurd._transport.connection import Connection
from recurd._transport.jobs import JobCalls
from recurd._transport.workspace import Workspace
from recurd.errors import FailedPreconditionError, InvalidArgumentError
from recurd.v1 import job_pb2


class Copy(NamedTuple):
    """A job's variables at one moment. `weights` and `optimizer` are its latest, or its best."""

    title: str
    description: Description
    weights: Mapping[str, Place]
    optimizer: Mapping[str, Place]
    workspace: Workspace

    def load_into(self, model: Any) -> None:
        """If the model does not match, it is left as it was."""
        described, front_end = self.description, self.description.front_end()
        if not isinstance(model, front_end.model_class):
            raise InvalidArgumentError(
                f"{self.title} was submitted with another library's kind of model",
                "Build the model as it was submitted, or use the job's model().",
            )
        front_end.prepare(model, described)
        inventory = front_end.inventory(model)
        described.check_fits(inventory)
        places = {**self.weights, **described.states, **self.optimizer}
        keys = {x: places[path].key for path, x in inventory.everything().items() if path in places}
        groups = in_groups(keys)
        if len(groups) > 1:
            gather(list(keys))  # One that is not yet placed would keep its value here.
        for group in groups:
            write_variables(group, self.workspace.read([keys[each] for each in group]))


def _copies(prefix: str, places: Mapping[str, Place]) -> dict[str, Place]:
    return {path: Place(f"{prefix}/{i}", places[path].shape) for i, path in enumerate(places)}


@contextlib.contextmanager
def fetched(connection: Connection, name: job_pb2.JobName, best: bool) -> Iterator[Copy]:
    response, title = JobCalls(connection).fetch_model(name), f"Job {name.name!r}"
    try:
        description = Description(title, response.description)
        if response.shortfall:
            warn(f"{title}: {response.shortfall}")
        weights, optimizer = description.weights, description.optimizer
        if best and not response.job.best_epoch:
            raise FailedPreconditionError(
                f"{title} holds no best weights",
                "Submit it with ModelCheckpoint(save_best_only=True), and wait for an epoch that "
                "improves.",
            )
        if best:
            weights = _copies("best", weights)
        if best and description.best_has_optimizer:
            optimizer = _copies("best-other", optimizer)
        workspace = Workspace.existing(connection, response.workspace_id)
        yield Copy(title, description, weights, optimizer, workspace)
    finally:
        connection.leases.drop(response.workspace_id)
        connection.leases.wait_for_deletions()
