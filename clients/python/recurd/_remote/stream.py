"""One Train call: numbers commands, packs them into messages and hands out the results."""

from __future__ import annotations

import queue
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Callable

import grpc
import numpy as np

from recurd._remote.connection import Connection
from recurd._remote.interrupts import interrupt_deferred
from recurd._remote.rpc import MAX_MESSAGE_BYTES, say_waiting
from recurd._types import Array
from recurd.errors import AbortedError, InternalError
from recurd.v1 import stream_pb2

# The rest of a message is left for the workspace's id and the commands' framing.
PAYLOAD_BYTES = MAX_MESSAGE_BYTES - 1024
_FRAMING_BYTES = 16
_MAX_COMMANDS = 1024

# Is given a command's outputs in order, in parts that may end anywhere.
Receiver = Callable[[bytes], None]


def bytes_of(array: Array) -> memoryview:
    """A contiguous array's memory."""
    return array.reshape(-1).view(np.uint8).data


def check_position(applied: stream_pb2.Position, known_sequence: int) -> None:
    if applied.sequence < known_sequence:
        raise AbortedError(
            "The daemon or its worker crashed, and the model went back to its last snapshot, "
            f"taken at training step {applied.step}",
            "Train on from there, or set the weights again.",
        )


class ArrayFiller:
    """A receiver that fills a contiguous array."""

    def __init__(self, array: Array) -> None:
        self._memory = bytes_of(array)
        self.filled_bytes = 0

    def __call__(self, data: bytes) -> None:
        self._memory[self.filled_bytes : self.filled_bytes + len(data)] = data
        self.filled_bytes += len(data)


@dataclass
class _Awaited:
    receiver: Receiver
    missing_bytes: int


class Stream:
    """Driven by the caller's thread, which reads responses whenever it is out of credit.

    So at most the daemon's credit is ever in memory, and receivers run where Ctrl-C arrives.
    """

    def __init__(self, connection: Connection, workspace_id: str, applied: int) -> None:
        self.applied = self.last_sequence = applied
        self.device_name = ""
        self._connection = connection
        self._transport = connection.transport()
        self._message = stream_pb2.TrainRequest(workspace_id=workspace_id)
        self._room = PAYLOAD_BYTES
        self._sent = 0
        self._waiting = False
        self._credit = 1
        self._awaited: deque[_Awaited] = deque()
        self._outbox: queue.SimpleQueue[stream_pb2.TrainRequest | None] = queue.SimpleQueue()
        self._call: Any = None

    def expect(self, output_bytes: int, receiver: Receiver) -> None:
        """Says where the outputs of the next command go."""
        self._awaited.append(_Awaited(receiver, output_bytes))

    def send(self, command: stream_pb2.Command, data: Iterable[Array] = ()) -> None:
        """Queues a command, with its data in contiguous arrays that are made as they are needed."""
        command.sequence = self.last_sequence + 1
        self.last_sequence += command.train.steps or command.evaluate.steps or 1
        self._append(command)
        for array in data:
            self._append_data(bytes_of(array))

    def finish(self) -> None:
        """Waits until every command has been applied."""
        if self._message.commands or not self._sent:
            self._flush()
        self._outbox.put(None)
        while self._receive():
            pass
        if self._awaited:
            raise self._ended_early()

    def close(self) -> None:
        """Abandons whatever the daemon has not yet applied."""
        with interrupt_deferred():
            if self._call:
                self._call.cancel()
            # Its destructor runs here, where it cannot swallow an interrupt.
            self._call = None
            self._outbox.put(None)

    def _append(self, command: stream_pb2.Command) -> None:
        size = command.ByteSize() + _FRAMING_BYTES
        self._make_room(size)
        self._message.commands.append(command)
        self._room -= size

    def _append_data(self, data: memoryview) -> None:
        # Keeping a run of whole steps in one message spares the daemon joining a step's parts.
        if len(data) + _FRAMING_BYTES <= PAYLOAD_BYTES:
            self._make_room(len(data) + _FRAMING_BYTES)
        while data:
            self._make_room(min(len(data), 1024) + _FRAMING_BYTES)
            length = min(len(data), self._room - _FRAMING_BYTES)
            self._message.commands.add().data = bytes(data[:length])
            self._room -= length + _FRAMING_BYTES
            data = data[length:]

    def _make_room(self, size: int) -> None:
        if size > self._room or len(self._message.commands) == _MAX_COMMANDS:
            self._flush()

    def _flush(self) -> None:
        while self._sent >= self._credit:
            if not self._receive():
                raise self._ended_early()
        self._outbox.put(self._message)
        if not self._call:
            with interrupt_deferred():
                self._call = self._transport.train(iter(self._outbox.get, None))
        self._sent += 1
        self._message = stream_pb2.TrainRequest()
        self._room = PAYLOAD_BYTES

    def _receive(self) -> bool:
        with interrupt_deferred(self._call.cancel):
            try:
                response: stream_pb2.TrainResponse | None = next(self._call, None)
            except grpc.RpcError as failure:
                raise self._transport.translate(failure) from None
        if response is None:
            return False
        self._credit = response.credit
        if response.waiting:
            if not self._waiting:
                say_waiting(response.waiting)
        else:
            known, self.applied = self.applied, response.applied.sequence
            check_position(response.applied, known)
        self._waiting = bool(response.waiting)
        if response.HasField("device"):
            self.device_name = response.device.name
            self._connection.show_warnings(response.device)
        for result in response.results:
            self._deliver(result.data)
        return True

    def _deliver(self, data: bytes) -> None:
        if not data:
            return
        if not self._awaited or len(data) > self._awaited[0].missing_bytes:
            raise InternalError(
                "The daemon sent results that were not asked for", "Please report this as a bug."
            )
        awaited = self._awaited[0]
        awaited.missing_bytes -= len(data)
        if awaited.missing_bytes == 0:
            self._awaited.popleft()
        awaited.receiver(data)

    def _ended_early(self) -> InternalError:
        return InternalError(
            "The daemon ended the stream without an error, but with results missing",
            "Check that no other program uses this model's workspace.",
        )
