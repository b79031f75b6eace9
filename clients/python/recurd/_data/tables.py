"""Whatever holds numbers in rows: arrays, memory maps, lists, pandas, HDF5, sparse matrices."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from recurd._arrays import (
    BLOCK_ELEMENTS,
    as_array,
    block_spans,
    describe_first_in,
    refuse_ragged,
    require_real,
)
from recurd._mapped import Rows, read_rows
from recurd._types import Array
from recurd.errors import InvalidArgumentError

_FINGERPRINT_ROWS = 5
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Table:
    """It remembers what it has learnt of its contents, so one is made for each use of the data."""

    def __init__(self, source: Any, shape: tuple[int, ...], dtype: Any) -> None:
        self.source = source
        self.shape = shape
        self.dtype = np.dtype(dtype)
        # Set while the user's upload stands for it: whether it still holds what was uploaded.
        self.is_as_uploaded: Callable[[], bool] | None = None
        # The SHA-256 of its contents as each type.
        self.digests: dict[str, str] = {}
        self._start = 0
        self._bounds: tuple[float, float] | None = None
        self._integrality: tuple[bool, bool] | None = None

    @property
    def is_uploaded(self) -> bool:
        return self.is_as_uploaded is not None

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    def cut(self, start: int, stop: int) -> Table:
        part = copy.copy(self)
        Table.__init__(part, self.source, (stop - start, *self.shape[1:]), self.dtype)
        part._start = self._start + start
        return part

    def read(self, rows: Rows) -> Array:
        if isinstance(rows, slice):
            return self._read(slice(rows.start + self._start, rows.stop + self._start))
        return self._read(rows + self._start if self._start else rows)

    def blocks(self, start: int = 0) -> Iterator[Array]:
        return map(self.read, block_spans(self.shape, start))

    def bounds(self) -> tuple[float, float]:
        """The least and the greatest element, or NaNs if there is one."""
        if self._bounds is None:
            low, high = math.inf, -math.inf
            for block in self.blocks():
                least = float(block.min())
                if math.isnan(least):
                    low = high = least
                    break
                low, high = min(low, least), max(high, float(block.max()))
            self._bounds = low, high
        return self._bounds

    def is_finite(self) -> bool:
        """As float32."""
        return self.dtype.kind != "f" or all(abs(x) <= _LARGEST_FLOAT32 for x in self.bounds())

    def integrality(self) -> tuple[bool, bool]:
        """Whether all are whole numbers, and if so whether one is -0.0, which no integer is."""
        if self._integrality is None:
            whole, negative_zero = True, False
            for block in self.blocks() if self.dtype.kind == "f" else ():
                whole = bool((block == np.rint(block)).all())
                if not whole:
                    break
                signs = np.count_nonzero(np.signbit(block))
                negative_zero |= bool(signs and signs > np.count_nonzero(block < 0))
            self._integrality = whole, negative_zero
        return self._integrality

    def describe_first(self, name: str, is_bad: Callable[[Array], Array]) -> str | None:
        """By its position in the user's array."""
        blocks = ((self._start + span.start, self.read(span)) for span in block_spans(self.shape))
        return describe_first_in(name, blocks, is_bad)

    def fingerprint(self) -> Hashable:
        """A cheap guess at its identity."""
        last = self.shape[0] - 1
        rows = (last * each // (_FINGERPRINT_ROWS - 1) for each in range(_FINGERPRINT_ROWS))
        return self.shape, *(hash(self.read(slice(row, row + 1)).tobytes()) for row in rows)

    def _read(self, rows: Rows) -> Array:
        raise NotImplementedError


class ArrayTable(Table):
    def __init__(self, array: Array) -> None:
        super().__init__(array, array.shape, array.dtype)

    def joined_with(self, other: Table) -> tuple[ArrayTable, int] | None:
        """If `other` begins at one of its rows in memory: both as one table, and that row."""
        if not isinstance(other, ArrayTable):
            return None
        mine, theirs = self.source[self._start :], other.source[other._start :]
        if (mine.dtype, mine.shape[1:], mine.strides) != (
            theirs.dtype,
            theirs.shape[1:],
            theirs.strides,
        ) or not mine.strides[0]:
            return None
        row, misfit = divmod(theirs.ctypes.data - mine.ctypes.data, mine.strides[0])
        if misfit or not 0 <= row < self.shape[0]:
            return None
        if row + other.shape[0] <= self.shape[0]:
            return self, row
        shape = (row + other.shape[0], *mine.shape[1:])
        return ArrayTable(np.lib.stride_tricks.as_strided(mine, shape, writeable=False)), row

    def _read(self, rows: Rows) -> Array:
        return read_rows(self.source, rows)


class _PandasTable(Table):
    def __init__(self, name: str, frame: Any) -> None:
        is_series = frame.ndim == 1
        for label, dtype in [(None, frame.dtype)] if is_series else frame.dtypes.items():
            require_real(name if is_series else f"{name}[{label!r}]", dtype)
        super().__init__(frame, frame.shape, np.float64)

    def _read(self, rows: Rows) -> Array:
        part = self.source.iloc[rows]
        # Through float64, a nullable column's missing value becomes NaN.
        return np.asarray(part.astype(np.float64))


class _IndexedTable(Table):
    """HDF5, Zarr, SciPy's sparse matrices: they give rows for a slice or for rising indices."""

    def _read(self, rows: Rows) -> Array:
        if isinstance(rows, slice):
            return self._dense(rows)
        rising, places = np.unique(rows, return_inverse=True)
        return self._dense(rising)[places]

    def _dense(self, rows: Rows) -> Array:
        part = self.source[rows]
        return np.asarray(part.toarray() if hasattr(part, "toarray") else part)


class _ListTable(Table):
    def __init__(self, name: str, rows: Any, row_shape: tuple[int, ...]) -> None:
        super().__init__(rows, (len(rows), *row_shape), np.float64)
        self._name = name

    def _read(self, rows: Rows) -> Array:
        part = self.source[rows] if isinstance(rows, slice) else [self.source[row] for row in rows]
        try:
            block = as_array(self._name, part)
        except InvalidArgumentError:
            refuse_ragged(self._name, self.source)
            raise
        if block.shape[1:] != self.shape[1:]:
            refuse_ragged(self._name, self.source)
        return block.astype(self.dtype, copy=False)


def as_table(name: str, values: Any) -> Table:
    if values is None:
        raise InvalidArgumentError(f"{name} is missing", "Give an array with a row per sample.")
    table = _any_table(name, values)
    if not table.shape or 0 in table.shape:
        raise InvalidArgumentError(
            f"{name} has shape {table.shape}, so it holds no samples",
            "Give an array with a row per sample.",
        )
    return table


def _any_table(name: str, values: Any) -> Table:
    dtype = getattr(values, "dtype", None)
    holds_objects = isinstance(dtype, np.dtype) and dtype.kind == "O"
    if isinstance(values, np.ndarray) and not holds_objects:
        # A masked array's gaps hold any old values.
        if hasattr(values, "mask") and np.any(values.mask):
            raise InvalidArgumentError(f"{name} has masked elements", "Give its filled(value).")
        require_real(name, dtype)
        return ArrayTable(np.asarray(values))
    if hasattr(values, "iloc"):
        if not holds_objects:
            return _PandasTable(name, values)
        values = values.to_numpy()
    if (isinstance(values, (list, tuple)) or (holds_objects and values.shape)) and len(values):
        first = as_array(f"{name}[0]", values[0])
        if first.size * len(values) > BLOCK_ELEMENTS:
            return _ListTable(name, values, first.shape)
    elif isinstance(dtype, np.dtype) and hasattr(values, "__getitem__") and values.shape:
        require_real(name, dtype)
        # Not every sparse format can be indexed.
        rows = values.tocsr() if hasattr(values, "tocsr") else values
        return _IndexedTable(rows, tuple(values.shape), dtype)
    return ArrayTable(as_array(name, values))
