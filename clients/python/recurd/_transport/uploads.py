"""Puts data sets on the daemon's disk."""

from __future__ import annotations

import queue
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.renewal import DatasetRenewal
from recurd._transport.results import bytes_of
from recurd._transport.rpc import MAX_MESSAGE_BYTES, Transport
from recurd._types import Array
from recurd.errors import InternalError
from recurd.v1.dataset_pb2 import UploadDatasetRequest, UploadDatasetResponse

_PIECE_BYTES = MAX_MESSAGE_BYTES // 2
_MAX_REMEMBERED = 256
# Verifying the same data set again and again takes at most one part in so many of the time.
_VERIFYING_SHARE = 10


class Contents(NamedTuple):
    """A data set. `read` gives its bytes from an offset on, as contiguous arrays.

    It `is_temporary` if the user has not asked for it to be stored.
    """

    id: str
    size_bytes: int
    read: Callable[[int], Iterable[Array]]
    is_temporary: bool = False


class Uploads:
    """What a connection remembers of the data that has gone over it."""

    def __init__(self, renewal: DatasetRenewal) -> None:
        self.automatic = True
        self._renewal = renewal
        self._trusted_until: dict[str, float] = {}
        self._elements_used: dict[Hashable, int] = {}

    def count_use(self, fingerprint: Hashable, elements: int) -> int:
        """How many elements have been read from this data in all."""
        total = self._elements_used.pop(fingerprint, 0) + elements
        self._elements_used[fingerprint] = total
        for oldest in list(self._elements_used)[:-_MAX_REMEMBERED]:
            self._elements_used.pop(oldest, None)
        return total

    def store(self, transport: Transport, contents: Contents, *, verify: bool) -> None:
        """Uploads it, and if it is temporary keeps it there for as long as the connection lasts."""
        if lease_seconds := upload(transport, contents, verify=verify).lease_seconds:
            self._renewal.hold(contents.id, lease_seconds)

    def store_verified(self, transport: Transport, contents: Contents) -> None:
        """For data that will be read when this program is no longer there to repair it."""
        started = time.monotonic()
        is_due = started >= self._trusted_until.get(contents.id, started)
        self.store(transport, contents, verify=is_due)
        if is_due:
            now, trusted = time.monotonic(), list(self._trusted_until.items())
            self._trusted_until = {each: until for each, until in trusted if until > now}
            self._trusted_until[contents.id] = started + _VERIFYING_SHARE * (now - started)


def upload(
    transport: Transport, contents: Contents, *, verify: bool = False
) -> UploadDatasetResponse:
    """Sends what the daemon lacks, and after a lost connection goes on from where it was.

    With `verify` the daemon reads through any copy that it has, and replaces a damaged one.
    """
    first = UploadDatasetRequest(
        dataset_id=contents.id,
        size_bytes=contents.size_bytes,
        is_temporary=contents.is_temporary,
        verify=verify,
    )
    last = UploadDatasetResponse()
    attempt = partial(_attempt, transport, contents, first, last)
    transport.persist(attempt, progress=lambda: last.stored_bytes)
    return last


def _attempt(
    transport: Transport,
    contents: Contents,
    first: UploadDatasetRequest,
    last: UploadDatasetResponse,
) -> None:
    offsets: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    failures: list[Exception] = []
    call = None
    try:
        with interrupt_deferred():
            call = transport.upload(_requests(first, contents, offsets, failures))
        while (response := transport.next_response(call)) is not None:
            last.CopyFrom(response)
            offsets.put(last.stored_bytes)
    finally:
        with interrupt_deferred():
            offsets.put(None)
            if call:
                call.cancel()
            call = None
        if failures:
            raise failures.pop() from None
    if last.stored_bytes != contents.size_bytes:
        raise InternalError(
            f"The daemon ended an upload of {contents.size_bytes:,} bytes after "
            f"{last.stored_bytes:,}",
            "Look in its log.",
        )


def _requests(
    first: UploadDatasetRequest,
    contents: Contents,
    offsets: queue.SimpleQueue[int | None],
    failures: list[Exception],
) -> Iterator[UploadDatasetRequest]:
    """Runs on gRPC's thread, which takes a message only when the last is on its way."""
    yield first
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
