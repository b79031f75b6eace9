"""Jobs as runs in MLflow. An export adds only what a run lacks, so it can be repeated."""

from __future__ import annotations

import hashlib
import json
import math
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from recurd._arguments import optional_package
from recurd._jobs.labels import params_in
from recurd._jobs.status import JobStatus
from recurd._reporting import warn
from recurd._text import plain
from recurd.errors import InvalidArgumentError
from recurd.v1.job_pb2 import Job, WatchJobResponse

_JOB_TAG, _USERS_TAG = "recurd.job", "recurd.tag."
_WAITING = {"queued": "SCHEDULED", "paused": "SCHEDULED", "running": "RUNNING"}
_ENDED = {"finished": "FINISHED", "failed": "FAILED", "cancelled": "KILLED"}


def _as_key(name: str) -> str:
    """MLflow takes few characters, and nothing that is an odd path."""
    key = re.sub(r"[^\w./ -]", "_", name)
    is_odd = posixpath.normpath(key) != key or key.startswith((".", "/"))
    return re.sub(r"[./]", "_", key) if is_odd else key


def _keys(names: Iterable[str]) -> dict[str, str]:
    """A name that has to change gets some digits of its own, so that it stays unlike any other."""
    return {
        name: key if (key := _as_key(name)) == name else f"{key}_{_digest(name)[:6]}"
        for name in names
    }


def _digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)


def _scores(history: Sequence[WatchJobResponse]) -> Iterator[tuple[str, float, int, int]]:
    """Each as a key, a value, a time and an epoch. The time leaves out the job's waiting."""
    keys, time = _keys(history[0].score_names).values(), history[0].job.submitted_at
    for epoch in (epoch for response in history for epoch in response.epochs):
        time += epoch.device_seconds
        values = dict(zip(keys, epoch.scores))
        if not math.isnan(epoch.learning_rate):
            values.setdefault("learning_rate", epoch.learning_rate)
        yield from ((key, x, _milliseconds(time), epoch.epoch) for key, x in values.items())


class Exporter:
    """Writes to one experiment, which it makes if need be."""

    def __init__(self, experiment: str, tracking_uri: str | None) -> None:
        if not isinstance(experiment, str) or not experiment:
            raise InvalidArgumentError(
                f"An experiment's name cannot be {experiment!r}", "Give some text."
            )
        mlflow = optional_package("mlflow", "export_mlflow")
        self._client, self._entities = mlflow.MlflowClient(tracking_uri), mlflow.entities
        found = self._client.get_experiment_by_name(experiment)
        self._experiment = (
            found.experiment_id if found else self._client.create_experiment(experiment)
        )

    def export(self, history: Sequence[WatchJobResponse]) -> str:
        """Takes all the responses of WatchJob, and gives the run's id."""
        labelled, status = history[0].job, JobStatus.of(history[-1].job)
        run = self._run_of(labelled)
        self._log_params(run, labelled)
        self._log_scores(run, history)
        self._log_tags(run, labelled, status)
        if status.state in _ENDED:
            ended_at = _milliseconds(history[-1].job.changed_at)
            self._client.set_terminated(run.info.run_id, _ENDED[status.state], ended_at)
        else:
            self._client.update_run(run.info.run_id, _WAITING[status.state])
        return str(run.info.run_id)

    def _run_of(self, job: Job) -> Any:
        """A job that was deleted and submitted again under its name is another."""
        identity = _digest(job.owner, job.name, job.submitted_at)
        found = self._client.search_runs([self._experiment], f"tags.`{_JOB_TAG}` = '{identity}'")
        if found:
            return found[0]
        tags = {_JOB_TAG: identity, "mlflow.user": plain(job.owner)}
        started_at = _milliseconds(job.submitted_at)
        # Escapes can make a name longer than MLflow's stores allow.
        return self._client.create_run(self._experiment, started_at, tags, plain(job.name)[:250])

    def _log_params(self, run: Any, job: Job) -> None:
        given, logged = params_in(job.labels), run.data.params
        params = {key: str(given[name]) for name, key in _keys(given).items()}
        fresh = [self._entities.Param(key, x) for key, x in params.items() if key not in logged]
        self._client.log_batch(run.info.run_id, params=fresh, synchronous=True)
        if changed := [key for key, x in params.items() if logged.get(key, x) != x]:
            warn(
                f"Job {job.name!r} has new values for {', '.join(changed)}, but MLflow cannot "
                f"change a run's parameters. Delete the run {run.info.run_id}, and export again."
            )

    def _log_scores(self, run: Any, history: Sequence[WatchJobResponse]) -> None:
        logged = {
            (key, each.step)
            for key in run.data.metrics
            for each in self._client.get_metric_history(run.info.run_id, key)
        }
        fresh = [
            self._entities.Metric(key, value, time, epoch)
            for key, value, time, epoch in _scores(history)
            if (key, epoch) not in logged
        ]
        self._client.log_batch(run.info.run_id, metrics=fresh, synchronous=True)

    def _log_tags(self, run: Any, job: Job, status: JobStatus) -> None:
        facts = ("state", "reason", "device", "device_seconds")
        tags = {f"recurd.{name}": plain(getattr(status, name)) for name in facts}
        tags |= {_USERS_TAG + key: plain(name) for name, key in _keys(job.labels.tags).items()}
        entries = [self._entities.RunTag(*each) for each in tags.items()]
        self._client.log_batch(run.info.run_id, tags=entries, synchronous=True)
        for key in run.data.tags.keys() - tags.keys():
            if key.startswith(_USERS_TAG):
                self._client.delete_tag(run.info.run_id, key)
