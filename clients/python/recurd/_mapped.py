"""Reads and writes memory maps without leaving their pages in this process."""

from __future__ import annotations

import contextlib
import mmap
from typing import Any

import numpy as np

from recurd._types import Array

Rows = slice | Array

# The most of a file that is touched before its pages are dropped.
_WINDOW_BYTES = 8 << 20
# A fault may map the pages around it, up to a huge page.
_MARGIN_BYTES = 2 << 20


def read_rows(array: Array, rows: Rows) -> Array:
    """`array[rows]`."""
    mapping = _large_shared_mapping(array)
    if mapping is None:
        return array[rows]
    if isinstance(rows, slice):
        copy = np.empty(array[rows].shape, array.dtype)
        _Copier(mapping, writing=False).copy(array[rows], None, copy)
        return copy
    order = np.argsort(rows)
    in_order = np.empty((len(rows), *array.shape[1:]), array.dtype)
    _Copier(mapping, writing=False).copy(array, rows[order], in_order)
    copy = np.empty_like(in_order)
    copy[order] = in_order
    return copy


def write_rows(array: Any, rows: slice, values: Array) -> None:
    """`array[rows] = values`."""
    mapping = _large_shared_mapping(array) if isinstance(array, np.ndarray) else None
    if mapping is None:
        array[rows] = values
    else:
        _Copier(mapping, writing=True).copy(np.asarray(array)[rows], None, values)


def _large_shared_mapping(array: Array) -> mmap.mmap | None:
    """Dropping the pages of a private mapping would undo the user's changes to it."""
    owner: Any = array
    shared = False
    while owner is not None and not isinstance(owner, mmap.mmap):
        shared = shared or (isinstance(owner, np.memmap) and owner.mode in ("r", "r+", "w+"))
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is None or len(owner) <= _WINDOW_BYTES or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    with memoryview(owner) as memory:
        return owner if shared or memory.readonly else None


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


class _Copier:
    def __init__(self, mapping: mmap.mmap, writing: bool) -> None:
        self._mapping = mapping
        self._start = _address(np.frombuffer(mapping, np.uint8))
        self._writing = writing

    def copy(self, mapped: Array, rows: Array | None, plain: Array) -> None:
        """Halves the work until it lies in one window. `rows` are sorted; None is all."""
        if plain.size == 0:
            return
        if rows is not None:
            mapped, rows = mapped[rows[0] : rows[-1] + 1], rows - rows[0]
        reaches = [stride * (length - 1) for stride, length in zip(mapped.strides, mapped.shape)]
        if sum(map(abs, reaches)) <= _WINDOW_BYTES:
            if self._writing:
                mapped[...] = plain
            else:
                plain[...] = mapped if rows is None else mapped[rows]
            self._drop(_address(mapped) - self._start, reaches)
            return
        axis = max(range(mapped.ndim), key=lambda each: abs(reaches[each]))
        half = mapped.shape[axis] // 2
        if axis == 0 and rows is not None:
            cut = np.searchsorted(rows, half)
            self.copy(mapped, rows[:cut], plain[:cut])
            self.copy(mapped, rows[cut:], plain[cut:])
            return
        for part in (slice(half), slice(half, None)):
            index = (*[slice(None)] * axis, part)
            self.copy(mapped[index], rows, plain[index])

    def _drop(self, offset: int, reaches: list[int]) -> None:
        low = offset + sum(reach for reach in reaches if reach < 0) - _MARGIN_BYTES
        high = offset + sum(reach for reach in reaches if reach > 0) + _MARGIN_BYTES
        low = max(0, low - low % mmap.PAGESIZE)
        # Pages that the user has locked stay.
        with contextlib.suppress(OSError):
            self._mapping.madvise(mmap.MADV_DONTNEED, low, high - low)
