"""Clients that break the protocol's rules. Each runs as a trial.Program.

Each yields once its pressure is on, keeps it up until it is resumed, and yields the status codes
that its calls ended with.
"""

import asyncio
import contextlib
import socket

import grpc

from program import BUSY, is_resumed
from recurd.v1.graph_pb2 import Tensor
from recurd.v1.service_pb2 import PredictRequest
from recurd.v1.status_pb2 import ErrorDetail
from recurd.v1.stream_pb2 import TrainRequest
from wire import MAX_MESSAGE_BYTES, SERVICE, Wire, declaration, node, steps

OPTIONS = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
CALLS_ON_A_CONNECTION = 16
NO_WORKSPACE = "0" * 32


def _large_prediction():
    tensor = Tensor(data=bytes(MAX_MESSAGE_BYTES - 1024))
    return PredictRequest(workspace_id=NO_WORKSPACE, inputs=[tensor]).SerializeToString()


def _again_and_again(attempt):
    outcomes = set(attempt())
    yield BUSY
    while not is_resumed():
        outcomes.update(attempt())
    yield sorted(outcomes)


def _send(address, method, messages, **options):
    """On a new connection, since the daemon may close the one that a bad message came on."""
    while True:
        with grpc.insecure_channel(address, OPTIONS) as channel:
            call = channel.stream_stream(SERVICE + method)(iter(messages), **options)
            with contextlib.suppress(grpc.RpcError):
                list(call)
            detail = dict(call.trailing_metadata() or ()).get("recurd-error-bin", b"")
            if not ErrorDetail.FromString(detail).fits_later:
                return call.code().name


def giant_message(address, size_bytes):
    message = bytes(size_bytes)
    yield from _again_and_again(
        lambda: [_send(address, method, [message]) for method in ("Predict", "Train")]
    )


def compression_bomb(address):
    """Zeros shrink a thousandfold, so on the wire this is within the limit on a message."""
    message = bytes(400 * 2**20)
    yield from _again_and_again(
        lambda: [_send(address, "Predict", [message], compression=grpc.Compression.Gzip)]
    )


def huge_metadata(address, size_bytes):
    value = "m" * 15 * 2**20
    few_large = [(f"large-{i}", value) for i in range(size_bytes // len(value))]
    many_small = [(f"small-{i}", "m") for i in range(100_000)]
    yield from _again_and_again(
        lambda: [
            _send(address, "GetStatus", [b""], metadata=each) for each in (few_large, many_small)
        ]
    )


def empty_parts(address):
    """A million are more than a message holds, so it also sends as many as one does."""
    with Wire(address) as wire:
        named = TrainRequest(workspace_id=wire.workspace()).SerializeToString()
    most = (MAX_MESSAGE_BYTES - 64) // 2
    in_field_2, in_field_3, unknown = b"\x12\x00", b"\x1a\x00", b"\x7a\x00"
    cases = [
        ("Train", [named + in_field_2 * 1_000_000]),
        ("Train", [named + in_field_2 * most]),
        ("CreateVariables", [named + in_field_2 * most]),
        ("Predict", [named + in_field_3 * most]),
        ("GetStatus", [unknown * most]),
    ]
    yield from _again_and_again(lambda: [_send(address, *case) for case in cases])


class _Connections:
    """Many, with no thread for each."""

    def __init__(self, address, count):
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self.channels = [grpc.aio.insecure_channel(address, OPTIONS) for _ in range(count)]

    def run(self, coroutine):
        return self._loop.run_until_complete(coroutine)

    def call_at_once(self, method, message, times):
        async def call_all():
            methods = [channel.unary_unary(SERVICE + method) for channel in self.channels]
            calls = [method(message) for method in methods for _ in range(times)]
            return {(await call.code()).name for call in calls}

        return self.run(call_all())


def burst_of_large_calls(address, connections):
    many, message = _Connections(address, connections), _large_prediction()
    outcomes = many.call_at_once("Predict", message, CALLS_ON_A_CONNECTION)
    yield "all have ended, and the connections stay"
    yield sorted(outcomes)


def many_connections(address, count):
    """A fifth never say a word. The others send one large message, and stay."""
    host, port = address.split(":")
    silent = [socket.create_connection((host, int(port))) for _ in range(count // 5)]
    many = _Connections(address, count - len(silent))
    outcomes = many.call_at_once("Predict", _large_prediction(), 1)
    yield "all have tried"
    yield sorted(outcomes)


def _endless_results(wire):
    """A first message that asks for 64 MiB of results."""
    workspace_id = wire.workspace()
    nodes = [node("row", "reshape", "x", shape=[1, 256]), node("table", "add", "x", "row")]
    graph_id = wire.graph(workspace_id, [declaration("x", [256, 1])], nodes, ["table"])
    command = steps("evaluate", graph_id, 256, bytes(256 * 1024), shapes=[(256, 1)])
    return TrainRequest(workspace_id=workspace_id, commands=[command]).SerializeToString()


def never_read(address, connections):
    """Yields when every stream has been answered or refused, and at least one has stuck."""
    with Wire(address) as wire:
        requests = [_endless_results(wire) for _ in range(2 * connections)]
    many = _Connections(address, connections)

    async def open_all():
        methods = [channel.unary_stream(SERVICE + "Train") for channel in many.channels]
        calls = [method(request) for method, request in zip(2 * methods, requests, strict=True)]
        # All at once: the daemon drops a stuck stream sooner than it refuses a queued one.
        answers = await asyncio.gather(*(call.read() for call in calls), return_exceptions=True)
        return calls, sum(isinstance(each, bytes) for each in answers)

    calls, stuck = many.run(open_all())
    assert stuck
    yield stuck
    del calls
