"""Refuses data that does not suit a model, before any step runs."""

from __future__ import annotations

import math
from typing import Any

from recurd._arguments import fraction
from recurd._data import Column, Samples, as_array, describe_first
from recurd._types import FLOAT32, INT32, Array, Shape, TensorType
from recurd.errors import InvalidArgumentError


def sample_array(name: str, values: Any) -> Array:
    if values is None:
        raise InvalidArgumentError(f"{name} is missing", "Give an array with a row per sample.")
    array = as_array(name, values)
    if array.ndim == 0 or array.size == 0:
        raise InvalidArgumentError(
            f"{name} has shape {array.shape}, so it holds no samples",
            "Give an array with a row per sample.",
        )
    return array


def feature_column(name: str, x: Array, input_shape: Shape) -> Column:
    row, wanted = x.shape[1:], input_shape[1:]
    # Keras adds or drops a last axis of length 1.
    if len(row) == len(wanted) - 1 and wanted[-1] == 1:
        row = (*row, 1)
    elif len(row) == len(wanted) + 1 and row[-1] == 1:
        row = row[:-1]
    if len(row) != len(wanted) or any(b not in (a, None) for a, b in zip(row, wanted)):
        raise InvalidArgumentError(
            f"The model takes inputs of shape {(None, *wanted)}, but {name} has shape {x.shape}",
            "Reshape the data, or build the model for its shape.",
        )
    return Column(name, x, TensorType(FLOAT32, row))


def target_column(name: str, y: Array, output_shape: tuple[int, ...], class_ids: bool) -> Column:
    """`output_shape` is that of the predictions for all the samples."""
    if len(y) != output_shape[0]:
        raise InvalidArgumentError(
            f"There are {output_shape[0]} samples, but {name} has {len(y)}",
            "Give one target for each sample.",
        )
    wanted = output_shape[:-1] if class_ids else output_shape
    if y.shape not in (wanted, (*wanted, 1)) and (*y.shape, 1) != wanted:
        remedy = "Change the last layer's units or return_sequences, or reshape the targets."
        if class_ids and y.shape == output_shape:
            remedy = "For one-hot targets use categorical_crossentropy."
        elif not class_ids and y.shape == output_shape[:-1] and y.dtype.kind in "iu":
            remedy += " For class numbers use sparse_categorical_crossentropy."
        raise InvalidArgumentError(
            f"Predictions of shape {output_shape} need targets of shape {wanted}, "
            f"but {name} has shape {y.shape}",
            remedy,
        )
    if class_ids:
        _check_class_ids(name, y, output_shape[-1])
    return Column(name, y, TensorType(INT32 if class_ids else FLOAT32, wanted[1:]))


def _check_class_ids(name: str, y: Array, classes: int) -> None:
    # The daemon checks the range too, but the cast to int32 would hide 1.5 or 2**32 from it.
    def is_bad(ids: Array) -> Array:
        good: Array = (ids >= 0) & (ids < classes)
        return ~(good & (ids == ids.round()) if ids.dtype.kind == "f" else good)

    flaw = describe_first(name, y, is_bad)
    if flaw:
        raise InvalidArgumentError(
            f"{flaw}, but the model has {classes} classes",
            f"Use whole numbers from 0 to {classes - 1}, or widen the last layer.",
        )


def split_for_validation(samples: Samples, validation_split: float) -> tuple[Samples, Samples]:
    cut = math.floor(samples.count * (1 - fraction("validation_split", validation_split)))
    if not 0 < cut < samples.count:
        raise InvalidArgumentError(
            f"validation_split={validation_split} of {samples.count} samples leaves "
            f"{cut} to train on and {samples.count - cut} to validate on",
            "Give more data, or another split.",
        )
    return samples.split(cut)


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
