"""One Train call: packs commands into messages, and sends them as its credit allows."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from typing import Any

from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.rpc import MAX_MESSAGE_BYTES, Transport
from recurd.errors import InternalError
from recurd.v1.stream_pb2 import Batches, Command, TrainRequest, TrainResponse

# The rest of a message is left for the workspace's id and the commands' framing.
PAYLOAD_BYTES = MAX_MESSAGE_BYTES - 1024
_FRAMING_BYTES = 16
_MAX_COMMANDS = 1024
# A message that is filling more slowly than this goes as it is, to keep the daemon busy.
_FILLING_SECONDS = 0.02


def ended_early() -> InternalError:
    return InternalError(
        "The daemon ended the stream without an error, but with results missing",
        "Check that no other program uses this model's workspace.",
    )


class TrainCall:
    """Driven by the caller's thread, which reads responses whenever it is out of credit.

    So at most the daemon's credit is ever on its way, and `on_response` runs where Ctrl-C arrives.
    """

    def __init__(
        self,
        transport: Transport,
        first: TrainRequest,
        on_response: Callable[[TrainResponse], None],
    ) -> None:
        self.is_answered = False
        # When its first message was sent, by time.monotonic.
        self.opened_at = 0.0
        # The last command, while it is in the unsent message and so can be given more steps.
        self.growing: Batches | None = None
        self._transport = transport
        self._on_response: Callable[[TrainResponse], None] | None = on_response
        self._message = first
        self._room = PAYLOAD_BYTES - first.ByteSize()
        self._flushed_at = time.monotonic()
        self._sent = self._credit = 0
        self._outbox: queue.SimpleQueue[TrainRequest | None] = queue.SimpleQueue()
        self._call: Any = None

    def add_command(self, command: Command) -> None:
        size = command.ByteSize() + _FRAMING_BYTES
        self._make_room(size)
        self._message.commands.append(command)
        self._room -= size
        self.growing = batches_of(self._message.commands[-1])

    def add_data(self, piece: bytes | memoryview) -> None:
        # Keeping a run of whole steps in one message spares the daemon joining a step's parts.
        if len(piece) + _FRAMING_BYTES <= PAYLOAD_BYTES:
            self._make_room(len(piece) + _FRAMING_BYTES)
        start = 0
        while start < len(piece):
            self._make_room(min(len(piece) - start, 1024) + _FRAMING_BYTES)
            part = bytes(piece[start : start + self._room - _FRAMING_BYTES])
            self._message.commands.add().data = part
            self._room -= len(part) + _FRAMING_BYTES
            start += len(part)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._flushed_at > _FILLING_SECONDS

    def flush(self) -> None:
        """Sends what has been added. The first message is answered before this returns."""
        if self._sent and not self._message.commands:
            return
        while self._sent and self._sent >= self._credit:
            self.receive()
        self._outbox.put(self._message)
        self._message, self._room, self.growing = TrainRequest(), PAYLOAD_BYTES, None
        self._sent += 1
        if self._sent == 1:
            self.opened_at = time.monotonic()
            with interrupt_deferred():
                self._call = self._transport.train(iter(self._outbox.get, None))
            self.receive()
        self._flushed_at = time.monotonic()

    def receive(self) -> None:
        if not self._receive():
            raise ended_early()

    def finish(self) -> None:
        """Sends the rest, and reads to the end."""
        if self._sent:
            self.flush()
            self._outbox.put(None)
        else:
            self.opened_at = time.monotonic()
            with interrupt_deferred():
                self._call = self._transport.train(self._message)
            self.receive()
        while self._receive():
            pass

    def cancel(self) -> None:
        """Any thread may call this."""
        with interrupt_deferred():
            call = self._call
            if call:
                call.cancel()
            del call

    def close(self) -> None:
        with interrupt_deferred():
            self.cancel()
            # Its destructor runs here, where it cannot swallow an interrupt.
            self._call = None
            self._outbox.put(None)
            self.growing = self._on_response = None

    def _make_room(self, size: int) -> None:
        if size > self._room or len(self._message.commands) == _MAX_COMMANDS:
            self.flush()

    def _receive(self) -> bool:
        response = self._transport.next_response(self._call)
        if response is None:
            return False
        assert self._on_response
        self.is_answered, self._credit = True, response.credit
        self._on_response(response)
        return True


def batches_of(command: Command) -> Batches | None:
    action = command.WhichOneof("action")
    return (
        command.train if action == "train" else command.evaluate if action == "evaluate" else None
    )
