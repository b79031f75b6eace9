"""One Train call: packs commands into messages, and sends them as its credit allows."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from functools import partial

from recurd._transport.held_call import HeldCall
from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.links import Link, Links
from recurd._transport.rpc import MAX_MESSAGE_BYTES, Transport
from recurd.errors import InternalError
from recurd.v1.stream_pb2 import Batches, Command, TrainRequest, TrainResponse

# The rest of a message is left for the workspace's id and the commands' framing.
PAYLOAD_BYTES = MAX_MESSAGE_BYTES - 1024
_FRAMING_BYTES = 16
_MAX_COMMANDS = 1024
# A message that is filling more slowly than this goes as it is, to keep the daemon busy.
_FILLING_SECONDS = 0.02
# A field's number, and whether a length follows.
_COMMANDS_TAG = bytes([TrainRequest.COMMANDS_FIELD_NUMBER << 3 | 2])
_DATA_TAG = bytes([Command.DATA_FIELD_NUMBER << 3 | 2])
_ATTACHED_BYTES_TAG = bytes([Command.ATTACHED_BYTES_FIELD_NUMBER << 3])


def ended_early() -> InternalError:
    return InternalError(
        "The daemon ended the stream without an error, but with results missing",
        "Check that no other program uses this model's workspace.",
    )


class _Message:
    """A TrainRequest, packed by hand so that its data is copied only once."""

    def __init__(self, first: bytes = b"") -> None:
        self._first = first
        # A piece of data stands for a command that holds only that.
        self.commands: list[Command | memoryview] = []

    def pack(self, *, attaches: bool) -> tuple[bytes, list[memoryview]]:
        """Gives the message, and the data that is attached to it."""
        parts: list[bytes | memoryview] = [self._first]
        attached = []
        for command in self.commands:
            data: bytes | memoryview = b""
            if isinstance(command, Command):
                fields = command.SerializeToString()
            elif attaches:
                fields = _ATTACHED_BYTES_TAG + varint(len(command))
                attached.append(command)
            else:
                fields, data = _DATA_TAG + varint(len(command)), command
            parts += _COMMANDS_TAG, varint(len(fields) + len(data)), fields, data
        return b"".join(parts), attached


def varint(number: int) -> bytes:
    digits = []
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


class _OverGrpc:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._call = HeldCall(transport)

    def send(self, message: _Message, is_last: bool) -> None:
        packed, _ = message.pack(attaches=False)
        self._outbox.put(packed)
        if is_last:
            self.end()
        if not self._call.is_started:
            requests = packed if is_last else iter(self._outbox.get, None)
            self._call.start(lambda: self._transport.train(requests))

    def end(self) -> None:
        self._outbox.put(None)

    @property
    def is_open(self) -> bool:
        return self._call.is_active

    def receive(self) -> TrainResponse | None:
        response: TrainResponse | None = self._call.receive()
        return response

    def cancel(self) -> None:
        self._call.cancel()

    def close(self) -> None:
        with interrupt_deferred():
            self._call.close()
            self.end()


class _OverLink:
    def __init__(self, link: Link, keep: Callable[[Link], None]) -> None:
        # None once the call has succeeded, when the link is free for the next.
        self._link: Link | None = link
        self._keep = keep

    def send(self, message: _Message, is_last: bool) -> None:
        assert self._link
        self._link.send(*message.pack(attaches=True), is_last)

    def end(self) -> None:
        if self._link:
            self._link.end()

    def receive(self) -> TrainResponse | None:
        link = self._link
        packed = link.receive() if link else None
        if packed is not None:
            return TrainResponse.FromString(packed)
        self._link = None
        if link:
            self._keep(link)
        return None

    def cancel(self) -> None:
        if link := self._link:
            link.cancel()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()


class TrainCall:
    """Driven by the caller's thread, which reads responses whenever it is out of credit.

    So at most the daemon's credit is ever on its way, and `on_response` runs where Ctrl-C arrives.
    """

    def __init__(
        self,
        transport: Transport,
        links: Links,
        first: TrainRequest,
        on_response: Callable[[TrainResponse], None],
    ) -> None:
        self.is_answered = False
        # When its first message was sent, by time.monotonic.
        self.opened_at = 0.0
        # The last command, while it is in the unsent message and so can be given more steps.
        self.growing: Batches | None = None
        self._transport = transport
        self._links = links
        self._on_response: Callable[[TrainResponse], None] | None = on_response
        self._workspace_id = first.workspace_id
        self._message = _Message(first.SerializeToString())
        self._room = PAYLOAD_BYTES - first.ByteSize()
        self._flushed_at = time.monotonic()
        self._sent = self._credit = 0
        self._call: _OverGrpc | _OverLink | None = None

    def add_command(self, command: Command) -> None:
        size = command.ByteSize() + _FRAMING_BYTES
        self._make_room(size)
        # The backlog changes its own as steps are added or applied.
        command = Command.FromString(command.SerializeToString())
        self._message.commands.append(command)
        self._room -= size
        self.growing = batches_of(command)

    def add_data(self, piece: memoryview) -> None:
        """It must stay as it is until it has been sent."""
        # A run of whole steps stays in one message, unless that would leave the last far from full.
        if len(piece) + _FRAMING_BYTES <= PAYLOAD_BYTES and self._room < PAYLOAD_BYTES // 4:
            self._make_room(len(piece) + _FRAMING_BYTES)
        start = 0
        while start < len(piece):
            self._make_room(min(len(piece) - start, 1024) + _FRAMING_BYTES)
            part = piece[start : start + self._room - _FRAMING_BYTES]
            self._message.commands.append(part)
            self._room -= len(part) + _FRAMING_BYTES
            start += len(part)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._flushed_at > _FILLING_SECONDS

    def flush(self) -> None:
        """Sends what has been added. The first message is answered before this returns."""
        if not self._sent or self._message.commands:
            self._send(is_last=False)

    def receive(self) -> None:
        if not self._receive():
            raise ended_early()

    def finish(self) -> None:
        """Sends the rest, and reads to the end."""
        if self._call and not self._message.commands:
            self._call.end()
        else:
            self._send(is_last=True)
        while self._receive():
            pass

    @property
    def age(self) -> float:
        return time.monotonic() - self.opened_at if self._call else 0.0

    def resume(self) -> bool:
        """After a pause. False if the call is known to have ended."""
        self._flushed_at = time.monotonic()
        return isinstance(self._call, _OverGrpc) and self._call.is_open

    def cancel(self) -> None:
        """Any thread may call this."""
        if call := self._call:
            call.cancel()

    def close(self) -> None:
        self.growing = self._on_response = None
        self._message = _Message()
        if self._call:
            self._call.close()

    def _send(self, is_last: bool) -> None:
        while self._sent and self._sent >= self._credit:
            self.receive()
        if not self._call:
            self._call = self._open()
            self.opened_at = time.monotonic()
        message, self._message = self._message, _Message()
        self._room, self.growing = PAYLOAD_BYTES, None
        self._sent += 1
        self._call.send(message, is_last)
        if self._sent == 1:
            self.receive()
        self._flushed_at = time.monotonic()

    def _open(self) -> _OverGrpc | _OverLink:
        if link := self._links.take(self._workspace_id):
            return _OverLink(link, partial(self._links.keep, self._workspace_id))
        return _OverGrpc(self._transport)

    def _make_room(self, size: int) -> None:
        if size > self._room or len(self._message.commands) == _MAX_COMMANDS:
            self.flush()

    def _receive(self) -> bool:
        assert self._call
        response = self._call.receive()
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
