"""The service's methods on a channel, and gRPC's failures as recurd's errors."""

from __future__ import annotations

import contextlib
import ipaddress
import math
import time
from collections.abc import Iterator
from typing import Any, Callable, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from recurd import errors
from recurd._remote.interrupts import interrupt_deferred
from recurd._remote.patience import WaitNotice, may_be_busy, pauses
from recurd.v1 import dataset_pb2, service_pb2, status_pb2, stream_pb2

MAX_MESSAGE_BYTES = 512 * 1024


class AlreadyExistsError(errors.InvalidArgumentError):
    """A variable of that name exists."""


class ConnectionLostError(errors.UnavailableError):
    """The call had no answer. Unless `never_sent`, the daemon may have acted on it."""

    never_sent = False


_IDLE_MILLISECONDS = 1000
# How often one call may lose a connection to a daemon that then answers again.
_MAX_RECONNECTIONS = 20
# A tunnel whose far end is dead also accepts connections and closes them.
_MAX_TURNED_AWAY_SECONDS = 900.0
_SERVICE = "/recurd.v1.RecurdService/"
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

_Response = TypeVar("_Response", bound=Message)
_Result = TypeVar("_Result")


def is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    if address.startswith("unix:") or host == "localhost":
        return True
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return False
    return ip.is_loopback or ip.is_unspecified


class Transport:
    """One channel to one daemon, which has `timeout` seconds to appear unless it `has_ended`."""

    def __init__(
        self, address: str, token: str | None, timeout: float, has_ended: Callable[[], bool] = bool
    ) -> None:
        options = [
            ("grpc.enable_http_proxy", int(not is_local(address))),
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
            ("SingleThreadedUnaryStream", 1),
        ]
        self.address = address
        self.channel = grpc.insecure_channel(address, options)
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.unreachable = False
        self.say_waiting = WaitNotice()
        self._timeout = timeout
        self._has_ended = has_ended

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
        self.diagnose = Method(self, "Diagnose", pb.DiagnoseResponse)
        self.get_status = Method(self, "GetStatus", pb.GetStatusResponse)
        self._train = self.channel.stream_stream(
            _SERVICE + "Train", _serialize, stream_pb2.TrainResponse.FromString
        )
        self._train_once = self.channel.unary_stream(
            _SERVICE + "Train", _serialize, stream_pb2.TrainResponse.FromString
        )
        self._upload = self.channel.stream_stream(
            _SERVICE + "UploadDataset", _serialize, dataset_pb2.UploadDatasetResponse.FromString
        )

    def train(self, requests: Iterator[stream_pb2.TrainRequest] | stream_pb2.TrainRequest) -> Any:
        """Opens the stream. The result is gRPC's iterator of responses, which can be cancelled.

        For a stream of one message gRPC needs no thread.
        """
        is_one = isinstance(requests, stream_pb2.TrainRequest)
        method: Any = self._train_once if is_one else self._train
        return method(requests, metadata=self.metadata)

    def upload(self, requests: Iterator[dataset_pb2.UploadDatasetRequest]) -> Any:
        return self._upload(requests, metadata=self.metadata)

    def next_response(self, call: Any) -> Any:
        """A stream's next response, or None after its last."""
        with interrupt_deferred(call.cancel):
            try:
                return next(call, None)
            except grpc.RpcError as failure:
                raise self.translate(failure) from None

    def persist(self, attempt: Callable[[], _Result], *, repeatable: bool = True) -> _Result:
        """Tries again for as long as the daemon is busy, and after a connection was closed.

        An attempt that is not `repeatable` is repeated only if it is known to have had no effect.
        """
        reconnections, waits = 0, pauses()
        while True:
            try:
                return attempt()
            except errors.ResourceExhaustedError as refusal:
                if not refusal.fits_later:
                    raise
                self.say_waiting(refusal.cause)
            except ConnectionLostError as loss:
                reconnections += 1
                is_safe = (repeatable or loss.never_sent) and reconnections <= _MAX_RECONNECTIONS
                if not is_safe or not may_be_busy(self.address):
                    raise
            time.sleep(next(waits))
            if self.unreachable:
                self.wait_for_daemon()

    def wait_for_daemon(self) -> service_pb2.GetStatusResponse:
        """The time that a daemon spends turning connections away does not count against it."""
        started = answered_at = time.monotonic()
        patience, waits = 1.0, pauses()
        while not self._has_ended():
            seconds = min(patience, max(answered_at + self._timeout - time.monotonic(), 0.1))
            try:
                status = self.get_status.once(service_pb2.GetStatusRequest(), seconds, True)
            except errors.ResourceExhaustedError as refusal:
                reason = refusal.cause
            except errors.UnavailableError:
                reason = ""
            else:
                self.unreachable = False
                return status
            if not reason and may_be_busy(self.address):
                reason = (
                    f"{self.address} takes no more connections for now, as when its daemon is full"
                )
            if reason and time.monotonic() - started < _MAX_TURNED_AWAY_SECONDS:
                self.say_waiting(reason)
                answered_at = time.monotonic()
                time.sleep(next(waits))
            elif time.monotonic() - answered_at >= self._timeout:
                seconds = max(self._timeout, math.floor(answered_at - started))
                raise errors.UnavailableError(
                    f"No daemon answered at {self.address} within {seconds:g} s",
                    "Check the address, or start one there with `recurd serve --listen`.",
                )
            patience *= 2
        raise errors.UnavailableError(
            "The private daemon has ended, and its models with it", "Build the model again."
        )

    def translate(self, failure: grpc.RpcError) -> errors.Error:
        # Its traceback makes a cycle through the callers' frames, which would keep a model alive.
        failure.__traceback__ = None
        kind, details = _ERRORS.get(failure.code(), errors.InternalError), failure.details() or ""
        if kind is errors.UnavailableError:
            self.unreachable = True
        trailers: Any = failure.trailing_metadata() or ()
        for key, value in trailers:
            if key == "recurd-error-bin":
                return _from_detail(kind, status_pb2.ErrorDetail.FromString(value))
        if kind is errors.UnavailableError:
            loss = ConnectionLostError(
                f"The connection to the daemon at {self.address} failed ({details})",
                "Check that it is running; its log says why it stopped.",
            )
            loss.never_sent = "failed to connect" in details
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


class Method(Generic[_Response]):
    """A unary method."""

    def __init__(self, transport: Transport, name: str, response: type[_Response]) -> None:
        self._transport = transport
        self._call: Any = transport.channel.unary_unary(_SERVICE + name, None, response.FromString)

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
        # A blocking call cannot be cancelled, so one that is meant to wait takes its chance.
        with contextlib.nullcontext() if wait_for_ready else interrupt_deferred():
            try:
                response: _Response = self._call(
                    packed,
                    timeout=timeout,
                    metadata=self._transport.metadata,
                    wait_for_ready=wait_for_ready,
                )
            except grpc.RpcError as failure:
                raise self._transport.translate(failure) from None
        return response


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


def _from_detail(kind: type[errors.Error], detail: status_pb2.ErrorDetail) -> errors.Error:
    error = kind(detail.statement, detail.hint)
    if isinstance(error, errors.ResourceExhaustedError):
        error.needed_bytes = detail.needed_bytes
        error.available_bytes = detail.available_bytes
        error.largest_batch = detail.largest_batch
        error.fits_later = detail.fits_later
    if isinstance(error, errors.NonFiniteError):
        error.step = detail.step
    return error
