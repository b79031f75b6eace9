"""Crossentropies, on the daemon's fused losses where the logits are known, and CTC."""

from __future__ import annotations

from typing import Any

from keras.src.backend.config import epsilon

from recurd import _ops as ops
from recurd._ops._core import as_float, as_ids, may_equal, refuse
from recurd._reporting import warn
from recurd._tracer.tensor import Tensor, apply


def _scores(output: Any, from_logits: bool) -> tuple[Tensor, bool]:
    """The logits if they are known, since a loss of those is exact when it saturates."""
    tensor = as_float(output)
    if tensor.logits is None:
        return tensor, from_logits
    if from_logits:
        warn(
            "A crossentropy has from_logits=True, but its input comes from a softmax or sigmoid. "
            "The loss is taken from the values before that activation."
        )
    return tensor.logits, True


def _expect(target: Tensor, shape: tuple[int | None, ...], output: Tensor) -> None:
    if not may_equal(target.shape, shape):
        raise refuse(
            f"`target` has shape {target.shape}, and `output` has shape {output.shape}",
            "They must have the same shape, except that class numbers for a sparse loss lack the "
            "axis of the classes.",
        )


def _clipped(probabilities: Tensor) -> Tensor:
    return ops.clip(probabilities, epsilon(), 1 - epsilon())


def categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    shares, (scores, are_logits) = as_float(target), _scores(output, from_logits)
    _expect(shares, scores.shape, scores)
    shares, scores = ops.moveaxis(shares, axis, -1), ops.moveaxis(scores, axis, -1)
    if are_logits:
        return apply("softmax_crossentropy", scores, shares, shape=scores.shape[:-1])
    return -ops.sum(shares * ops.log(_clipped(scores / ops.sum(scores, -1, keepdims=True))), -1)


def sparse_categorical_crossentropy(
    target: Any, output: Any, from_logits: bool = False, axis: int = -1
) -> Tensor:
    ids, (scores, are_logits) = as_ids(target), _scores(output, from_logits)
    logits = ops.moveaxis(scores if are_logits else ops.log(_clipped(scores)), axis, -1)
    if ids.ndim == logits.ndim and ids.shape[-1] == 1:
        ids = ops.squeeze(ids, -1)
    _expect(ids, logits.shape[:-1], scores)
    return apply("sparse_softmax_crossentropy", logits, ids, shape=logits.shape[:-1])


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    truth, (scores, are_logits) = as_float(target), _scores(output, from_logits)
    _expect(truth, scores.shape, scores)
    if are_logits:
        # The fused loss takes a mean over the last axis, and this must not.
        operands = [ops.expand_dims(each, -1) for each in (scores, truth)]
        return apply("sigmoid_crossentropy", *operands, shape=scores.shape)
    probabilities = _clipped(scores)
    return -(truth * ops.log(probabilities) + (1 - truth) * ops.log(1 - probabilities))
