"""Brings a job's variables into a model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from recurd._files.transfer import restart_seeds, write_in_groups
from recurd._jobs.description import Description, Place
from recurd._reporting import warn
from recurd._transport.connection import Connection
from recurd._transport.jobs import JobCalls
from recurd._transport.workspace import Workspace
from recurd.errors import FailedPreconditionError
from recurd.v1 import job_pb2


class Copy(NamedTuple):
    """A job's variables at one moment. `places` has its latest, or its best."""

    title: str
    description: Description
    places: Mapping[str, Place]
    workspace: Workspace

    def load_into(self, model: Any) -> None:
        """If the model does not match, it is left as it was."""
        described, front_end = self.description, self.description.front_end()
        model = front_end.prepare(model, described) or model
        inventory = front_end.inventory(model)
        described.check_fits(inventory)
        if inventory.seeds.keys() != described.seeds.keys():
            inventory.seeds.clear()
        variables = inventory.everything().items()
        keys = {each: self.places[path].key for path, each in variables if path in self.places}
        write_in_groups(list(keys), lambda group: self.workspace.read([keys[x] for x in group]))
        restart_seeds(list(inventory.seeds.values()))
        if front_end.finish:
            front_end.finish(model)


def _copies(prefix: str, places: Mapping[str, Place]) -> dict[str, Place]:
    return {path: Place(f"{prefix}/{i}", places[path].shape) for i, path in enumerate(places)}


@contextlib.contextmanager
def fetched(connection: Connection, name: job_pb2.JobName, best: bool) -> Iterator[Copy]:
    response, title = JobCalls(connection).fetch_model(name), f"Job {name.name!r}"
    try:
        description = Description(title, response.description)
        if response.shortfall:
            warn(f"{title}: {response.shortfall}")
        weights, others = description.weights, description.optimizer | description.seeds
        if best and not response.job.best_epoch:
            raise FailedPreconditionError(
                f"{title} holds no best weights",
                "Submit it with ModelCheckpoint(save_best_only=True), and wait for an epoch that "
                "improves.",
            )
        if best:
            weights = _copies("best", weights)
        if best and description.best_is_whole:
            others = _copies("best-other", others)
        workspace = Workspace.existing(connection, response.workspace_id)
        yield Copy(title, description, weights | others | description.states, workspace)
    finally:
        connection.leases.drop(response.workspace_id)
        connection.leases.wait_for_deletions()
