"""Where the rows of predictions go."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recurd._data.samples import Run
from recurd._mapped import write_rows
from recurd._training.interface import Step
from recurd._transport.results import Receiver, RowReceiver, bytes_of
from recurd._types import Array, Shape
from recurd.errors import InvalidArgumentError


class _Output:
    """Gathers one output's rows: in the caller's array, or in a new one."""

    def __init__(self, count: int | None, array: Any = None) -> None:
        self.rows = 0
        self._count = count
        self._array = array
        self._is_callers = array is not None
        self._first: Array | None = None
        self._grown = bytearray()

    def add(self, rows: Array) -> None:
        if self._first is None:
            self._first = np.empty((0, *rows.shape[1:]), rows.dtype)
            if self._array is None and self._count:
                self._array = np.empty((self._count, *rows.shape[1:]), rows.dtype)
        if rows.shape[1:] != self._first.shape[1:]:
            raise InvalidArgumentError(
                f"Predictions have rows of shape {self._first.shape[1:]} and {rows.shape[1:]}, "
                "so they do not make one array",
                "Use predict_batches, or pad the batches to one length.",
            )
        start, self.rows = self.rows, self.rows + len(rows)
        if self._array is None:
            self._grown += bytes_of(np.ascontiguousarray(rows))
            return
        _check_shape(self._array, (self.rows, *rows.shape[1:]), exactly=False)
        if self._is_callers:
            _check_type(self._array)
            _check_exact(rows, self._array.dtype)
        write_rows(self._array, slice(start, self.rows), rows)

    def result(self) -> Any:
        assert self._first is not None
        if self._array is None:
            return np.frombuffer(self._grown, self._first.dtype).reshape(-1, *self._first.shape[1:])
        return self._array if len(self._array) == self.rows else self._array[: self.rows]

    def since(self, start: int) -> Array:
        return np.array(self.result()[start:])


class Outputs:
    """`on_rows` is told, on any thread, how many rows of the first output have come."""

    def __init__(
        self,
        count: int | None,
        destinations: Sequence[Any] = (),
        on_rows: Callable[[int], object] = int,
    ) -> None:
        self._count, self._on_rows = count, on_rows
        self.outputs = [_Output(count, array) for array in destinations]

    def receiver_for(self, step: Step, run: Run) -> Receiver:
        return RowReceiver(run.steps, self.add)

    def add(self, index: int, rows: Array) -> None:
        if index == len(self.outputs):
            self.outputs.append(_Output(self._count))
        self.outputs[index].add(rows)
        if index == 0:
            self._on_rows(len(rows))

    def results(self) -> list[Any]:
        return [output.result() for output in self.outputs]


def check_destination(array: Any, shape: Shape) -> None:
    _check_shape(array, shape, exactly=True)
    _check_type(array)


def _check_shape(array: Any, shape: Sequence[int | None], exactly: bool) -> None:
    given = tuple(getattr(array, "shape", ()))
    fits = len(given) == len(shape) and all(b in (a, None) for a, b in zip(given[1:], shape[1:]))
    if not fits or (shape[0] and (given[0] != shape[0] if exactly else given[0] < shape[0])):
        raise InvalidArgumentError(
            f"Predictions of shape {tuple(shape)} do not fit `out`, which has shape {given}",
            "Give an array of their shape.",
        )


def _check_type(array: Any) -> None:
    if isinstance(array, np.ndarray) and not (array.flags.writeable and array.dtype.kind == "f"):
        raise InvalidArgumentError(
            f"`out` is {'of type ' + str(array.dtype) if array.flags.writeable else 'read-only'}",
            "Give an array of floats that can be written.",
        )


def _check_exact(rows: Array, dtype: Any) -> None:
    if rows.dtype.kind == "i" and not np.array_equal(rows.astype(dtype), rows):
        raise InvalidArgumentError(
            f"The predictions are whole numbers that `out`, of type {dtype}, would round",
            "Give an array of float64.",
        )
