"""Sample weights that are looked up from the targets, a batch at a time."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from recurd._data.samples import Column
from recurd._data.tables import Table
from recurd._mapped import Rows
from recurd._types import FLOAT32, Array
from recurd.errors import InvalidArgumentError


class ClassWeights(Table):
    """The weight of each target's class."""

    def __init__(self, targets: Column, holds_ids: bool, weights: Mapping[int, float]) -> None:
        view, row = targets.view, targets.row.shape
        self._is_one_hot = not holds_ids and not view.classes and row[-1:] not in ((), (1,))
        positions = row if holds_ids else row[:-1]
        super().__init__(view, (view.length, *positions), FLOAT32)
        self._classes = np.array(sorted(weights))
        self._weights = np.array([weights[each] for each in sorted(weights)], FLOAT32)
        self._rows_at_once = max(1, (1 << 17) // math.prod(row))

    def _read(self, rows: Rows) -> Array:
        if isinstance(rows, slice):
            rows = np.arange(rows.start, rows.stop)
        starts = range(0, len(rows), self._rows_at_once)
        return np.concatenate([self._look_up(rows[at:][: self._rows_at_once]) for at in starts])

    def _look_up(self, rows: Array) -> Array:
        targets = self.source.read_elements(rows)
        ids = targets.argmax(-1) if self._is_one_hot else np.rint(targets.astype(np.float64))
        places = np.searchsorted(self._classes, ids).clip(max=len(self._classes) - 1)
        weights = np.where(self._classes[places] == ids, self._weights[places], np.float32(1))
        return weights.reshape(-1, *self.shape[1:])


def checked_class_weights(given: Any) -> dict[int, float]:
    if isinstance(given, Mapping) and all(
        isinstance(key, (numbers.Real, np.bool_))
        and float(key).is_integer()
        and isinstance(weight, numbers.Real)
        and math.isfinite(weight)
        for key, weight in given.items()
    ):
        return {int(key): float(weight) for key, weight in given.items()}
    raise InvalidArgumentError(
        f"`class_weight` is {given!r}",
        "Give a dict from class numbers to weights, such as dict(enumerate(weights)).",
    )
