"""The samples for a graph's inputs, and their batches as the stream carries them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from recurd._arrays import is_all_finite, is_not_finite
from recurd._data.order import Order
from recurd._data.views import View
from recurd._mapped import Rows
from recurd._transport.stream import PAYLOAD_BYTES
from recurd._types import ELEMENT_BYTES, FLOAT32, Array, TensorType
from recurd.errors import InvalidArgumentError

# Leaves room for a command in the same message.
_CHUNK_ELEMENTS = (PAYLOAD_BYTES - 1024) // ELEMENT_BYTES
# Sending a column of a batch by itself takes as long as copying this many.
_UNCOPIED_ELEMENTS = 24_000


class Rule(NamedTuple):
    """What a column may hold: finite floats, or the whole numbers in `allowed`."""

    allowed: range | None = None
    objection: str = "which is not a finite float32"
    remedy: str = "Remove or fill in such values."

    @staticmethod
    def of_classes(classes: int) -> Rule:
        return Rule(
            range(classes),
            f"but there are {classes} classes",
            f"Use whole numbers from 0 to {classes - 1}.",
        )

    @staticmethod
    def of_rows(rows: int) -> Rule:
        return Rule(
            range(rows),
            f"but the Embedding has {rows} rows",
            f"Use whole numbers from 0 to {rows - 1}, or raise input_dim. "
            "Pad with 0, and set mask_zero=True to skip the padding.",
        )

    @staticmethod
    def of_targets(classes: int) -> Rule:
        return Rule(
            range(classes),
            f"but the model has {classes} classes",
            f"Use whole numbers from 0 to {classes - 1}, or widen the last layer.",
        )

    def admits(self, values: Array, dtype: npt.DTypeLike) -> bool:
        """Whether none is bad. It is quickest if they are of `dtype`, which the daemon takes."""
        if self.allowed is None and values.dtype == dtype:
            return is_all_finite(values)
        if self.allowed is not None and values.dtype.kind in "iu":
            return int(values.min()) in self.allowed and int(values.max()) in self.allowed
        return not self.is_bad(values).any()

    def is_bad(self, values: Array) -> Array:
        if self.allowed is None:
            return is_not_finite(values)
        # In float32, the limit itself could be rounded.
        wide = values.astype(np.float64)
        good = (wide >= self.allowed.start) & (wide < self.allowed.stop) & (wide == np.rint(wide))
        bad: Array = ~good
        return bad


@dataclass
class Column:
    """One of a graph's inputs. `row` is one sample as the graph takes it."""

    name: str
    view: View
    row: TensorType
    rule: Rule
    checked: bool = False

    def check(self) -> None:
        """Refuses a bad value anywhere. Most of the work is one minimum and one maximum."""
        table, allowed = self.view.table, self.rule.allowed
        if allowed is not None:
            low, high = table.bounds()
            good = allowed.start <= low and high < allowed.stop and table.integrality()[0]
        else:
            good = table.is_finite()
        flaw = None if good else table.describe_first(self.name, self.rule.is_bad)
        if flaw:
            raise InvalidArgumentError(f"{flaw}, {self.rule.objection}", self.rule.remedy)
        self.checked = True

    def read(self, samples: Rows) -> Array:
        elements = self.view.read_elements(samples)
        if not self.checked and self.rule.is_bad(elements).any():
            self.check()
        return self.view.expand(elements)


class Samples:
    """`layout` says what the columns stand for. Samples with equal layouts share a step."""

    def __init__(self, columns: Sequence[Column], layout: Hashable = ()) -> None:
        self.columns = columns
        self.layout = layout
        self.count = columns[0].view.length
        self.row_size = sum(column.row.size for column in columns)

    def check(self) -> None:
        for column in self.columns:
            if not column.checked:
                column.check()

    def select(self, samples: range) -> Samples:
        columns = [replace(column, view=column.view.select(samples)) for column in self.columns]
        return Samples(columns, self.layout)


class Run(NamedTuple):
    """Consecutive batches of one size, from place `first` in an order."""

    samples: Samples
    order: Order
    first: int
    steps: int
    batch_size: int

    @staticmethod
    def whole(samples: Samples) -> Run:
        return Run(samples, Order(samples.count), 0, 1, samples.count)

    def types(self) -> list[TensorType]:
        rows = (column.row for column in self.samples.columns)
        return [TensorType(row.dtype, (self.batch_size, *row.shape)) for row in rows]

    def first_batch(self) -> list[Array]:
        rows = self.order.rows(self.first, self.batch_size)
        return [
            np.asarray(column.read(rows), kind.dtype).reshape(kind.shape)
            for column, kind in zip(self.samples.columns, self.types())
        ]

    def chunks(self) -> Iterator[Array]:
        """Contiguous pieces of about a message, or of one sample if that is larger.

        Those of a single step are copies, since a generator may fill its array again before they
        have been sent. Longer runs are cut from arrays, and are sent before any callback is called.
        """
        elements = self.batch_size * self.samples.row_size
        is_large = elements >= _UNCOPIED_ELEMENTS * len(self.samples.columns)
        steps_per_chunk = 0 if is_large and self.steps > 1 else _CHUNK_ELEMENTS // elements
        for step in range(0, self.steps, steps_per_chunk or 1):
            first = self.first + step * self.batch_size
            if steps_per_chunk:
                yield self._interleaved(first, min(steps_per_chunk, self.steps - step))
            else:
                yield from self._pieces_of_step(first)

    def _interleaved(self, first: int, steps: int) -> Array:
        rows = self.order.rows(first, steps * self.batch_size)
        chunk, offset = np.empty((steps, self.batch_size * self.samples.row_size), FLOAT32), 0
        for column in self.samples.columns:
            values, width = column.read(rows), self.batch_size * column.row.size
            # Both reshapes only split an axis, which makes a view whatever the strides.
            shape = (steps, self.batch_size, *values.shape[1:])
            target = chunk[:, offset : offset + width].view(column.row.dtype).reshape(shape)
            target[...] = values.reshape(shape)
            offset += width
        return chunk

    def _pieces_of_step(self, first: int) -> Iterator[Array]:
        for column in self.samples.columns:
            length = max(1, _CHUNK_ELEMENTS // column.row.size)
            for start in range(0, self.batch_size, length):
                rows = self.order.rows(first + start, min(length, self.batch_size - start))
                # Rows that are picked one by one have been copied already.
                convert = np.array if self.steps == 1 and isinstance(rows, slice) else np.asarray
                yield convert(column.read(rows), column.row.dtype, order="C")
