"""NaN and infinity in the data, which are legitimate as long as the program masks them.

The daemon takes only finite inputs. So a column that has others travels as two, which the step
divides: NaN is 0 / 0, infinity is 1 / 0, and any other value is itself over 1. What is too large
for float32 is infinite.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from recurd._arrays import is_not_finite
from recurd._data.samples import Column, Run, Samples
from recurd._data.tables import Table
from recurd._mapped import Rows
from recurd._types import Array
from recurd.errors import InvalidArgumentError


class _Numerators(Table):
    def __init__(self, table: Table) -> None:
        super().__init__(table, table.shape, table.dtype)

    def _read(self, rows: Rows) -> Array:
        values = self.source.read(rows)
        finite: Array = np.where(is_not_finite(values), np.sign(np.nan_to_num(values)), values)
        return finite


class _Denominators(Table):
    def __init__(self, table: Table) -> None:
        super().__init__(table, table.shape, np.uint8)

    def _read(self, rows: Rows) -> Array:
        finite: Array = ~is_not_finite(self.source.read(rows))
        return finite.view(np.uint8)


def finite_columns(column: Column) -> list[Column]:
    """The column itself, or its numerators and denominators."""
    table = column.view.table
    if column.view.classes or table.is_finite():
        return [column]
    parts = (_Numerators(table), _Denominators(table))
    return [replace(column, view=column.view._replace(table=each)) for each in parts]


def has_non_finite(samples: Samples) -> bool:
    return any(isinstance(each.view.table, _Numerators) for each in samples.columns)


def describe(run: Run, first: int, count: int) -> list[str]:
    """For each column, its first value that is not finite among so many of the run's samples."""
    rows = run.order.rows(run.first + first, count)
    samples = np.sort(np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)
    found = []
    for column in run.samples.columns:
        view = column.view
        if not isinstance(view.table, _Numerators):
            continue
        table = view.table.source
        values = view._replace(table=table).read_elements(samples)
        if (bad := is_not_finite(values)).any():
            place = np.unravel_index(bad.argmax(), bad.shape)
            row = table._start + view.first + samples[place[0]] * view.stride
            row += place[1] * view.dilation if view.window else 0
            position = (row, *place[2 if view.window else 1 :])
            found.append(f"{column.name}[{', '.join(map(str, position))}] is {values[place]}")
    return found


def refusal(flaws: list[str], result: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{' and '.join(flaws)}, and {result} is not finite",
        "Remove or fill in such values, or mask them with ops.where before any arithmetic.",
    )
