"""One Train call: packs commands into messages, and sends them as its credit allows."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable
from functools import partial
from typing import Any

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


def ended_early() -> InternalError:
    return InternalError(
        "The daemon ended the stream without an error, but with results missing",
        "Check that no other program uses this model's workspace.",
    )


# The commands of a message that hold only data, each with what it is to hold.
_Pieces = list[tuple[Command, memoryview]]


class _OverGrpc:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._outbox: queue.SimpleQueue[TrainRequest | None] = queue.SimpleQueue()
        self._call: Any = None

    def send(self, message: TrainRequest, pieces: _Pieces, is_last: bool) -> None:
        for command, piece in pieces:
            command.data = bytes(piece)
        self._outbox.put(message)
        if is_last:
            self.end()
        if not self._call:
            with interrupt_deferred():
                requests = message if is_last else iter(self._outbox.get, None)
                self._call = self._transport.train(requests)

    def end(self) -> None:
        self._outbox.put(None)

    def receive(self) -> TrainResponse | None:
        response: TrainResponse | None = self._transport.next_response(self._call)
        return response

    def cancel(self) -> None:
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
            self.end()


class _OverLink:
    def __init__(self, link: Link, keep: Callable[[Link], None]) -> None:
        # None once the call has succeeded, when the link is free for the next.
        self._link: Link | None = link
        self._keep = keep

    def send(self, message: TrainRequest, pieces: _Pieces, is_last: bool) -> None:
        assert self._link
        for command, piece in pieces:
            command.attached_bytes = len(piece)
        self._link.send(message.SerializeToString(), [piece for _, piece in pieces], is_last)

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
        self._message = first
        self._pieces: _Pieces = []
        self._room = PAYLOAD_BYTES - first.ByteSize()
        self._flushed_at = time.monotonic()
        self._sent = self._credit = 0
        self._call: _OverGrpc | _OverLink | None = None

    def add_command(self, command: Command) -> None:
        size = command.ByteSize() + _FRAMING_BYTES
        self._make_room(size)
        self._message.commands.append(command)
        self._room -= size
        self.growing = batches_of(self._message.commands[-1])

    def add_data(self, piece: memoryview) -> None:
        """It must stay as it is until it has been sent."""
        # Keeping a run of whole steps in one message spares the daemon joining a step's parts.
        if len(piece) + _FRAMING_BYTES <= PAYLOAD_BYTES:
            self._make_room(len(piece) + _FRAMING_BYTES)
        start = 0
        while start < len(piece):
            self._make_room(min(len(piece) - start, 1024) + _FRAMING_BYTES)
            part = piece[start : start + self._room - _FRAMING_BYTES]
            self._pieces.append((self._message.commands.add(), part))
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

    def cancel(self) -> None:
        """Any thread may call this."""
        if call := self._call:
            call.cancel()

    def close(self) -> None:
        self.growing = self._on_response = None
        self._pieces = []
        if self._call:
            self._call.close()

    def _send(self, is_last: bool) -> None:
        while self._sent and self._sent >= self._credit:
            self.receive()
        if not self._call:
            self._call = self._open()
            self.opened_at = time.monotonic()
        message, pieces = self._message, self._pieces
        self._message, self._pieces = TrainRequest(), []
        self._room, self.growing = PAYLOAD_BYTES, None
        self._sent += 1
        self._call.send(message, pieces, is_last)
        if self._sent == 1:
            self.receive()
        self._flushed_at = time.monotonic()

    def _open(self) -> _OverGrpc | _OverLink:
        workspace_id = self._message.workspace_id
        if link := self._links.take(workspace_id):
            return _OverLink(link, partial(self._links.keep, workspace_id))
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
