"""The service's methods on a channel, and gRPC's failures as recurd's errors."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from recurd import errors
from recurd._display.console import say
from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.kept_streams import KeptStreams
from recurd._transport.probes import Finding, probe
from recurd._transport.retry import WaitNotice, backoff_delays, duration_text
from recurd._transport.routes import Route
from recurd._transport.tokens import Metadata
from recurd._version import __version__
from recurd.v1 import dataset_pb2, metrics_pb2, service_pb2, status_pb2, stream_pb2

MAX_MESSAGE_BYTES = 512 * 1024
TIMEOUT_SECONDS = 1800.0


class AlreadyExistsError(errors.InvalidArgumentError):
    """That name, or that number of a command, is taken."""


class ConnectionLostError(errors.UnavailableError):
    """The call had no answer. Unless `never_sent`, the daemon may have acted on it."""

    never_sent = False


class ShuttingDownError(ConnectionLostError):
    """The daemon is stopping, and parks every workspace."""


class StreamEndedError(ConnectionLostError):
    """The workspace was parked or taken over. Nothing was lost, and a new stream can go on."""


def is_transient(failure: errors.Error) -> bool:
    """Whether `Transport.persist` tries again after it."""
    is_refusal = isinstance(failure, errors.ResourceExhaustedError) and failure.fits_later
    return is_refusal or isinstance(failure, ConnectionLostError)


_IDLE_MILLISECONDS = 1000
# How often one call may lose a connection to a daemon that then answers again, and get nowhere.
_MAX_RECONNECTIONS = 20
# A tunnel whose far end is dead also accepts connections and closes them.
_MAX_TURNED_AWAY_SECONDS = 900.0
_LONGEST_ATTEMPT_SECONDS = 4.0
_SERVICE = "/recurd.v1.RecurdService/"
_DAMAGED_DATASET = re.compile("The data set [0-9a-f]{64} is damaged")
_Code = grpc.StatusCode
_ERRORS: dict[grpc.StatusCode, type[errors.Error]] = {
    _Code.INVALID_ARGUMENT: errors.InvalidArgumentError,
    _Code.ALREADY_EXISTS: AlreadyExistsError,
    _Code.NOT_FOUND: errors.NotFoundError,
    _Code.RESOURCE_EXHAUSTED: errors.ResourceExhaustedError,
    _Code.FAILED_PRECONDITION: errors.FailedPreconditionError,
    _Code.ABORTED: errors.AbortedError,
    _Code.CANCELLED: errors.AbortedError,
    _Code.OUT_OF_RANGE: errors.NonFiniteError,
    _Code.UNIMPLEMENTED: errors.UnsupportedError,
    _Code.UNAVAILABLE: errors.UnavailableError,
    _Code.DEADLINE_EXCEEDED: errors.UnavailableError,
    _Code.UNAUTHENTICATED: errors.AccessError,
    _Code.PERMISSION_DENIED: errors.AccessError,
}
# What gRPC itself may say of a connection that breaks, or of a call that the daemon drops.
_BREAKS = (_Code.UNKNOWN, _Code.INTERNAL, _Code.CANCELLED, _Code.ABORTED)

_Response = TypeVar("_Response", bound=Message)
_Result = TypeVar("_Result")


class Transport:
    """One channel to one daemon.

    Unless it `has_ended`, that has `timeout` seconds to appear, and `patience` to come back.
    """

    def __init__(
        self,
        route: Route,
        metadata: Metadata,
        timeout: float,
        patience: float,
        has_ended: Callable[[], bool] = bool,
    ) -> None:
        options = [
            *route.proxy_options(),
            ("grpc.use_local_subchannel_pool", 1),
            # gRPC's own back-off grows to two minutes, long after a daemon is back.
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # Without pings, a fit would wait for ever on a machine that has lost power.
            ("grpc.keepalive_time_ms", 30_000),
            ("grpc.keepalive_timeout_ms", 20_000),
            ("grpc.http2.max_pings_without_data", 0),
            # The daemon has room for only so many connections. The next call makes a new one.
            ("grpc.client_idle_timeout_ms", _IDLE_MILLISECONDS),
            ("grpc.primary_user_agent", f"recurd-python/{__version__}"),
            ("SingleThreadedUnaryStream", 1),
        ]
        self.route = route
        self.address = route.address
        self.channel = (
            grpc.secure_channel(route.target, route.tls.credentials, options)
            if route.tls
            else grpc.insecure_channel(route.target, options)
        )
        self.metadata = metadata
        self.unreachable = self.is_closed = self.was_denied = False
        self.say_waiting = WaitNotice()
        self.kept = KeptStreams()
        self._timeout, self._patience = timeout, patience
        self._was_reached = self._has_said_lost = False
        self._has_ended = has_ended
        self._daemon_version = ""

        pb = service_pb2
        self.create_workspace = Method(self, "CreateWorkspace", pb.CreateWorkspaceResponse)
        self.renew_lease = Method(self, "RenewLease", pb.RenewLeaseResponse)
        self.delete_workspace = Method(self, "DeleteWorkspace", pb.DeleteWorkspaceResponse)
        self.create_variables = Method(self, "CreateVariables", pb.CreateVariablesResponse)
        self.create_graph = Method(self, "CreateGraph", pb.CreateGraphResponse)
        self.delete_graph = Method(self, "DeleteGraph", pb.DeleteGraphResponse)
        self.predict = Method(self, "Predict", pb.PredictResponse)
        self.estimate_memory = Method(self, "EstimateMemory", pb.EstimateMemoryResponse)
        self.delete_dataset = Method(self, "DeleteDataset", dataset_pb2.DeleteDatasetResponse)
        self.renew_datasets = Method(self, "RenewDatasets", dataset_pb2.RenewDatasetsResponse)
        self.diagnose = Method(self, "Diagnose", pb.DiagnoseResponse)
        self.get_status = Method(self, "GetStatus", pb.GetStatusResponse)
        self.get_metrics = Method(self, "GetMetrics", metrics_pb2.GetMetricsResponse)
        self._train: Any = self.channel.stream_stream(
            _SERVICE + "Train", None, stream_pb2.TrainResponse.FromString
        )
        self._train_once: Any = self.channel.unary_stream(
            _SERVICE + "Train", None, stream_pb2.TrainResponse.FromString
        )
        self._open_link = self.channel.unary_stream(
            _SERVICE + "OpenLink", _serialize, pb.OpenLinkResponse.FromString
        )
        self._upload = self.channel.stream_stream(
            _SERVICE + "UploadDataset", _serialize, dataset_pb2.UploadDatasetResponse.FromString
        )

    def train(self, requests: Iterator[bytes] | bytes) -> Any:
        """Opens a stream of packed requests. The result is gRPC's iterator, which can be cancelled.

        For a stream of one message gRPC needs no thread.
        """
        self.kept.end()
        is_one = isinstance(requests, bytes)
        method = self._train_once if is_one else self._train
        return method(requests, metadata=self.metadata)

    def open_link(self, request: service_pb2.OpenLinkRequest) -> Any:
        return self._open_link(request, metadata=self.metadata)

    def upload(self, requests: Iterator[dataset_pb2.UploadDatasetRequest]) -> Any:
        self.kept.end()
        return self._upload(requests, metadata=self.metadata)

    def next_response(self, call: Any) -> Any:
        """A stream's next response, or None after its last."""
        with interrupt_deferred(call.cancel):
            try:
                return next(call, None)
            except grpc.RpcError as failure:
                raise self.translate(failure) from None

    def close(self) -> None:
        self.is_closed = True
        self.kept.end()
        self.channel.close()

    def persist(
        self,
        attempt: Callable[[], _Result],
        *,
        repeatable: bool = True,
        progress: Callable[[], object] = bool,
        is_abandoned: Callable[[], bool] = bool,
    ) -> _Result:
        """Tries again for as long as the daemon is busy, and when it is back after being lost.

        An attempt that is not `repeatable` is repeated only if it is known to have had no effect.
        Failures count against the limit only while `progress` stays the same.
        """
        retries: _Retries | None = None
        while True:
            try:
                return attempt()
            except errors.Error as failure:
                if not is_transient(failure) or is_abandoned():
                    raise
                if not retries or retries.progress != progress():
                    retries = _Retries(progress(), self._patience)
                if not isinstance(failure, ConnectionLostError):
                    self.say_waiting(failure.cause)
                elif not (repeatable or failure.never_sent) or not retries.allow(failure):
                    raise
            time.sleep(next(retries.pauses))
            if self.unreachable:
                self.wait_for_daemon(is_abandoned)

    def wait_for_daemon(
        self, is_abandoned: Callable[[], bool] = bool
    ) -> service_pb2.GetStatusResponse:
        """The time that a daemon spends turning connections away does not count against it."""
        limit = self._patience if self._was_reached else self._timeout
        started = answered_at = time.monotonic()
        # A first connection is not waited for, so that what is wrong with it shows at once.
        seconds, waits, is_patient = 1.0, backoff_delays(), self._was_reached
        while True:
            self._check_worth_waiting(is_abandoned)
            seconds = min(seconds, max(answered_at + limit - time.monotonic(), 0.1))
            try:
                status = self.get_status.once(service_pb2.GetStatusRequest(), seconds, is_patient)
            except errors.ResourceExhaustedError as refusal:
                finding, reason = Finding(may_be_busy=True), refusal.cause
            except errors.UnavailableError as failure:
                finding = probe(self.route, failure.cause)
                reason = (
                    f"{self.route} takes no more connections for now, as when its daemon is full"
                )
            else:
                self.unreachable, self._has_said_lost, self._was_reached = False, False, True
                self._daemon_version = status.version
                return status
            # Later it may be the sign-in page of a network that a laptop has woken up on.
            if finding.obstacle and not self._was_reached:
                raise finding.obstacle
            now = time.monotonic()
            if finding.may_be_busy and now - started < max(limit, _MAX_TURNED_AWAY_SECONDS):
                answered_at = now
                if is_patient:
                    self.say_waiting(reason)
            elif finding.may_be_busy or now - answered_at >= limit:
                raise self._no_answer(finding, max(limit, math.floor(answered_at - started)))
            elif self._was_reached:
                self._say_lost(finding)
            time.sleep(next(waits) if finding.may_be_busy else 0.01)
            # One that is there may only be slow.
            seconds = min(2 * seconds, _LONGEST_ATTEMPT_SECONDS) if finding.may_be_busy else 1.0
            is_patient = True

    def _check_worth_waiting(self, is_abandoned: Callable[[], bool]) -> None:
        if self._has_ended():
            raise errors.UnavailableError(
                "The private daemon has ended, and its models with it", "Build the model again."
            )
        if self.is_closed or is_abandoned():
            raise errors.UnavailableError(
                f"The wait for the daemon at {self.address} was given up", "Start the work again."
            )

    def _say_lost(self, finding: Finding) -> None:
        if not self._has_said_lost and not self._has_ended():
            self._has_said_lost = True
            why = finding.obstacle.cause if finding.obstacle else finding.absence
            say(
                f"the daemon at {self.route} cannot be reached ({why}). Waiting up to "
                f"{duration_text(self._patience)} for it to come back; Ctrl-C stops waiting."
            )

    def _no_answer(self, finding: Finding, seconds: float) -> errors.Error:
        if finding.obstacle:
            return finding.obstacle
        remedy = "Check the address, or start one there with `recurd serve --listen`."
        if self._was_reached:
            remedy = "Check that it is running, and the network. The next call waits for it again."
        if self.route.proxy:
            remedy += f" To go there directly, add {self.route.host} to no_proxy."
        why = f" ({finding.absence})" if finding.absence else ""
        return errors.UnavailableError(
            f"No daemon answered at {self.route} within {duration_text(seconds)}{why}", remedy
        )

    def translate(self, failure: grpc.RpcError) -> errors.Error:
        # Its traceback makes a cycle through the callers' frames, which would keep a model alive.
        failure.__traceback__ = None
        kind, details = _ERRORS.get(failure.code(), errors.InternalError), failure.details() or ""
        self.unreachable |= kind is errors.UnavailableError
        self.was_denied |= failure.code() is _Code.UNAUTHENTICATED
        trailers: Any = failure.trailing_metadata() or ()
        for key, value in trailers:
            if key == "recurd-error-bin":
                detail = status_pb2.ErrorDetail.FromString(value)
                if issubclass(kind, errors.InvalidArgumentError):
                    detail.hint += _difference_from(self._daemon_version)
                return _from_detail(kind, detail)
        is_break = failure.code() in _BREAKS and self._was_reached and "Locally" not in details
        if kind is errors.UnavailableError or is_break:
            loss = ConnectionLostError(
                f"The connection to the daemon at {self.route} failed ({details})",
                "Check that it is running; its log says why it stopped.",
            )
            loss.never_sent, self.unreachable = "failed to connect" in details, True
            return loss
        if kind is errors.ResourceExhaustedError:
            # We send nothing too large, so this is gRPC refusing for a daemon that is full.
            refusal = errors.ResourceExhaustedError(
                f"The daemon has no room for a call ({details})"
            )
            refusal.fits_later = True
            return refusal
        return kind(
            f"A call to {self.address} failed with {failure.code().name}: {details}",
            "Check that this is a recurd daemon, and look in its log.",
        )


class _Retries:
    """The attempts at one call since it last got anywhere."""

    def __init__(self, progress: object, patience: float) -> None:
        self.progress = progress
        self.pauses = backoff_delays()
        self._deadline = time.monotonic() + patience
        self._losses = 0

    def allow(self, loss: ConnectionLostError) -> bool:
        if isinstance(loss, ShuttingDownError):
            return time.monotonic() < self._deadline
        self._losses += 1
        return self._losses <= _MAX_RECONNECTIONS


class Method(Generic[_Response]):
    """A unary method."""

    def __init__(self, transport: Transport, name: str, response: type[_Response]) -> None:
        self._transport = transport
        # On the wire the two kinds are alike, and only this can be cancelled without a thread.
        self._call: Any = transport.channel.unary_stream(_SERVICE + name, None, response.FromString)

    def __call__(
        self, request: Message, *, timeout: float | None = None, repeatable: bool = True
    ) -> _Response:
        """If what the call needs is held by other work, it waits for that to end."""
        return self._transport.persist(lambda: self.once(request, timeout), repeatable=repeatable)

    def once(
        self, request: Message, timeout: float | None, wait_for_ready: bool = False
    ) -> _Response:
        packed = _serialize(request)
        if len(packed) > MAX_MESSAGE_BYTES:
            raise errors.ResourceExhaustedError(
                f"A {request.DESCRIPTOR.name} of {len(packed):,} bytes is beyond the limit of "
                f"{MAX_MESSAGE_BYTES:,}",
                "Use a model with fewer operations.",
            )
        self._transport.kept.end()
        calls: list[Any] = []
        with interrupt_deferred(lambda: [each.cancel() for each in calls]) as interrupts:
            metadata = self._transport.metadata
            calls.append(
                self._call(packed, timeout, metadata=metadata, wait_for_ready=wait_for_ready)
            )
            try:
                if interrupts:
                    calls[0].cancel()
                responses: list[_Response] = list(calls[0])
            except grpc.RpcError as failure:
                raise self._transport.translate(failure) from None
            finally:
                # Its destructor runs here, where it cannot swallow an interrupt.
                calls.clear()
        if len(responses) != 1:
            raise errors.InternalError(
                f"{self._transport.address} answered a call with {len(responses)} responses",
                "Check that this is a recurd daemon.",
            )
        return responses[0]


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


def _difference_from(daemon_version: str) -> str:
    """What another release lacks, such as an operation, looks to it like a mistake."""
    if daemon_version in ("", __version__):
        return ""
    return (
        f" The daemon is recurd {daemon_version} and this client {__version__}, which may be why."
    )


def _from_detail(kind: type[errors.Error], detail: status_pb2.ErrorDetail) -> errors.Error:
    if kind is errors.UnavailableError:
        kind = ShuttingDownError
    if kind is errors.AbortedError and detail.fits_later:
        kind = StreamEndedError
    if kind is errors.InternalError and _DAMAGED_DATASET.search(detail.statement):
        kind = errors.NotFoundError  # It is uploaded again, like one that is missing.
    error = kind(detail.statement, detail.hint)
    if isinstance(error, errors.ResourceExhaustedError):
        error.needed_bytes = detail.needed_bytes
        error.available_bytes = detail.available_bytes
        error.largest_batch = detail.largest_batch
        error.fits_later = detail.fits_later
    if isinstance(error, errors.NonFiniteError):
        error.step = detail.step
    return error
