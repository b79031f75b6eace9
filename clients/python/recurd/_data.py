"""Users' arrays, checked and cut into batches without ever being copied whole."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple

import numpy as np

from recurd._remote.stream import PAYLOAD_BYTES
from recurd._types import ELEMENT_BYTES, FLOAT32, Array, TensorType
from recurd.errors import InvalidArgumentError, UnsupportedError

_SCAN_ELEMENTS = 1 << 18
_CHUNK_BYTES = PAYLOAD_BYTES - 1024  # Leaves room for a command in the same message.


def as_array(name: str, values: Any) -> Array:
    is_array_like = hasattr(values, "__array__") or isinstance(values, (Sequence, int, float))
    if not is_array_like or isinstance(values, Mapping):
        raise UnsupportedError(
            f"{name} is of type {type(values).__name__}, which is not supported",
            "Give a NumPy array.",
        )
    if isinstance(values, (list, tuple)):
        _refuse_ragged(name, values)
    try:
        array = np.asarray(values)
    except ValueError as failure:
        raise InvalidArgumentError(
            f"{name} is not an array: {failure}", "Pad its rows to one length."
        ) from None
    if array.dtype.kind not in "biuf":
        raise InvalidArgumentError(
            f"{name} holds {array.dtype}, not real numbers", "Convert it with astype('float32')."
        )
    return array


def _refuse_ragged(name: str, rows: Sequence[Any]) -> None:
    lengths = [len(row) if isinstance(row, (list, tuple)) or np.ndim(row) else 1 for row in rows]
    for index, length in enumerate(lengths):
        if length != lengths[0]:
            raise InvalidArgumentError(
                f"{name}[0] has length {lengths[0]}, but {name}[{index}] has length {length}",
                "Pad the rows to one length.",
            )


def describe_first(name: str, array: Array, is_bad: Callable[[Array], Array]) -> str | None:
    """Names the first element that `is_bad` marks, as in "x[3, 0] is nan"."""
    if array.ndim == 0:
        return f"{name} is {array}" if is_bad(array) else None
    rows = max(1, _SCAN_ELEMENTS // max(1, math.prod(array.shape[1:])))
    for start in range(0, len(array), rows):
        bad = is_bad(array[start : start + rows])
        if bad.any():
            row, *rest = np.unravel_index(bad.argmax(), bad.shape)
            position = (start + row, *rest)
            return f"{name}[{', '.join(map(str, position))}] is {array[position]}"
    return None


def describe_non_finite(name: str, array: Array) -> str | None:
    with np.errstate(over="ignore"):
        return describe_first(name, array, lambda part: ~np.isfinite(part.astype(FLOAT32)))


@dataclass(frozen=True)
class Column:
    """The samples for one of a graph's inputs. `row` is one sample as the graph takes it."""

    name: str
    array: Array
    row: TensorType


class Run(NamedTuple):
    """Consecutive batches of one size."""

    start: int
    steps: int
    batch_size: int


class Samples:
    """Arrays with a row for each sample."""

    def __init__(self, *columns: Column) -> None:
        self.columns = columns
        self.count = len(columns[0].array)

    def split(self, at: int) -> tuple[Samples, Samples]:
        head = [replace(column, array=column.array[:at]) for column in self.columns]
        tail = [
            replace(column, name=f"{column.name}[{at}:]", array=column.array[at:])
            for column in self.columns
        ]
        return Samples(*head), Samples(*tail)

    def runs(self, batch_size: int) -> list[Run]:
        """The full batches, and then the partial one."""
        steps, left = divmod(self.count, batch_size)
        runs = [Run(0, steps, batch_size), Run(self.count - left, 1, left)]
        return [run for run in runs if run.steps and run.batch_size]

    def batch_types(self, batch_size: int) -> list[TensorType]:
        return [TensorType(each.row.dtype, (batch_size, *each.row.shape)) for each in self.columns]

    def chunks(self, run: Run, order: Array | None = None) -> Iterator[Array]:
        """The run as the stream carries it, in pieces of about a message or else of one step."""
        step_elements = run.batch_size * sum(column.row.size for column in self.columns)
        steps_per_chunk = max(1, _CHUNK_BYTES // (step_elements * ELEMENT_BYTES))
        for first in range(0, run.steps, steps_per_chunk):
            steps = min(steps_per_chunk, run.steps - first)
            start = run.start + first * run.batch_size
            span = slice(start, start + steps * run.batch_size)
            chunk = np.empty((steps, step_elements), FLOAT32)
            self._interleave(chunk, span if order is None else order[span], run.batch_size)
            yield chunk

    def describe_non_finite(self) -> str | None:
        flaws = (describe_non_finite(column.name, column.array) for column in self.columns)
        return next(filter(None, flaws), None)

    def _interleave(self, chunk: Array, rows: slice | Array, batch_size: int) -> None:
        offset = 0
        for column in self.columns:
            # Both reshapes only split an axis, which makes a view whatever the strides.
            shape = (len(chunk), batch_size, *column.array.shape[1:])
            width = batch_size * column.row.size
            target = chunk[:, offset : offset + width].view(column.row.dtype).reshape(shape)
            # What overflows becomes infinite, which the daemon refuses.
            with np.errstate(over="ignore"):
                target[...] = column.array[rows].reshape(shape)
            offset += width
