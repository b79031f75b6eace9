"""One Train call: numbers commands, packs them into messages and hands out the results."""

from __future__ import annotations

import queue
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Callable

from recurd._remote.connection import Connection
from recurd._remote.interrupts import interrupt_deferred
from recurd._remote.results import Receiver, bytes_of, unasked_results
from recurd._remote.rpc import MAX_MESSAGE_BYTES
from recurd._types import Array
from recurd.errors import AbortedError, InternalError, UnavailableError
from recurd.v1 import stream_pb2

# The rest of a message is left for the workspace's id and the commands' framing.
PAYLOAD_BYTES = MAX_MESSAGE_BYTES - 1024
_FRAMING_BYTES = 16
_MAX_COMMANDS = 1024
# A message that is filling more slowly than this goes as it is, to keep the daemon busy.
_FILLING_SECONDS = 0.02


def check_position(applied: stream_pb2.Position, known_sequence: int) -> None:
    if applied.sequence < known_sequence:
        raise AbortedError(
            "The daemon or its worker crashed, and the model went back to its last snapshot, "
            f"taken at training step {applied.step}",
            "Train on from there, or set the weights again.",
        )


class Stream:
    """Driven by the caller's thread, which reads responses whenever it is out of credit.

    So at most the daemon's credit is ever in memory, and receivers run where Ctrl-C arrives.
    """

    def __init__(
        self, connection: Connection, workspace_id: str, applied: int, datasets: Sequence[str] = ()
    ) -> None:
        self.applied = self.last_sequence = applied
        self.device_name = ""
        self._connection = connection
        self._transport = connection.transport()
        self._message = stream_pb2.TrainRequest(workspace_id=workspace_id, dataset_ids=datasets)
        self._room = PAYLOAD_BYTES - self._message.ByteSize()
        self._flushed_at = time.monotonic()
        # The last command, while it is in the unsent message and so can be given more steps.
        self._growing: stream_pb2.Batches | None = None
        self._sent = self._credit = 0
        self._waiting = False
        self._awaited: deque[Receiver | Callable[[], None]] = deque()
        self._outbox: queue.SimpleQueue[stream_pb2.TrainRequest | None] = queue.SimpleQueue()
        self._call: Any = None

    def send(
        self,
        command: stream_pb2.Command,
        data: Iterable[Array] = (),
        receiver: Receiver | None = None,
    ) -> None:
        """Queues a command, with its data in contiguous arrays that are made as they are needed."""
        command.sequence = self.last_sequence + 1
        steps = command.train.steps or command.evaluate.steps
        size = command.ByteSize() + _FRAMING_BYTES
        self._make_room(size)
        self.last_sequence += steps or 1
        if receiver:
            self._awaited.append(receiver)
        self._message.commands.append(command)
        self._room -= size
        queued = self._message.commands[-1]
        self._growing = getattr(queued, str(queued.WhichOneof("action"))) if steps else None
        self._append(data)

    def extend(self, receiver: Receiver, data: Iterable[Array]) -> bool:
        """Adds a step to `receiver`'s command, unless that has gone or another has followed it."""
        if self._growing is None or not self._awaited or self._awaited[-1] is not receiver:
            return False
        self._growing.steps += 1
        receiver.steps += 1
        self.last_sequence += 1
        self._append(data)
        return True

    def then(self, action: Callable[[], None]) -> None:
        """Calls `action` when the results of the commands so far are in."""
        self._awaited.append(action)
        self._advance()

    def wait(self) -> None:
        """Waits until every command has been applied."""
        if self._message.commands or not self._sent:
            self._flush()
        while self._awaited or self.applied < self.last_sequence:
            if not self._receive():
                raise self._ended_early()

    def finish(self) -> None:
        """Waits likewise, and for the call to end."""
        if not self._sent:
            self._open(ending=True)
        elif self._message.commands:
            self._flush()
        self._outbox.put(None)
        while self._receive():
            pass
        if self._awaited:
            raise self._ended_early()

    def cancel(self) -> None:
        """Abandons whatever the daemon has not yet applied. Any thread may call this."""
        with interrupt_deferred():
            call = self._call
            if call:
                call.cancel()
            del call

    def close(self) -> None:
        self._hang_up()
        self._awaited.clear()

    def _hang_up(self) -> None:
        with interrupt_deferred():
            self.cancel()
            # Its destructor runs here, where it cannot swallow an interrupt.
            self._call = None
            self._outbox.put(None)

    def _append(self, arrays: Iterable[Array]) -> None:
        for array in arrays:
            self._append_data(bytes_of(array))
        if time.monotonic() - self._flushed_at > _FILLING_SECONDS:
            self._flush()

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
        if self._sent:
            while self._sent >= self._credit:
                if not self._receive():
                    raise self._ended_early()
            self._outbox.put(self._message)
            self._sent += 1
        else:
            self._open(ending=False)
        self._message, self._growing = stream_pb2.TrainRequest(), None
        self._room = PAYLOAD_BYTES
        self._flushed_at = time.monotonic()

    def _open(self, ending: bool) -> None:
        """Sends the first message until it is answered. Its numbers make that safe."""
        attempts: list[None] = []
        response = self._transport.persist(partial(self._try_to_open, ending, attempts))
        self._sent = 1
        if len(attempts) > 1 and self._awaited and response.applied.sequence > self.applied:
            raise UnavailableError(
                f"The connection to the daemon at {self._transport.address} failed, and the "
                "results of some steps were lost with it",
                "The model has kept those steps, and can be used again.",
            )
        self._handle(response)

    def _try_to_open(self, ending: bool, attempts: list[None]) -> stream_pb2.TrainResponse:
        if attempts:
            self._hang_up()
            self._outbox = queue.SimpleQueue()
        attempts.append(None)
        with interrupt_deferred():
            if ending:
                self._call = self._transport.train(self._message)
            else:
                self._outbox.put(self._message)
                self._call = self._transport.train(iter(self._outbox.get, None))
        response: stream_pb2.TrainResponse | None = self._transport.next_response(self._call)
        if response is None:
            raise self._ended_early()
        return response

    def _receive(self) -> bool:
        response = self._transport.next_response(self._call)
        if response is not None:
            self._handle(response)
        return response is not None

    def _handle(self, response: stream_pb2.TrainResponse) -> None:
        self._credit = response.credit
        if response.waiting:
            if not self._waiting:
                self._transport.say_waiting(response.waiting)
        else:
            known, self.applied = self.applied, response.applied.sequence
            check_position(response.applied, known)
        self._waiting = bool(response.waiting)
        if response.HasField("device"):
            self.device_name = response.device.name
            self._connection.show_warnings(response.device)
        for result in response.results:
            if not self._awaited or not isinstance(self._awaited[0], Receiver):
                raise unasked_results()
            if result.parts > 1:
                self._connection.say_once(
                    "split",
                    f"each batch is split into {result.parts} parts to fit in memory, "
                    "which changes the results only by rounding",
                )
            self._awaited[0].receive(result)
            self._advance()

    def _advance(self) -> None:
        while self._awaited:
            first = self._awaited[0]
            if isinstance(first, Receiver) and first.steps_done < first.steps:
                return
            self._awaited.popleft()
            if not isinstance(first, Receiver):
                first()

    def _ended_early(self) -> InternalError:
        return InternalError(
            "The daemon ended the stream without an error, but with results missing",
            "Check that no other program uses this model's workspace.",
        )
