"""The service's methods for jobs."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any

from recurd import errors
from recurd._display.console import say
from recurd._transport.connection import Connection
from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.retry import NOTEBOOK_TIMEOUT_SECONDS, backoff_delays
from recurd._transport.rpc import (
    _ERRORS,
    _SERVICE,
    ConnectionLostError,
    Method,
    Transport,
    is_transient,
)
from recurd.v1 import job_pb2, metrics_pb2

_AFTER_EVERY_EPOCH = 2**32 - 1
# However short the time to wait, the daemon is given this long to say that a job has ended.
_FIRST_ANSWER_SECONDS = 10.0

Responses = Iterator[job_pb2.WatchJobResponse]
StepResponses = Iterator[metrics_pb2.WatchMetricsResponse]
_Watch = job_pb2.WatchJobRequest | metrics_pb2.WatchMetricsRequest


def error_class(code: int) -> type[errors.Error]:
    """For a gRPC code's number."""
    found = (kind for status, kind in _ERRORS.items() if status.value[0] == code)
    return next(found, errors.InternalError)


class JobCalls:
    """All of them can be made twice without harm, so they ride out a lost connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(self, request: job_pb2.SubmitJobRequest) -> job_pb2.SubmitJobResponse:
        return Method(self._service(), "SubmitJob", job_pb2.SubmitJobResponse)(request)

    def listing(
        self, all_users: bool, unfinished_only: bool, with_details: bool = False
    ) -> Iterator[job_pb2.Job]:
        request = job_pb2.ListJobsRequest(
            all_users=all_users, unfinished_only=unfinished_only, with_details=with_details
        )
        while True:
            response = Method(self._service(), "ListJobs", job_pb2.ListJobsResponse)(request)
            yield from response.jobs
            if not response.next_page:
                return
            request.page = response.next_page

    def control(
        self, name: job_pb2.JobName, action: job_pb2.JobAction, reason: str = ""
    ) -> job_pb2.Job | None:
        """None if it was deleted by a call whose response was lost."""
        transport, may_have_acted = self._service(), False
        method = Method(transport, "ControlJob", job_pb2.ControlJobResponse)

        def attempt() -> job_pb2.Job | None:
            nonlocal may_have_acted
            try:
                return method.once(
                    job_pb2.ControlJobRequest(job=name, action=action, reason=reason), None
                ).job
            except ConnectionLostError:
                may_have_acted = True
                raise
            except errors.NotFoundError:
                if may_have_acted and action == job_pb2.JOB_ACTION_DELETE:
                    return None
                raise

        return transport.persist(attempt)

    def fetch_model(self, name: job_pb2.JobName) -> job_pb2.FetchJobModelResponse:
        method = Method(self._service(), "FetchJobModel", job_pb2.FetchJobModelResponse)
        return method(job_pb2.FetchJobModelRequest(job=name))

    def look_up(self, name: job_pb2.JobName) -> job_pb2.Job:
        return self.replay(name, _AFTER_EVERY_EPOCH)[-1].job

    def labels(self, name: job_pb2.JobName) -> job_pb2.JobLabels:
        return self.replay(name, _AFTER_EVERY_EPOCH)[0].job.labels

    def replay(self, name: job_pb2.JobName, first_epoch: int = 0) -> list[job_pb2.WatchJobResponse]:
        """The history so far."""
        request = job_pb2.WatchJobRequest(job=name, first_epoch=first_epoch)
        transport = self._service()
        return transport.persist(lambda: list(_watch(transport, request, math.inf)))

    def replay_without_waiting(self, name: job_pb2.JobName, first_epoch: int) -> Responses:
        """As `replay`, but it fails rather than wait for a daemon that is away or busy."""
        request = job_pb2.WatchJobRequest(job=name, first_epoch=first_epoch)
        return _watch(self._connection._service(waits=False), request, NOTEBOOK_TIMEOUT_SECONDS)

    def metrics(self, name: job_pb2.JobName) -> metrics_pb2.RunMetrics:
        return self._service().get_metrics(metrics_pb2.GetMetricsRequest(job=name)).runs[0]

    def replay_steps(self, name: job_pb2.JobName, first_step: int) -> StepResponses:
        request = metrics_pb2.WatchMetricsRequest(job=name, first_step=first_step)
        transport = self._service()
        return iter(transport.persist(lambda: list(_watch(transport, request, math.inf))))

    def follow_steps(self, name: job_pb2.JobName, first_step: int, seconds: float) -> StepResponses:
        return self._follow(
            metrics_pb2.WatchMetricsRequest(job=name, first_step=first_step), seconds
        )

    def follow(self, name: job_pb2.JobName, seconds: float) -> Responses:
        return self._follow(job_pb2.WatchJobRequest(job=name), seconds)

    def _follow(self, request: _Watch, seconds: float) -> Iterator[Any]:
        """Each record once, until the job has ended or a TimeoutError, however many calls it takes.

        Only `seconds` limits how long the daemon may be away: the job is waiting for it too.
        """
        transport, deadline = self._connection._service(waits=False), time.monotonic() + seconds
        request.follow = seconds >= _FIRST_ANSWER_SECONDS
        waits, is_away, born_at = backoff_delays(), False, None
        while True:
            left = deadline - time.monotonic() if request.follow else _FIRST_ANSWER_SECONDS
            try:
                for response in _watch(transport, request, left):
                    job = _move_past(request, response)
                    born_at = born_at or job.submitted_at
                    _check_same_job(job, born_at)
                    waits, is_away = backoff_delays(), False
                    yield response
                if request.follow or job.state >= job_pb2.JOB_STATE_FINISHED:
                    return
                request.follow = True
            except errors.Error as failure:
                if not is_transient(failure) or not self._connection._usable:
                    raise
                if not is_away and time.monotonic() < deadline:
                    say(f"{failure.cause.rstrip('.')}. Waiting to go on watching the job.")
                is_away = True
                time.sleep(max(min(next(waits), deadline - time.monotonic()), 0))
            if time.monotonic() >= deadline:
                raise TimeoutError

    def _service(self) -> Transport:
        return self._connection._service()


def _move_past(
    request: Any, response: job_pb2.WatchJobResponse | metrics_pb2.WatchMetricsResponse
) -> job_pb2.Job:
    """Makes the request one for what follows the response, and gives that one's job."""
    if isinstance(response, job_pb2.WatchJobResponse):
        if response.epochs:
            request.first_epoch = response.epochs[-1].epoch + 1
        return response.job
    if response.points:
        request.first_step = response.points[-1].step + 1
    return response.run.job


def _check_same_job(job: job_pb2.Job, submitted_at: float) -> None:
    if job.submitted_at != submitted_at:
        raise errors.NotFoundError(
            f"Job {job.name!r} was deleted, and another has its name", "Wait again, for that one."
        )


def _watch(transport: Transport, request: _Watch, seconds: float) -> Iterator[Any]:
    by_epoch = isinstance(request, job_pb2.WatchJobRequest)
    method: Any = transport.channel.unary_stream(
        _SERVICE + ("WatchJob" if by_epoch else "WatchMetrics"),
        type(request).SerializeToString,
        (job_pb2.WatchJobResponse if by_epoch else metrics_pb2.WatchMetricsResponse).FromString,
    )
    # gRPC's own clock overflows at some centuries.
    call, timeout = None, seconds if seconds < 1e9 else None
    try:
        with interrupt_deferred():
            call = method(request, timeout=timeout, metadata=transport.metadata)
        while (response := transport.next_response(call)) is not None:
            yield response
    finally:
        with interrupt_deferred():
            if call:
                call.cancel()
            call = None
