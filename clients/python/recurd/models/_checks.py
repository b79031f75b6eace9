"""Refuses data that does not suit a model, before any step runs."""

from __future__ import annotations

from recurd._data.samples import Column, Rule
from recurd._data.views import View
from recurd._training.checks import column_of
from recurd._types import FLOAT32, Shape, TensorType
from recurd.errors import InvalidArgumentError
from recurd.models._interface import Spec


def reconciled(row: tuple[int, ...], wanted: Shape) -> tuple[int, ...] | None:
    """Keras adds or drops a last axis of length 1."""
    if len(row) == len(wanted) - 1 and wanted[-1] == 1:
        row = (*row, 1)
    elif len(row) == len(wanted) + 1 and row[-1] == 1:
        row = row[:-1]
    fits = len(row) == len(wanted) and all(b in (a, None) for a, b in zip(row, wanted))
    return row if fits else None


def feature_column(name: str, x: View, spec: Spec) -> Column:
    row = reconciled(x.shape[1:], spec.shape[1:])
    if row is None:
        raise InvalidArgumentError(
            f"The model takes inputs of shape {(None, *spec.shape[1:])}, "
            f"but {name} has shape {x.shape}",
            "Reshape the data, or build the model for its shape.",
        )
    rule = Rule.of_rows(spec.ids) if spec.ids else None
    return column_of(name, x, TensorType(spec.dtype, row), rule)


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
    rule = Rule.of_targets(spec.ids, spec.ignored) if spec.ids else None
    return column_of(name, y, TensorType(spec.dtype, row), rule)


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
    return column_of(name, weights, TensorType(FLOAT32, row))
