"""Decides which samples go to the daemon's disk instead of over the stream, and puts them there."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

import numpy as np

from recurd._data.samples import Column, Run, Samples
from recurd._data.tables import ArrayTable, Table
from recurd._sizes import size_text
from recurd._transport.connection import Connection
from recurd._transport.results import bytes_of
from recurd._transport.stream import PAYLOAD_BYTES
from recurd._transport.uploads import Contents
from recurd._types import ELEMENT_BYTES, FLOAT32, INT32, Array
from recurd.errors import InternalError, ResourceExhaustedError, UnsupportedError
from recurd.v1 import dataset_pb2

# Narrowest first.
_INTEGER_TYPES = {
    "u1": dataset_pb2.ELEMENT_TYPE_UINT8,
    "i1": dataset_pb2.ELEMENT_TYPE_INT8,
    "<u2": dataset_pb2.ELEMENT_TYPE_UINT16,
    "<i2": dataset_pb2.ELEMENT_TYPE_INT16,
    INT32: dataset_pb2.ELEMENT_TYPE_INT32,
}
_MAX_DATASETS = 64
# Storing an array takes about as long as sending it so often through shared memory.
_EPOCHS_WORTH_A_CARD = 8
_LARGE_BYTES = 16 << 20
_NOTICEABLE_BYTES = 512 << 20


def narrowest_type(table: Table, holds_ids: bool) -> str:
    """The smallest from which the daemon makes the same batches as we would."""
    whole, negative_zero = table.integrality()
    if whole and (holds_ids or not negative_zero):
        low, high = table.bounds()
        for dtype in _INTEGER_TYPES:
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return dtype
    return FLOAT32


def contents_of(table: Table, dtype: str) -> Contents:
    if dtype not in table.digests:
        digest = hashlib.sha256()
        for block in _encoded(table, dtype, 0):
            digest.update(bytes_of(block))
        table.digests[dtype] = digest.hexdigest()
    read = partial(_encoded, table, dtype)
    return Contents(table.digests[dtype], _size_bytes(table, dtype), read, not table.is_uploaded)


def _size_bytes(table: Table, dtype: str) -> int:
    return table.shape[0] * table.row_size * np.dtype(dtype).itemsize


def _encoded(table: Table, dtype: str, offset_bytes: int) -> Iterator[Array]:
    start, skipped = divmod(offset_bytes, table.row_size * np.dtype(dtype).itemsize)
    for block in table.blocks(start):
        yield np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8)[skipped:]
        skipped = 0


def _join_overlapping(tables: Iterable[Table]) -> dict[Table, tuple[Table, int]]:
    """Each one's place in a table to upload, so that ids[:-1] and ids[1:] travel as one."""
    places: dict[Table, tuple[Table, int]] = {}
    for table in dict.fromkeys(tables):
        places[table] = table, 0
        for earlier in dict.fromkeys(base for base, _ in places.values() if base is not table):
            for head, tail in ((earlier, table), (table, earlier)):
                joined = head.joined_with(tail) if isinstance(head, ArrayTable) else None
                if joined and not head.is_uploaded and not tail.is_uploaded:
                    shifts = {head: 0, tail: joined[1]}
                    for each, (base, row) in places.items():
                        if base in shifts:
                            places[each] = joined[0], row + shifts[base]
                    break
            if places[table][0] is not table:
                break
    return places


class DataPlacement:
    """`uses` says how many rows will be read of each set of samples.

    If it is `recurring`, what was read of the same data in earlier calls counts too.
    `shares_memory` says whether batches would be sent through shared memory.
    """

    def __init__(
        self,
        connection: Connection,
        uses: Mapping[Samples, int],
        recurring: bool,
        verbose: bool,
        shares_memory: Callable[[], bool] = bool,
    ) -> None:
        self._shares_memory = shares_memory
        self.connection = connection
        self._verbose = verbose
        self._has_uploaded = False
        self._contents: dict[str, Contents] = {}
        self._columns: dict[Samples, list[dataset_pb2.Column]] = {}
        chosen = [each for each, rows in uses.items() if self._is_worth_it(each, rows, recurring)]
        tables = [column.view.table for each in chosen for column in each.columns]
        if not 0 < len(tables) <= _MAX_DATASETS:
            return
        # The validation split of an array that goes anyway is free.
        chosen = [each for each in uses if all(c.view.table in tables for c in each.columns)]
        self._store(chosen, _join_overlapping(tables))

    @property
    def dataset_ids(self) -> tuple[str, ...]:
        return tuple(self._contents)

    def source_of(self, run: Run) -> dataset_pb2.Samples | None:
        if run.samples not in self._columns:
            return None
        return dataset_pb2.Samples(
            columns=self._columns[run.samples],
            count=run.samples.count,
            shuffle_seed=run.order.seed,
            first=run.first,
        )

    def upload(self) -> None:
        """It is called again when a data set is missing or damaged, and then any other may be."""
        verify, self._has_uploaded = self._has_uploaded, True
        try:
            for contents in self._contents.values():
                self.connection.uploads.store(self.connection._service(), contents, verify=verify)
        except (ResourceExhaustedError, InternalError, UnsupportedError) as refusal:
            self.give_up(refusal.cause)

    def give_up(self, cause: str) -> None:
        self._contents, self._columns = {}, {}
        self.connection._say_once(
            "streaming", f"the data is sent batch by batch, instead of once. {cause.rstrip('.')}."
        )

    def _is_worth_it(self, samples: Samples, rows: int, recurring: bool) -> bool:
        """Once streaming would have sent it twice over, as with renting and buying."""
        views = [column.view for column in samples.columns]
        if any(column.view.classes and column.row.dtype == INT32 for column in samples.columns):
            return False
        uploads, uploaded = self.connection.uploads, [view.table.is_uploaded for view in views]
        if all(uploaded) or not uploads.automatic:
            return all(uploaded)
        streamed = rows * samples.row_size
        if streamed * ELEMENT_BYTES <= PAYLOAD_BYTES:
            return False
        # Shared memory carries plain rows as fast as the daemon reads them from a file, but a card
        # keeps a copy.
        is_expanded = any(view.window or view.classes for view in views)
        if not is_expanded and not any(uploaded) and self._shares_memory():
            return rows >= _EPOCHS_WORTH_A_CARD * samples.count and self._has_cuda()
        if recurring:
            identity = tuple((view.table.fingerprint(), view.first) for view in views)
            streamed = uploads.count_use(identity, streamed)
        new = (view for view in views if not view.table.is_uploaded)
        return streamed >= 2 * sum(view.table_rows * view.table.row_size for view in new) or (
            any(uploaded) and rows >= samples.count
        )

    def _has_cuda(self) -> bool:
        return any(each.name.startswith("cuda") for each in self.connection.status().devices)

    def _store(self, chosen: list[Samples], places: Mapping[Table, tuple[Table, int]]) -> None:
        layouts = {each: [_layout(column, places) for column in each.columns] for each in chosen}
        wanted = {(table, dtype) for each in layouts.values() for table, _, dtype in each}
        size = sum(_size_bytes(table, dtype) for table, dtype in wanted)
        # Hashing a large array takes long enough that it is worth asking first.
        if size > _LARGE_BYTES:
            quota = self.connection.status().dataset_quota_bytes
            if size > quota:
                self.give_up(
                    f"It would take {size_text(size)}, and --disk-quota is {size_text(quota)}"
                )
                return
        if size > _NOTICEABLE_BYTES and self._verbose:
            notice = f"storing {size_text(size)} of data on the daemon, unless it is already there"
            self.connection._say_once("storing", notice)
        for samples, layout in layouts.items():
            self._columns[samples] = []
            for column, (table, row, dtype) in zip(samples.columns, layout):
                view, contents = column.view, contents_of(table, dtype)
                self._contents[contents.id] = contents
                message = dataset_pb2.Column(
                    dataset_id=contents.id,
                    element_type=_INTEGER_TYPES.get(dtype, dataset_pb2.ELEMENT_TYPE_FLOAT32),
                    row_elements=table.row_size,
                    first_row=row + view.first,
                    stride=view.stride,
                    window=view.window,
                    dilation=view.dilation,
                    one_hot=view.classes,
                )
                self._columns[samples].append(message)
        self.upload()


def _layout(column: Column, places: Mapping[Table, tuple[Table, int]]) -> tuple[Table, int, str]:
    """The table to upload for a column, the row at which its own begins, and the element type."""
    if not column.checked:
        column.check()
    holds_ids = column.rule.allowed is not None
    table, row = places[column.view.table]
    if holds_ids and narrowest_type(table, holds_ids) == FLOAT32:
        # The rows that it was joined with are not ids.
        table, row = column.view.table, 0
    return table, row, narrowest_type(table, holds_ids)
