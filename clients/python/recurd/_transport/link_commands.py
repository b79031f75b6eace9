"""One command with one step, on a link that is already open.

A `Stream` would take several times as long as a small model's round trip, and copy what is read
four times. This handles only the usual outcome, and leaves anything else to a stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from recurd._transport.links import Link
from recurd._transport.results import Receiver, bytes_of, unasked_results
from recurd._transport.rpc import StreamEndedError
from recurd._transport.train_call import PAYLOAD_BYTES, ended_early
from recurd._types import Array, TensorType
from recurd.v1.stream_pb2 import Command, Result, TrainRequest, TrainResponse

# So that their names leave room in a message.
MAX_VARIABLES = 1024
_LENGTH_FOLLOWS = 2
_RESULTS_TAG = TrainResponse.RESULTS_FIELD_NUMBER << 3 | _LENGTH_FOLLOWS
_DATA_TAG = Result.DATA_FIELD_NUMBER << 3 | _LENGTH_FOLLOWS
# By the low bits of a field's tag.
_FIXED_BYTES = {1: 8, 5: 4}
# Below this, parsing in Python costs more than the copies that it saves.
_IN_PLACE_BYTES = 64 << 10


class LinkCommand:
    """`applied` is where the workspace should stand. The commands take the next numbers."""

    def __init__(
        self,
        link: Link,
        workspace_id: str,
        applied: int,
        on_response: Callable[[TrainResponse], None],
    ) -> None:
        self._link, self._applied, self._on_response = link, applied, on_response
        self._request = TrainRequest(workspace_id=workspace_id)
        self._credit, self._position, self.last_sequence = link.request_slots, -1, applied
        self._receiver: Receiver | None = None
        # What is still to be read into, last first.
        self._unfilled: list[memoryview] = []

    def read(self, names: Sequence[str], types: Sequence[TensorType]) -> list[Array]:
        self._add().read_variables.names.extend(names)
        self._send((), 0)
        arrays = [np.empty(each.shape, each.dtype) for each in types]
        self._unfilled = [bytes_of(each) for each in reversed(arrays) if each.size]
        self._finish()
        return arrays

    def write(self, names: Sequence[str], blocks: Iterable[Array], total_bytes: int) -> None:
        self._add().write_variables.names.extend(names)
        self._send(blocks, total_bytes)
        self._finish()

    def run(
        self,
        commands: Sequence[Command],
        blocks: Iterable[Array],
        total_bytes: int,
        receiver: Receiver,
    ) -> None:
        """The data and the results are those of the last command."""
        self._request.keep_results_from, self._receiver = self._applied + 1, receiver
        for command in commands:
            self._add().MergeFrom(command)
        self._send(blocks, total_bytes)
        self._finish()
        if not receiver.steps_done:
            raise ended_early()

    def _add(self) -> Command:
        self.last_sequence += 1
        return self._request.commands.add(sequence=self.last_sequence)

    def _send(self, blocks: Iterable[Array], total_bytes: int) -> None:
        """`blocks` are contiguous, and are made as they are needed."""
        request, sent = self._request, 0
        pieces, rest = map(bytes_of, blocks), memoryview(b"")
        while True:
            room = min(total_bytes, PAYLOAD_BYTES - request.ByteSize())
            request.commands[-1].attached_bytes = room
            total_bytes -= room
            attached = []
            while len(rest) < room:
                attached.append(rest)
                room -= len(rest)
                rest = next(pieces)
            attached.append(rest[:room])
            self._link.send(request.SerializeToString(), attached, is_last=not total_bytes)
            if not total_bytes:
                return
            request, rest, sent = TrainRequest(commands=[Command()]), rest[room:], sent + 1
            while sent >= self._credit:
                if not self._receive():
                    raise ended_early()

    def _finish(self) -> None:
        while self._receive():
            pass
        if self._unfilled or self._position != self.last_sequence:
            raise ended_early()

    def _receive(self) -> bool:
        packed = self._link.receive(self._take if self._unfilled else None)
        if packed is None:
            return False
        response = TrainResponse.FromString(packed)
        is_first, self._position = self._position < 0, response.applied.sequence
        if response.waiting or (is_first and self._position != self._applied):
            raise StreamEndedError("The workspace is not as it was left", "Make the call again.")
        self._credit = response.credit
        self._on_response(response)
        for result in response.results:
            if self._receiver:
                self._receiver.receive(result)
            else:
                data = result.data
                self._fill(memoryview(data), 0, len(data))
        return True

    def _take(self, region: memoryview, start: int, end: int) -> bytes:
        """Gives the response, but for large results, which go straight into the arrays."""
        if end - start < _IN_PLACE_BYTES:
            return bytes(region[start:end])
        others = []
        for tag, first, last in _fields(region, start, end):
            if tag != _RESULTS_TAG:
                others.append(bytes(region[start:last]))
            else:
                for inner, *span in _fields(region, first, last):
                    if inner == _DATA_TAG:
                        self._fill(region, *span)
            start = last
        return b"".join(others)

    def _fill(self, source: memoryview, start: int, end: int) -> None:
        while start < end:
            if not self._unfilled:
                raise unasked_results()
            target = self._unfilled.pop()
            size = min(len(target), end - start)
            target[:size] = source[start : start + size]
            start += size
            if size < len(target):
                self._unfilled.append(target[size:])


def _fields(message: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's tag, and where its value begins and ends."""
    while at < end:
        tag, first = _varint(message, at)
        if not tag:
            return  # The worker has freed the region, which the link finds out next.
        if tag & 7 in _FIXED_BYTES:
            at = first + _FIXED_BYTES[tag & 7]
        else:
            number, at = _varint(message, first)
            if tag & 7 == _LENGTH_FOLLOWS:
                first, at = at, at + number
        yield tag, first, at


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    number = shift = 0
    while (digit := message[at]) > 0x7F:
        number |= (digit & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return number | digit << shift, at + 1
