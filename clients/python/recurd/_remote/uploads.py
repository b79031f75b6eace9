"""Puts data sets on the daemon's disk."""

from __future__ import annotations

import queue
from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from typing import Callable, NamedTuple

from recurd._remote.interrupts import interrupt_deferred
from recurd._remote.results import bytes_of
from recurd._remote.rpc import MAX_MESSAGE_BYTES, Transport
from recurd._types import Array
from recurd.errors import InternalError
from recurd.v1.dataset_pb2 import UploadDatasetRequest

_PIECE_BYTES = MAX_MESSAGE_BYTES // 2
_MAX_REMEMBERED = 256


class Contents(NamedTuple):
    """A data set. `read` gives its bytes from an offset on, as contiguous arrays."""

    id: str
    size_bytes: int
    read: Callable[[int], Iterable[Array]]


class Uploads:
    """What a connection remembers of the data that has gone over it."""

    def __init__(self) -> None:
        self.automatic = True
        self._elements_used: dict[Hashable, int] = {}

    def count_use(self, fingerprint: Hashable, elements: int) -> int:
        """How many elements have been read from this data in all."""
        total = self._elements_used.pop(fingerprint, 0) + elements
        self._elements_used[fingerprint] = total
        for oldest in list(self._elements_used)[:-_MAX_REMEMBERED]:
            self._elements_used.pop(oldest, None)
        return total


def upload(transport: Transport, contents: Contents) -> None:
    """Sends what the daemon lacks, and after a lost connection goes on from where it was."""
    stored = [0]
    transport.persist(partial(_attempt, transport, contents, stored), progress=lambda: stored[0])


def _attempt(transport: Transport, contents: Contents, stored: list[int]) -> None:
    offsets: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    failures: list[Exception] = []
    call = None
    try:
        with interrupt_deferred():
            call = transport.upload(_requests(contents, offsets, failures))
        while (response := transport.next_response(call)) is not None:
            stored[0] = response.stored_bytes
            offsets.put(stored[0])
    finally:
        with interrupt_deferred():
            offsets.put(None)
            if call:
                call.cancel()
            call = None
        if failures:
            raise failures.pop() from None
    if stored[0] != contents.size_bytes:
        raise InternalError(
            f"The daemon ended an upload of {contents.size_bytes:,} bytes after {stored[0]:,}",
            "Look in its log.",
        )


def _requests(
    contents: Contents, offsets: queue.SimpleQueue[int | None], failures: list[Exception]
) -> Iterator[UploadDatasetRequest]:
    """Runs on gRPC's thread, which takes a message only when the last is on its way."""
    yield UploadDatasetRequest(dataset_id=contents.id, size_bytes=contents.size_bytes)
    offset = offsets.get()
    if offset is None or offset >= contents.size_bytes:
        return
    try:
        for array in contents.read(offset):
            data = bytes_of(array)
            for start in range(0, len(data), _PIECE_BYTES):
                yield UploadDatasetRequest(data=bytes(data[start : start + _PIECE_BYTES]))
    except Exception as failure:
        # gRPC would only log it.
        failures.append(failure)
