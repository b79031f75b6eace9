"""Turns a fit that is ready to run into a job."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from recurd._display.console import say
from recurd._jobs.callbacks import JobCallbacks
from recurd._jobs.data import JobData, refuse_batches
from recurd._jobs.description import Structure, describe
from recurd._jobs.fingerprint import Identity, Start
from recurd._jobs.front_ends import Inventory, front_end_of
from recurd._jobs.job import Job, checked_name
from recurd._jobs.passes import TracedPass
from recurd._jobs.status import JobStatus
from recurd._jobs.submission import Submission
from recurd._reporting import warn
from recurd._tracer.graph import Graph, place_for_job
from recurd._tracer.variable import Variable
from recurd._training.fitting import Fit
from recurd._transport.connection import Connection
from recurd._transport.jobs import JobCalls
from recurd._transport.rpc import AlreadyExistsError
from recurd._transport.stream import is_missing_dataset
from recurd._transport.workspace import Workspace
from recurd.errors import InvalidArgumentError, NotFoundError, UnsupportedError
from recurd.v1 import job_pb2

_MAX_EPOCHS = 1_000_000
_MAX_UPLOADS_AGAIN = 2


def check_arguments(name: str, given: Mapping[str, Any], callbacks: type[JobCallbacks]) -> None:
    """Refuses what no job can do, before any data is read."""
    checked_name(name)
    callbacks(given["callbacks"])
    for argument in ("x", "validation_data"):
        refuse_batches(argument, given[argument])


class Submitter:
    """A subclass says how its library's models are traced, described and told apart."""

    pass_class = TracedPass

    def __init__(self, model: Any, fit: Fit, callbacks: JobCallbacks) -> None:
        self.model, self.fit, self.callbacks = model, fit, callbacks

    def structure(self) -> Structure:
        raise NotImplementedError

    def start_of(self, variables: Sequence[Variable], known: Start) -> Start:
        raise NotImplementedError

    def identity(
        self,
        inventory: Inventory,
        passes: Sequence[TracedPass],
        plan: job_pb2.JobPlan,
        start: Start,
    ) -> Identity:
        raise NotImplementedError

    def submit(self, name: str) -> Job:
        model, fit, callbacks = self.model, self.fit, self.callbacks
        front_end = front_end_of(model)
        assert front_end
        plan = _schedule(fit)
        passes = [self.pass_class(fit.model, fit.training)]
        if fit.validation and (plan.validation_every or plan.validation_epochs):
            passes.append(self.pass_class(fit.model, fit.validation, "val_"))
        structure, inventory = self.structure(), front_end.inventory(model)
        _check_structure(structure, model, callbacks)
        graphs = [graph for each in passes for graph in each.graphs]
        workspace, ids = place_for_job(
            graphs, [*inventory.everything().values(), *(v for p in passes for v in p.resets)]
        )
        _add_passes(plan, passes, ids)
        plan.weights.extend(each.key for each in inventory.weights.values())
        callbacks.add_to(plan, model)
        if plan.HasField("best_keeping"):
            plan.best_keeping.others.extend(each.key for each in inventory.optimizer.values())

        connection = workspace.connection()
        data = JobData(connection, [each.feed.samples for each in passes], bool(fit.verbose))
        for message, each in zip((plan.training, plan.validation), passes):
            message.samples.columns.extend(data.columns_of(each.feed.samples))
        variables = [
            *inventory.everything().values(),
            *(v for each in passes for v in each.graph.variables),
        ]
        start = self.start_of(
            list(dict.fromkeys(variables)), _earlier_start(connection, model, name)
        )
        fingerprint, traits = self.identity(inventory, passes, plan, start)
        request = job_pb2.SubmitJobRequest(
            workspace_id=workspace.id,
            name=name,
            plan=plan,
            fingerprint=fingerprint,
            traits=traits,
            description=describe(front_end.format, structure, inventory),
        )
        response = _send(request, workspace, data, passes[0].graph.variables[0].key)
        submission = Submission(model, response.job, start, passes[0].feed)
        job = Job(connection, response.job, callbacks.client_actions, structure.code, submission)
        _announce(JobStatus.of(response.job), response.attached, fit.verbose)
        return job


def _earlier_start(connection: Connection, model: Any, name: str) -> Start:
    """A cell that is run again finds the model with the job's result, and means the same job."""
    earlier = Submission.with_result_in(model, name)
    with contextlib.suppress(NotFoundError):
        if earlier and earlier.is_of(JobCalls(connection).look_up(job_pb2.JobName(name=name))):
            return earlier.start_of_unchanged()
    return {}


def _schedule(fit: Fit) -> job_pb2.JobPlan:
    first, last = fit.epochs.start, fit.epochs.stop
    if not first < last <= _MAX_EPOCHS:
        raise InvalidArgumentError(
            f"A job cannot run from epoch {first} up to {last}",
            f"Give `epochs` above `initial_epoch`, and at most {_MAX_EPOCHS:,}.",
        )
    plan, every = job_pb2.JobPlan(initial_epoch=first, epochs=last), fit.validation_freq
    if fit.validation and isinstance(every, int):
        plan.validation_every = min(every, last + 1)
    elif fit.validation and not isinstance(every, int):
        plan.validation_epochs.extend(n for n in range(first + 1, last + 1) if n in every)
    return plan


def _check_structure(structure: Structure, model: Any, callbacks: JobCallbacks) -> None:
    if structure.obstacle:
        cause = f"A job cannot store the structure of {model.name}. {structure.obstacle}"
        if callbacks.client_actions.checkpoint:
            raise UnsupportedError(
                f"{cause}, so ModelCheckpoint could not write its file",
                "Use EarlyStopping(restore_best_weights=True) and job.load_into(model) instead.",
            )
        warn(f"{cause}. Fetch the result with job.load_into(model), in place of job.model().")


def _add_passes(plan: job_pb2.JobPlan, passes: list[TracedPass], ids: Mapping[Graph, int]) -> None:
    for message, each in zip((plan.training, plan.validation), passes):
        message.CopyFrom(each.message(ids))


def _send(
    request: job_pb2.SubmitJobRequest, workspace: Workspace, data: JobData, any_key: str
) -> job_pb2.SubmitJobResponse:
    uploads_left = _MAX_UPLOADS_AGAIN
    while True:
        try:
            with workspace.lock:
                # A read makes way for the copy, and sends the values and resets that were waiting.
                workspace.read([any_key])
                return JobCalls(data.connection).submit(request)
        except AlreadyExistsError as refusal:
            job = f"recurd.job({request.name!r})"
            raise InvalidArgumentError(
                refusal.cause,
                f"Choose another name, or first call {job}.delete(). To use that job, call {job}.",
            ) from None
        except NotFoundError as loss:
            # The daemon may delete a data set to make room, until a job holds it.
            if not is_missing_dataset(loss) or not uploads_left:
                raise
        uploads_left -= 1
        data.upload()


def _announce(status: JobStatus, attached: bool, verbose: int) -> None:
    if attached:
        say(f"attached to job {status.name!r}, which was submitted before and {status.progress()}")
    elif verbose:
        say(f"submitted job {status.name!r}; recurd.job({status.name!r}) finds it from any program")
