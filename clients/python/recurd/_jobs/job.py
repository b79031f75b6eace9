"""A job, from any program: finding, watching and controlling it, and fetching its model."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, NoReturn

from recurd._arguments import local_path, number_in_range, optional_package, whole_number
from recurd._display import console
from recurd._display.console import say
from recurd._display.progress import verbosity
from recurd._files.configs import CustomObjects, check_custom_objects
from recurd._files.paths import FilePath
from recurd._jobs.comparing import MAX_PLOTTED_JOBS, plot_of, table_of
from recurd._jobs.events import Display, JobEvent, as_events
from recurd._jobs.export import export
from recurd._jobs.fetching import fetched
from recurd._jobs.labels import params_in
from recurd._jobs.notebook_views import job_view, jobs_view
from recurd._jobs.points import Point, as_points
from recurd._jobs.status import JobHistory, JobStatus
from recurd._jobs.submission import Submission
from recurd._jobs.to_mlflow import Exporter
from recurd._published.model import PublishedModel, checked_model_name
from recurd._reporting import briefly, warn
from recurd._text import plain
from recurd._transport.connection import Connection
from recurd._transport.discovery import connection_with_jobs, current_connection
from recurd._transport.jobs import JobCalls, StepResponses, error_class
from recurd.errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    MissingNameError,
    NonFiniteError,
    WaitTimeoutError,
    WrongArgumentError,
)
from recurd.v1 import job_pb2, metrics_pb2

_MAX_NAME_BYTES = 128
_MAX_SHOWN_EPOCHS = 5000


class ClientActions(NamedTuple):
    """What is left for `wait` to do, in the program that submitted the job."""

    # Takes the best model, its epoch counted from 0, and that epoch's logs.
    save_best: Callable[[Any, int, dict[str, Any]], None] | None = None
    forgives_divergence: bool = False


def checked_name(name: object, what: str = "A job's name") -> str:
    if isinstance(name, str) and "\0" not in name:
        with contextlib.suppress(UnicodeError):
            if 0 < len(name.encode()) <= _MAX_NAME_BYTES:
                return name
    raise InvalidArgumentError(
        f"{what} cannot be {name!r}", f"Give text of 1 to {_MAX_NAME_BYTES} bytes, without NUL."
    )


def _checked_step(step: int) -> int:
    return min(whole_number("first_step", step, 0), 2**63)


@briefly
def job(name: str, owner: str | None = None) -> Job:
    """Your job of that name; for an admin, anyone's."""
    user = "" if owner is None else checked_name(owner, "A job's owner")
    wanted, connection = (
        job_pb2.JobName(name=checked_name(name), owner=user),
        connection_with_jobs(),
    )
    return Job(connection, JobCalls(connection).look_up(wanted))


@briefly
def jobs(
    *, all_users: bool = False, unfinished_only: bool = False, tag: str | None = None
) -> JobList:
    """Your jobs, oldest first; for an admin with `all_users`, everyone's."""
    connection = connection_with_jobs()
    found = JobCalls(connection).listing(bool(all_users), bool(unfinished_only), tag is not None)
    return JobList(Job(connection, x) for x in found if tag is None or tag in x.labels.tags)


class JobList(list["Job"]):
    """A list of jobs that can be compared, and that a notebook shows as a table."""

    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return JobList(found) if isinstance(place, slice) else found

    @briefly
    def to_dataframe(self) -> Any:
        """A pandas table, with each job's state, parameters, and best and last scores as of now."""
        details = {
            (connection, each.owner, each.name): each
            for connection in {each._connection for each in self}
            for each in JobCalls(connection).listing(True, False, with_details=True)
        }
        keys = [(each._connection, each.owner, each.name) for each in self]
        return table_of([details[key] for key in keys if key in details])

    @briefly
    def plot(self, *scores: str) -> Any:
        """A matplotlib figure with a chart for each score named, and in it a curve for each job.

        By default the score is `val_loss`, or `loss` if no job has that.
        """
        optional_package("matplotlib", "plot")
        if len(self) > MAX_PLOTTED_JOBS:
            raise InvalidArgumentError(
                f"{len(self)} jobs are too many for one plot",
                f"Choose at most {MAX_PLOTTED_JOBS}, such as jobs[-5:] or recurd.jobs(tag=...).",
            )
        is_shared = len({each.owner for each in self}) > 1
        labels = (f"{x.owner}/{x.name}" if is_shared else x.name for x in self)
        return plot_of({label: x.history._series() for label, x in zip(labels, self)}, scores)

    @briefly
    def export_mlflow(
        self, experiment: str = "recurd", tracking_uri: str | None = None
    ) -> list[str]:
        """Makes a run of each job in MLflow, or brings its run up to date. Gives the runs' ids."""
        exporter = Exporter(experiment, tracking_uri)
        return [exporter.export(each._calls.replay(each._id)) for each in self]

    def _repr_html_(self) -> str:
        return jobs_view([JobStatus.of(each._last_seen) for each in self])


class Job:
    """Made by `model.submit` and `recurd.job`. Dropping it does nothing to the job.

    Each field of `JobStatus` is also an attribute, which asks the daemon whenever it is read.
    """

    def __init__(
        self,
        connection: Connection,
        found: job_pb2.Job,
        client_actions: ClientActions | None = None,
        code: CustomObjects | None = None,
        submission: Submission | None = None,
    ) -> None:
        self.name, self.owner = found.name, found.owner
        self._connection, self._calls = connection, JobCalls(connection)
        self._id = job_pb2.JobName(name=found.name, owner=found.owner)
        self._last_seen = found
        self._client_actions = client_actions or ClientActions()
        self._code = code or {}
        self._submission = submission

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._place() == other._place()

    def __hash__(self) -> int:
        return hash(self._place())

    def __reduce__(self) -> NoReturn:
        raise WrongArgumentError(
            "A job cannot be pickled or copied",
            f"Pass its name, and call recurd.job({self.name!r}).",
        )

    def __repr__(self) -> str:
        progress = JobStatus.of(self._last_seen).progress()
        return f"<recurd.Job {self.name!r} of {plain(self.owner)}, which {progress}>"

    def _repr_html_(self) -> str:
        first = max(self._last_seen.epoch - _MAX_SHOWN_EPOCHS, 0)
        try:
            events = list(as_events(self._calls.replay_without_waiting(self._id, first)))
        except Error as failure:
            caveat = f"This is how it was last seen. {failure}"
            return job_view(JobStatus.of(self._last_seen), [], caveat)
        self._last_seen = events[-1].job
        epochs = [epoch for each in events for epoch in each.epochs]
        return job_view(JobStatus.of(self._last_seen), epochs)

    def __getattr__(self, name: str) -> Any:
        if name not in JobStatus._fields:
            raise MissingNameError(f"A job has no attribute {name!r}", "dir(job) lists them.")
        return getattr(self.status(), name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *JobStatus._fields})

    @briefly
    def status(self) -> JobStatus:
        """All the facts, as they are at one moment."""
        self._last_seen = self._calls.look_up(self._id)
        return JobStatus.of(self._last_seen)

    @property
    def params(self) -> dict[str, Any]:
        """Those that `submit` was given."""
        return params_in(self._calls.labels(self._id))

    @property
    def tags(self) -> list[str]:
        return list(self._calls.labels(self._id).tags)

    @property
    def history(self) -> JobHistory:
        """The epochs so far. Both history["loss"] and history.history["loss"] work."""
        return self._gather(as_events(self._calls.replay(self._id)))

    @briefly
    def follow(self, timeout: float | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each epoch's number and logs, from the first, until the job ends. It ends as `wait`."""
        with contextlib.closing(self._events(timeout)) as stream:
            for event in stream:
                yield from ((epoch.number, epoch.logs) for epoch in event.epochs)
        self._raise_unless_finished()
        self._update_model()

    @briefly
    def metrics(self) -> metrics_pb2.RunMetrics:
        """Its rate, time left, gradient norm and where its time goes: see docs/metrics.md."""
        return self._calls.metrics(self._id)

    @briefly
    def step_history(self, first_step: int = 0) -> list[Point]:
        """The history by step so far, thinned as docs/metrics.md says. It suits a DataFrame."""
        return list(as_points(self._calls.replay_steps(self._id, _checked_step(first_step))))

    def follow_steps(self, first_step: int = 0, timeout: float | None = None) -> Iterator[Point]:
        """The points of `step_history` as they come, until the job ends. It ends as `wait`."""

        def noted(stream: StepResponses) -> StepResponses:
            for response in stream:
                self._last_seen = response.run.job
                yield response

        with self._time_limit(timeout) as seconds:
            first = _checked_step(first_step)
            yield from as_points(noted(self._calls.follow_steps(self._id, first, seconds)))
        self._raise_unless_finished()
        self._update_model()

    @briefly
    def wait(self, timeout: float | None = None, verbose: int | str = "auto") -> JobHistory:
        """Shows the job's epochs until it ends, whatever happens to the connection or the daemon.

        Ctrl-C and `timeout` end only the waiting. A job that failed or was cancelled is an error.
        Otherwise the model that was submitted gets the result, unless it has been changed since.
        """
        try:
            with (
                Display(verbosity(verbose)) as display,
                contextlib.closing(self._events(timeout)) as stream,
            ):
                history = self._gather(stream, display)
        except KeyboardInterrupt:
            say(f"no longer watching job {self.name!r}, which goes on; its cancel() would end it")
            raise
        if self._client_actions.save_best:
            self._save_best(self._client_actions.save_best)
        self._raise_unless_finished()
        self._update_model(history)
        return history

    @briefly
    def pause(self, reason: str = "") -> None:
        """Saves it and frees its memory, until `resume`."""
        self._control(job_pb2.JOB_ACTION_PAUSE, reason)

    @briefly
    def hold(self, reason: str = "") -> None:
        """For an admin: pauses it so that only an admin can resume it."""
        self._control(job_pb2.JOB_ACTION_HOLD, reason)

    @briefly
    def resume(self) -> None:
        """Queues it again, after a pause or a failure."""
        self._control(job_pb2.JOB_ACTION_RESUME)

    @briefly
    def cancel(self, reason: str = "") -> None:
        """Ends it for good. Its history and model stay."""
        self._control(job_pb2.JOB_ACTION_CANCEL, reason)

    @briefly
    def delete(self) -> None:
        """Ends it and removes all of it, which frees its name."""
        self._control(job_pb2.JOB_ACTION_DELETE)

    @briefly
    def model(
        self, best: bool = False, custom_objects: CustomObjects | None = None, compile: bool = True
    ) -> Any:
        """A new compiled model with the job's weights, optimizer and recurrent state as of now.

        With `best`, the weights and optimizer are those that ModelCheckpoint kept. Without
        `compile`, it has no loss or optimizer, and needs none of their code.
        """
        check_custom_objects(custom_objects)
        with fetched(self._connection, self._id, best) as copy:
            model = copy.description.new_model({**self._code, **(custom_objects or {})}, compile)
            copy.load_into(model)
        return model

    @briefly
    def load_into(self, model: Any, best: bool = False) -> None:
        """As `model`, but into one that you have built, such as the one that was submitted."""
        with fetched(self._connection, self._id, best) as copy:
            copy.load_into(model)

    @briefly
    def publish(
        self,
        name: str,
        best: bool = False,
        custom_objects: CustomObjects | None = None,
        **options: Any,
    ) -> PublishedModel:
        """Publishes what `model` gives now, as your own. `options` are those of its `publish`."""
        checked_model_name(name)
        if (address := current_connection().address) != self._connection.address:
            raise FailedPreconditionError(
                f"Job {self.name!r} is at {self._connection.address}, not at {address}",
                "Connect to the job's daemon again, or publish its model() to have it on this one.",
            )
        published: PublishedModel = self.model(best, custom_objects, False).publish(name, **options)
        return published

    @briefly
    def export_tensorboard(self, log_dir: FilePath) -> None:
        """Writes the history so far, as the TensorBoard callback would. It can be repeated."""
        directory, events = (
            local_path(log_dir, "log_dir"),
            list(as_events(self._calls.replay(self._id))),
        )
        epochs = [epoch for each in events for epoch in each.epochs]
        export(directory, events[-1].job.submitted_at, epochs)

    @briefly
    def export_mlflow(self, experiment: str = "recurd", tracking_uri: str | None = None) -> str:
        """Makes a run of it in MLflow, or brings its run up to date. Gives the run's id."""
        return Exporter(experiment, tracking_uri).export(self._calls.replay(self._id))

    def _place(self) -> tuple[str, str, str]:
        return self._connection.address, self.owner, self.name

    def _control(self, action: job_pb2.JobAction, reason: str = "") -> None:
        self._last_seen = self._calls.control(self._id, action, plain(reason)) or self._last_seen

    def _events(self, timeout: float | None) -> Generator[JobEvent, None, None]:
        with self._time_limit(timeout) as seconds:
            for event in as_events(self._calls.follow(self._id, seconds)):
                self._last_seen = event.job
                yield event

    @contextlib.contextmanager
    def _time_limit(self, timeout: float | None) -> Iterator[float]:
        seconds = math.inf if timeout is None else number_in_range("timeout", timeout, math.inf)
        try:
            yield seconds
        except TimeoutError:
            progress = JobStatus.of(self._last_seen).progress()
            raise WaitTimeoutError(
                f"Job {self.name!r} did not end within {seconds:g} s, and {progress}",
                "Wait again, or cancel it.",
            ) from None

    def _gather(self, stream: Iterator[JobEvent], display: Display | None = None) -> JobHistory:
        history = JobHistory()
        for event in stream:
            history.params = {"epochs": event.job.epochs, "steps": event.job.epoch_steps}
            for epoch in event.epochs:
                history.on_epoch_end(epoch.number, epoch.logs)
            if display:
                display.show(event)
        return history

    def _raise_unless_finished(self) -> None:
        last, title = self._last_seen, f"Job {self.name!r}"
        if last.state == job_pb2.JOB_STATE_CANCELLED:
            why = f". {plain(last.reason).rstrip('.')}" if last.reason else ""
            raise AbortedError(
                f"{title} was cancelled{why}", "Its history and model() are still there."
            )
        if last.state != job_pb2.JOB_STATE_FAILED:
            return
        error = error_class(last.failure_code)(
            f"{title} failed: {plain(last.reason)}",
            "Its model() has the last good weights, and its resume() tries again.",
        )
        if isinstance(error, NonFiniteError):
            error.step, error.remedy = last.step + 1, "Its model() has the last good weights."
            if self._client_actions.forgives_divergence:
                console.write(f"{error.cause.rstrip('.')}. Terminating training.")
                return
        raise error

    def _update_model(self, history: JobHistory | None = None) -> None:
        """Leaves the model that was submitted as `fit` would have."""
        submission = self._submission
        model = submission.model if submission else None
        if not submission or not model or not submission.is_of(self._last_seen):
            return
        if obstacle := submission.obstacle(model):
            say(
                f"{model.name} has been {obstacle} since it became job {self.name!r}, "
                "so it is left as it is; the job's model() has the result"
            )
            return
        self.load_into(model)
        submission.note_result(model, self._last_seen.step)
        # Keras's own __setattr__ would put a plain copy of the dictionary in its place.
        vars(model)["history"] = self.history if history is None else history

    def _save_best(self, save: Callable[..., None]) -> None:
        best = self._last_seen.best_epoch
        if not best:
            warn(f"No epoch of job {self.name!r} was the best, so no file is written.")
            return
        stream = as_events(self._calls.replay(self._id))
        logs = [each.logs for event in stream for each in event.epochs if each.number == best - 1]
        save(self.model(best=True), best - 1, logs[0])
