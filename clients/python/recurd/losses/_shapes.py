"""Lines targets and weights up with predictions. What would broadcast by accident is refused."""

from __future__ import annotations

from typing import Any

from recurd import ops
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError
from recurd.ops._core import as_float, as_ids


def same_rank(y_true: Tensor, y_pred: Tensor) -> tuple[Tensor, Tensor]:
    """Keras's rule when one has a spare last axis of length 1: drop it, or add it to a vector."""
    pair = [y_true, y_pred]
    for longer, shorter in ((0, 1), (1, 0)):
        if pair[longer].ndim == pair[shorter].ndim + 1 and pair[longer].shape[-1] == 1:
            if pair[shorter].ndim == 1:
                pair[shorter] = ops.expand_dims(pair[shorter], -1)
            else:
                pair[longer] = ops.squeeze(pair[longer], -1)
    return pair[0], pair[1]


def aligned(y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor]:
    """Both as floats of one rank, for a comparison element by element."""
    targets, predictions = same_rank(as_float(y_true), as_float(y_pred))
    lengths = [{a, b} - {None, 1} for a, b in zip(targets.shape, predictions.shape)]
    if len({targets.ndim, predictions.ndim} - {0}) > 1 or any(len(each) > 1 for each in lengths):
        raise InvalidArgumentError(
            f"Targets of shape {targets.shape} cannot be compared with predictions of shape "
            f"{predictions.shape}",
            "Reshape the targets. For class numbers, use a loss or metric named sparse.",
        )
    return targets, predictions


def class_ids(y_true: Any, y_pred: Tensor) -> Tensor:
    """One int32 for each row of class scores."""
    ids = ops.convert_to_tensor(y_true)
    if ids.ndim == y_pred.ndim and ids.shape[-1] == 1:
        ids = ops.squeeze(ids, -1)
    if ids.ndim != y_pred.ndim - 1:
        raise InvalidArgumentError(
            f"Predictions of shape {y_pred.shape} need class numbers of shape "
            f"{y_pred.shape[:-1]}, but the targets have shape {ids.shape}",
            "For one-hot targets, use a loss or metric that is not named sparse.",
        )
    return as_ids(ids)


def weights_for(values: Tensor, weights: Any) -> Tensor:
    """Weights that broadcast over `values`. Their axes are its first ones: sample, then step."""
    result = as_float(weights)
    given = result.shape
    while result.ndim > values.ndim and result.shape[-1] == 1:
        result = ops.squeeze(result, -1)
    if result.ndim > values.ndim > 0:
        raise InvalidArgumentError(
            f"Sample weights of shape {given} cannot weigh terms of shape {values.shape}",
            "Give one weight for each sample.",
        )
    while 0 < result.ndim < values.ndim:
        result = ops.expand_dims(result, -1)
    return result


def spread(weights: Tensor, values: Tensor) -> Tensor:
    """What `weights_for` gave, repeated to the shape of `values`."""
    return weights if weights.shape == values.shape else weights * ops.ones_like(values)


def mask_for(values: Tensor, *masks: Tensor | None) -> Tensor | None:
    """1 where every mask allows a value. A mask over an axis that is gone says nothing."""
    combined = None
    for mask in masks:
        if mask is not None and mask.ndim <= values.ndim:
            allowed = weights_for(values, mask)
            combined = allowed if combined is None else combined * allowed
    return combined
