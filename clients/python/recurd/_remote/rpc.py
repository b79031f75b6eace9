"""The service's methods on a channel, and gRPC's failures as recurd's errors."""

from __future__ import annotations

import contextlib
import ipaddress
import sys
import time
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from recurd import errors
from recurd._remote.interrupts import interrupt_deferred
from recurd.v1 import service_pb2, status_pb2, stream_pb2

MAX_MESSAGE_BYTES = 512 * 1024


class AlreadyExistsError(errors.InvalidArgumentError):
    """A variable of that name exists."""


_RETRY_SECONDS = 0.1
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


def say_waiting(reason: str) -> None:
    print(f"recurd: waiting for other work to end. {reason}.", file=sys.stderr, flush=True)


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
    """One channel to one daemon."""

    def __init__(self, address: str, token: str | None) -> None:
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
        ]
        self.address = address
        self.channel = grpc.insecure_channel(address, options)
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.unreachable = False

        pb = service_pb2
        self.create_workspace = Method(self, "CreateWorkspace", pb.CreateWorkspaceResponse)
        self.renew_lease = Method(self, "RenewLease", pb.RenewLeaseResponse)
        self.delete_workspace = Method(self, "DeleteWorkspace", pb.DeleteWorkspaceResponse)
        self.create_variables = Method(self, "CreateVariables", pb.CreateVariablesResponse)
        self.create_graph = Method(self, "CreateGraph", pb.CreateGraphResponse)
        self.delete_graph = Method(self, "DeleteGraph", pb.DeleteGraphResponse)
        self.predict = Method(self, "Predict", pb.PredictResponse)
        self.diagnose = Method(self, "Diagnose", pb.DiagnoseResponse)
        self.get_status = Method(self, "GetStatus", pb.GetStatusResponse)
        self._train = self.channel.stream_stream(
            _SERVICE + "Train", _serialize, stream_pb2.TrainResponse.FromString
        )

    def train(self, requests: Iterator[stream_pb2.TrainRequest]) -> Any:
        """Opens the stream. The result is gRPC's iterator of responses, which can be cancelled."""
        return self._train(requests, metadata=self.metadata)

    def translate(self, failure: grpc.RpcError) -> errors.Error:
        # Its traceback makes a cycle through the callers' frames, which would keep a model alive.
        failure.__traceback__ = None
        kind = _ERRORS.get(failure.code(), errors.InternalError)
        if kind is errors.UnavailableError:
            self.unreachable = True
        trailers: Any = failure.trailing_metadata() or ()
        for key, value in trailers:
            if key == "recurd-error-bin":
                return _from_detail(kind, status_pb2.ErrorDetail.FromString(value))
        if kind is errors.UnavailableError:
            return kind(
                f"The connection to the daemon at {self.address} failed ({failure.details()})",
                "Check that it is running; its log says why it stopped.",
            )
        return kind(
            f"A call to {self.address} failed with {failure.code().name}: {failure.details()}",
            "Check that this is a recurd daemon, and look in its log.",
        )


class Method(Generic[_Response]):
    """A unary method."""

    def __init__(self, transport: Transport, name: str, response: type[_Response]) -> None:
        self._transport = transport
        self._call = transport.channel.unary_unary(_SERVICE + name, _serialize, response.FromString)

    def __call__(
        self, request: Message, *, timeout: float | None = None, wait_for_ready: bool = False
    ) -> _Response:
        """If the memory that the call needs is held by other work, it waits for that to end."""
        told = False
        while True:
            try:
                return self._attempt(request, timeout, wait_for_ready)
            except errors.ResourceExhaustedError as refusal:
                if not refusal.fits_later:
                    raise
                if not told:
                    say_waiting(refusal.cause)
                told = True
            time.sleep(_RETRY_SECONDS)

    def _attempt(self, request: Message, timeout: float | None, wait_for_ready: bool) -> _Response:
        # A blocking call cannot be cancelled, so one that is meant to wait takes its chance.
        with contextlib.nullcontext() if wait_for_ready else interrupt_deferred():
            try:
                response: _Response = self._call(
                    request,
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
