"""Scores over time, arranged for a plot."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recurd._display.markup import BLUE, ORANGE
from recurd._text import plain
from recurd._types import Array

# Positive values that span more than this factor would lie flat on a linear axis.
_LOGARITHMIC_SPAN = 100


class Curve(NamedTuple):
    """One that `is_faint` gives detail behind the others, and is left out of the legend."""

    label: str
    x: Array
    y: Array
    colour: str = BLUE
    is_faint: bool = False


class Chart(NamedTuple):
    title: str
    curves: list[Curve]

    def finite_values(self) -> Array:
        values = np.concatenate([each.y for each in self.curves])
        return values[np.isfinite(values)]

    def is_logarithmic(self) -> bool:
        values = self.finite_values()
        return bool(values.size) and 0 < values.min() < values.max() / _LOGARITHMIC_SPAN


def numbers_in(name: str, value: Any) -> dict[str, float]:
    """A score as named numbers: an array gives f1[0], f1[1], and what is not a number none."""
    if isinstance(value, float):
        return {name: value}
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return {}
    if array.dtype.kind not in "biuf":
        return {}
    return {
        f"{name}[{','.join(map(str, index))}]" if index else name: float(array[index])
        for index in np.ndindex(array.shape)
    }


class Series:
    """Each number's values, and the epochs, counted from 0, that gave them."""

    def __init__(self) -> None:
        self.epochs: dict[str, list[int]] = {}
        self.values: dict[str, list[float]] = {}

    def add(self, epoch: int, logs: Mapping[str, Any]) -> None:
        for score, value in logs.items():
            for name, number in numbers_in(str(score), value).items():
                self.epochs.setdefault(name, []).append(epoch)
                self.values.setdefault(name, []).append(number)

    def titles(self) -> list[str]:
        """One for a score and its validation. The loss comes first, and the rate last."""
        found = dict.fromkeys(name.removeprefix("val_") for name in self.values)
        return sorted(found, key=lambda title: {"loss": 0, "learning_rate": 2}.get(title, 1))

    def charts(self, titles: Iterable[str]) -> list[Chart]:
        """Their epochs count from 1, as the progress bar's do."""
        return [Chart(plain(title), self._curves(title)) for title in titles]

    def _curves(self, title: str) -> list[Curve]:
        kinds = ((title, "training", BLUE), (f"val_{title}", "validation", ORANGE))
        return [
            Curve(label, np.array(self.epochs[name]) + 1.0, np.array(self.values[name]), colour)
            for name, label, colour in kinds
            if name in self.values
        ]


def thinned(curve: Curve, limit: int) -> Curve:
    """At most `limit` points: the ends, and the lowest and highest of each stretch."""
    if len(curve.x) <= limit:
        return curve
    length = math.ceil(len(curve.x) / (limit // 2 - 1))
    kept = {0, len(curve.x) - 1}
    for start in range(0, len(curve.x), length):
        stretch = curve.y[start : start + length]
        kept |= {start + int(stretch.argmin()), start + int(stretch.argmax())}
    indices: Sequence[int] = sorted(kept)
    return curve._replace(x=curve.x[indices], y=curve.y[indices])
