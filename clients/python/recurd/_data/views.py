"""Arrays that are described, not stored: windows over a table, and one-hot rows of its ids."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from recurd._arrays import block_spans
from recurd._data.tables import Table, as_table
from recurd._mapped import Rows
from recurd._sizes import size_text
from recurd._types import FLOAT32, Array
from recurd.errors import BadIndexError, InvalidArgumentError, ResourceExhaustedError


class View(NamedTuple):
    """As the protocol's Column: sample i is the rows first + i * stride + k * dilation.

    `window` is 0 if a sample is one row, with no axis for k. `row` is the shape of a table's row.
    """

    table: Table
    length: int
    row: tuple[int, ...]
    first: int = 0
    stride: int = 1
    window: int = 0
    dilation: int = 1
    classes: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        window, classes = ([each] if each else [] for each in (self.window, self.classes))
        return (self.length, *window, *self.row, *classes)

    @property
    def table_rows(self) -> int:
        """From the first that it reads to the last."""
        return (self.length - 1) * self.stride + max(self.window - 1, 0) * self.dilation + 1

    def select(self, samples: range) -> View:
        first = self.first + samples.start * self.stride
        return self._replace(length=len(samples), first=first, stride=self.stride * samples.step)

    def trimmed(self) -> View:
        """The same, on only the rows that it needs."""
        if self.table.is_uploaded or self.table_rows == self.table.shape[0]:
            return self
        table = self.table.cut(self.first, self.first + self.table_rows)
        return self._replace(table=table, first=0)

    def read_elements(self, samples: Rows) -> Array:
        """The table's own elements, before any is made one-hot."""
        if isinstance(samples, slice):
            if self.stride == 1 and not self.window:
                span = slice(self.first + samples.start, self.first + samples.stop)
                return self.table.read(span).reshape(-1, *self.row)
            samples = np.arange(samples.start, samples.stop)
        rows = self.first + samples * self.stride
        if self.window:
            rows = rows[:, None] + np.arange(self.window) * self.dilation
        return self.table.read(rows.reshape(-1)).reshape(*rows.shape, *self.row)

    def expand(self, elements: Array) -> Array:
        if not self.classes:
            return elements
        one_hot: Array = elements[..., None] == np.arange(self.classes)
        return one_hot


class LazyArray:
    """An array whose rows are made when they are needed. A slice of it is lazy too.

    `fit`, `evaluate` and `predict` take one wherever they take an array.
    """

    def __init__(self, view: View) -> None:
        self._view = view

    def __repr__(self) -> str:
        return f"<{type(self).__name__} shape={self.shape}, dtype={self.dtype}>"

    def __len__(self) -> int:
        return self._view.length

    def __iter__(self) -> Iterator[Array]:
        for span in block_spans(self.shape):
            yield from self._read(span)

    def __getitem__(self, key: Any) -> Any:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, slice):
            samples = range(len(self))[first]
            if not rest and samples and samples.step > 0:
                return LazyArray(self._view.select(samples))
            first = np.arange(samples.start, samples.stop, samples.step)
        if isinstance(first, numbers.Integral):
            return self._read(self._indices([first]))[(0, *rest)]
        if first is None or first is Ellipsis or any(map(np.ndim, rest)) or np.ndim(first) != 1:
            return np.asarray(self)[key]
        return self._read(self._indices(first))[(slice(None), *rest)]

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        whole = self._allocate(len(self), np.dtype(dtype or self.dtype))
        for span in block_spans(self.shape):
            whole[span] = self._read(span)
        return whole

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(FLOAT32) if self._view.classes else self._view.table.dtype

    @property
    def source(self) -> Any:
        """The array that it is made from."""
        return self._view.table.source

    def _indices(self, given: Any) -> Array:
        indices = np.asarray(given)
        if indices.dtype.kind == "b" and len(indices) == len(self):
            return np.flatnonzero(indices)
        if indices.size and (
            indices.dtype.kind not in "iu"
            or indices.min() < -len(self)
            or indices.max() >= len(self)
        ):
            raise BadIndexError(
                f"{given!r} does not index {len(self)} rows", "Give whole numbers below that."
            )
        return indices.astype(np.int64) % len(self)

    def _read(self, samples: Rows) -> Array:
        count = samples.stop - samples.start if isinstance(samples, slice) else len(samples)
        rows = self._allocate(count, self.dtype)
        if count:
            rows[...] = self._view.expand(self._view.read_elements(samples))
        return rows

    def _allocate(self, count: int, dtype: np.dtype[Any]) -> Array:
        shape = (count, *self.shape[1:])
        needed = math.prod(shape) * dtype.itemsize
        memory = _machine_bytes()
        if needed <= memory:
            return np.empty(shape, dtype)
        remedy = "Give it to fit as it is, which makes a batch at a time."
        if self._view.classes:
            remedy += " Or use integer targets, with sparse_categorical_crossentropy."
        refusal = ResourceExhaustedError(
            f"An array of shape {shape} would take {size_text(needed)}, "
            f"and this machine has {size_text(memory)}",
            remedy,
        )
        refusal.needed_bytes, refusal.available_bytes = needed, memory
        raise refusal


def _machine_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def as_view(name: str, values: Any) -> View:
    if not isinstance(values, LazyArray):
        table = as_table(name, values)
        return View(table, table.shape[0], table.shape[1:])
    table = values._view.table
    if table.is_as_uploaded and not table.is_as_uploaded():
        table.is_as_uploaded = None
    # A new table has learnt nothing, and the user may have changed the array since.
    return values._view._replace(table=table if table.is_uploaded else table.cut(0, table.shape[0]))


def windows_of(name: str, view: View, length: int, stride: int, dilation: int) -> View:
    if view.window:
        raise InvalidArgumentError(f"{name} is already made of windows", "Give its source.")
    count = len(range(0, view.length - (length - 1) * dilation, stride))
    if not count:
        raise InvalidArgumentError(
            f"{name} has {view.length} rows, and a window spans {(length - 1) * dilation + 1}",
            "Give more data, or shorter windows.",
        )
    return view._replace(
        length=count, window=length, stride=view.stride * stride, dilation=view.stride * dilation
    )
