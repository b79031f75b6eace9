"""Brings a job's variables into a model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from recurd._jobs.description import Description, Inventory, Place
from recurd._reporting import warn
from recurd._tracer.placement import gather
from recurd._tracer.variable import Variable, write_variables
from recurd._transport.connection import Connection
from recurd._transport.jobs import JobCalls
from recurd._transport.workspace import Workspace
from recurd.errors import FailedPreconditionError, InvalidArgumentError
from recurd.models import Model
from recurd.saving._transfer import _groups
from recurd.v1 import job_pb2


class Copy(NamedTuple):
    """A job's variables at one moment. `weights` and `optimizer` are its latest, or its best."""

    title: str
    description: Description
    weights: Mapping[str, Place]
    optimizer: Mapping[str, Place]
    workspace: Workspace

    def load_into(self, model: Model) -> None:
        """If the model does not match, it is left as it was."""
        model._require_built()
        inventory, described = Inventory.of(model), self.description
        keys = self._matched("weights", inventory.weights, self.weights)
        if model.optimizer:
            keys |= self._matched("optimizer's variables", inventory.optimizer, self.optimizer)
        if inventory.states and described.states:
            rows = next(iter(described.states.values())).shape[0]
            if rows != model._state_rows():
                model.reset_states()
                model._resize_states(rows)
            keys |= self._matched("states", Inventory.of(model).states, described.states)
        groups = _groups(keys)
        if len(groups) > 1:
            gather(list(keys))  # One that is not yet placed would keep its value here.
        for group in groups:
            write_variables(group, self.workspace.read([keys[each] for each in group]))

    def _matched(
        self, what: str, variables: Mapping[str, Variable], places: Mapping[str, Place]
    ) -> dict[Variable, str]:
        for path in (*places, *variables):
            ours, theirs = (
                each[path].shape if path in each else "none" for each in (variables, places)
            )
            if ours != theirs:
                raise InvalidArgumentError(
                    f"{self.title} does not fit the model's {what}: at {path!r} it has {theirs}, "
                    f"and the model has {ours}",
                    "Build the model as it was submitted, and compile it alike or not at all.",
                )
        return {each: places[path].key for path, each in variables.items()}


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
