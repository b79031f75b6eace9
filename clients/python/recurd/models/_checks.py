"""Refuses data that does not suit a model, before any step runs."""

from __future__ import annotations

import math

from recurd._arguments import fraction
from recurd._data.samples import Column, Rule, Samples
from recurd._data.views import View
from recurd._types import FLOAT32, INT32, Shape, TensorType
from recurd.errors import InvalidArgumentError
from recurd.models._interface import Spec

_ANY_INT32 = Rule(range(-(2**31), 2**31), "but the input takes int32", "Give whole numbers.")


def reconciled(row: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    """Keras adds or drops a last axis of length 1."""
    if len(row) == len(wanted) - 1 and wanted[-1] == 1:
        row = (*row, 1)
    elif len(row) == len(wanted) + 1 and row[-1] == 1:
        row = row[:-1]
    fits = len(row) == len(wanted) and all(b in (a, None) for a, b in zip(row, wanted))
    return row if fits else None


def _column(name: str, view: View, row: TensorType, rule: Rule | None = None) -> Column:
    if view.classes:
        rule = Rule.of_classes(view.classes)
    # Positions are those in the array that the user made.
    if view.shape != view.table.shape or view.classes:
        name += ".source"
    return Column(name, view.trimmed(), row, rule or (_ANY_INT32 if row.dtype == INT32 else Rule()))


def feature_column(name: str, x: View, spec: Spec) -> Column:
    row = reconciled(x.shape[1:], spec.shape[1:])
    if row is None:
        raise InvalidArgumentError(
            f"The model takes inputs of shape {(None, *spec.shape[1:])}, "
            f"but {name} has shape {x.shape}",
            "Reshape the data, or build the model for its shape.",
        )
    rule = None
    if spec.ids:
        rule = Rule(
            range(spec.ids),
            f"but the Embedding has {spec.ids} rows",
            f"Use whole numbers from 0 to {spec.ids - 1}, or raise input_dim. "
            "Pad with 0, and set mask_zero=True to skip the padding.",
        )
    return _column(name, x, TensorType(spec.dtype, row), rule)


def target_column(name: str, y: View, spec: Spec, output_shape: Shape) -> Column:
    row = reconciled(y.shape[1:], spec.shape[1:]) if spec.shape else y.shape[1:]
    if row is None:
        remedy = "Change the last layer's units or return_sequences, or reshape the targets."
        if spec.ids and y.shape[1:] == output_shape[1:]:
            remedy = "For one-hot targets use categorical_crossentropy."
        elif not spec.ids and reconciled(y.shape[1:], output_shape[1:-1]) is not None:
            remedy += " For class numbers use sparse_categorical_crossentropy."
        raise InvalidArgumentError(
            f"Predictions of shape {(y.length, *output_shape[1:])} need targets of shape "
            f"{(y.length, *spec.shape[1:])}, but {name} has shape {y.shape}",
            remedy,
        )
    rule = None
    if spec.ids:
        rule = Rule(
            range(spec.ids),
            f"but the model has {spec.ids} classes",
            f"Use whole numbers from 0 to {spec.ids - 1}, or widen the last layer.",
            spec.ignored,
        )
    return _column(name, y, TensorType(spec.dtype, row), rule)


def weight_column(name: str, weights: View, output_shape: Shape) -> Column:
    """A weight is for a sample, or for one of its positions."""
    given = weights.shape[1:]
    positions = output_shape[1:-1]
    row = reconciled(given, positions[: len(given)])
    if row is None:
        row = reconciled(given, ())
    if row is None:
        shapes = {(weights.length, *positions[:rank]): 0 for rank in range(len(positions) + 1)}
        raise InvalidArgumentError(
            f"Predictions of shape {(weights.length, *output_shape[1:])} take weights of shape "
            f"{' or '.join(map(str, shapes))}, but {name} has shape {weights.shape}",
            "Give a weight for each sample, or for each of its steps.",
        )
    return _column(name, weights, TensorType(FLOAT32, row))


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
