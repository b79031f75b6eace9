"""Turns a fit that is ready to run into a job."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from recurd._display.console import say
from recurd._jobs.data import JobData
from recurd._jobs.description import Structure, describe
from recurd._jobs.fingerprint import Start, digest, start_of, traits_of
from recurd._jobs.front_ends import front_ends
from recurd._jobs.job import ClientActions, Job
from recurd._jobs.passes import TracedPass
from recurd._jobs.status import JobStatus
from recurd._jobs.submission import Submission
from recurd._reporting import warn
from recurd._tracer.graph import place_for_job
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


class Callbacks(Protocol):
    @property
    def client_actions(self) -> ClientActions: ...

    def add_to(self, plan: job_pb2.JobPlan, model: Any) -> None: ...


class Naming(NamedTuple):
    name: str
    labels: job_pb2.JobLabels | None = None


def submit(
    naming: Naming,
    model: Any,
    format: str,
    fit: Fit,
    callbacks: Callbacks,
    more: Mapping[str, object],
) -> Job:
    """`more` has the traits of the job that neither its graphs nor its variables show."""
    name, front_end, plan = naming.name, front_ends[format], _schedule(fit)
    passes = [TracedPass(fit.model, fit.training)]
    if fit.validation and (plan.validation_every or plan.validation_epochs):
        passes.append(TracedPass(fit.model, fit.validation, "val_"))
    structure, inventory = front_end.structure(model), front_end.inventory(model)
    _check_structure(structure, model, callbacks)
    workspace, ids = place_for_job(
        [graph for each in passes for graph in each.graphs],
        [*inventory.everything().values(), *(x for each in passes for x in each.resets)],
    )
    messages = list(zip((plan.training, plan.validation), passes))
    for message, each in messages:
        message.CopyFrom(each.message(ids))
    plan.weights.extend(each.key for each in inventory.weights.values())
    callbacks.add_to(plan, model)
    if plan.HasField("best_keeping"):
        others = inventory.optimizer | inventory.seeds
        plan.best_keeping.others.extend(each.key for each in others.values())

    connection = workspace.connection()
    data = JobData(connection, [each.feed.samples for each in passes], bool(fit.verbose))
    for message, each in messages:
        message.samples.columns.extend(data.columns_of(each.feed.samples))
    start = start_of(inventory, passes, _earlier_start(connection, model, name))
    outputs = getattr(model, "output_names", None) or ()
    traits = traits_of(inventory, passes, plan, start, outputs) | dict(more)
    request = job_pb2.SubmitJobRequest(
        workspace_id=workspace.id,
        name=name,
        labels=naming.labels,
        plan=plan,
        fingerprint=digest(traits),
        traits=[job_pb2.JobTrait(name=key, digest=digest(each)) for key, each in traits.items()],
        description=describe(format, structure, inventory),
    )
    response = _send(request, workspace, data, passes[0].graph.variables[0].key)
    submission = Submission(model, front_end, response.job, start, passes[0].feed)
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


def _check_structure(structure: Structure, model: Any, callbacks: Callbacks) -> None:
    if structure.obstacle:
        cause = f"A job cannot store the structure of {model.name}. {structure.obstacle}"
        if callbacks.client_actions.save_best:
            raise UnsupportedError(
                f"{cause}, so ModelCheckpoint could not write its file",
                "Use EarlyStopping(restore_best_weights=True) and job.load_into(model) instead.",
            )
        warn(f"{cause}. Fetch the result with job.load_into(model), in place of job.model().")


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
            raise _name_taken(request.name, refusal.cause) from None
        except NotFoundError as loss:
            # The daemon may delete a data set to make room, until a job holds it.
            if not is_missing_dataset(loss) or not uploads_left:
                raise
        uploads_left -= 1
        data.upload()


def _name_taken(name: str, cause: str) -> InvalidArgumentError:
    job = f"recurd.job({name!r})"
    anew = f"Choose another name, or first call {job}.delete()."
    # The daemon names the traits that differ, and only such a job has none.
    if not cause.rstrip(".").endswith('"'):
        return InvalidArgumentError(cause, f"{anew} To use that job, call {job}.")
    return InvalidArgumentError(
        f"There is a job named {name!r} from recurd 0.1.0 or another client, "
        "which cannot be compared with this one",
        f"To go on with it, write job = {job} in place of submit, and job.load_into(model) "
        f"after job.wait(). Or train anew: {anew[0].lower()}{anew[1:]}",
    )


def _announce(status: JobStatus, attached: bool, verbose: int) -> None:
    if attached:
        say(f"attached to job {status.name!r}, which was submitted before and {status.progress()}")
    elif verbose:
        say(f"submitted job {status.name!r}; recurd.job({status.name!r}) finds it from any program")
