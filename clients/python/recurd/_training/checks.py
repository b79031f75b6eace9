"""Checks of the data that hold for any model."""

from __future__ import annotations

import math

from recurd._arguments import fraction
from recurd._data.samples import Column, Rule, Samples
from recurd._data.views import View
from recurd._types import INT32, TensorType
from recurd.errors import InvalidArgumentError

ANY_INT32 = Rule(range(-(2**31), 2**31), "but the input takes int32", "Give whole numbers.")


def column_of(name: str, view: View, row: TensorType, rule: Rule | None = None) -> Column:
    if view.classes:
        rule = Rule.of_classes(view.classes)
    # Positions are those in the array that the user made.
    if view.shape != view.table.shape or view.classes:
        name += ".source"
    return Column(name, view.trimmed(), row, rule or (ANY_INT32 if row.dtype == INT32 else Rule()))


def check_count(name: str, view: View, count: int) -> None:
    if view.length != count:
        raise InvalidArgumentError(
            f"There are {count} samples, but {name} has {view.length}",
            "Give every array a row for each sample.",
        )


def split_for_validation(samples: Samples, validation_split: float) -> tuple[Samples, Samples]:
    cut = math.floor(samples.count * (1 - fraction("validation_split", validation_split)))
    if not 0 < cut < samples.count:
        raise InvalidArgumentError(
            f"validation_split={validation_split} of {samples.count} samples leaves "
            f"{cut} to train on and {samples.count - cut} to validate on",
            "Give more data, or another split.",
        )
    return samples.select(range(cut)), samples.select(range(cut, samples.count))


def check_stateful_batches(what: str, count: int, batch_size: int) -> None:
    if count % batch_size == 0:
        return
    fewer = count - count % batch_size
    counts = " or ".join(str(each) for each in (fewer, fewer + batch_size) if each)
    smaller = next(size for size in range(batch_size, 0, -1) if count % size == 0)
    raise InvalidArgumentError(
        f"The model is stateful, and {count} {what} do not divide into batches of {batch_size}",
        f"Use {counts} {what}, or build the model for batches of {smaller}.",
    )
