"""The losses as functions. Each leaves out the last axis of its arguments."""

from __future__ import annotations

import math
from typing import Any

from recurd import ops
from recurd._reporting import checked, warn
from recurd._tracer.tensor import Tensor, apply
from recurd._types import EPSILON
from recurd.losses._shapes import aligned, class_ids, spread
from recurd.ops._core import as_float


def _fused(operation: str, predictions: Tensor, targets: Tensor) -> Tensor:
    """One of the daemon's own losses, which do not broadcast."""
    if targets.shape != predictions.shape:
        targets, predictions = spread(targets, predictions), spread(predictions, targets)
    return apply(operation, predictions, targets, shape=predictions.shape[:-1])


def _to_last(x: Tensor, axis: int) -> Tensor:
    return x if axis in (-1, x.ndim - 1) else ops.moveaxis(x, axis, -1)


def _errors(y_true: Any, y_pred: Any) -> Tensor:
    targets, predictions = aligned(y_true, y_pred)
    return predictions - targets


def mean_squared_error(y_true: Any, y_pred: Any) -> Tensor:
    targets, predictions = aligned(y_true, y_pred)
    return _fused("mse", predictions, targets)


def mean_absolute_error(y_true: Any, y_pred: Any) -> Tensor:
    return ops.mean(ops.abs(_errors(y_true, y_pred)), axis=-1)


def mean_absolute_percentage_error(y_true: Any, y_pred: Any) -> Tensor:
    targets, predictions = aligned(y_true, y_pred)
    shares = ops.abs(predictions - targets) / ops.maximum(ops.abs(targets), EPSILON)
    return ops.mean(shares, axis=-1) * 100.0


def mean_squared_logarithmic_error(y_true: Any, y_pred: Any) -> Tensor:
    logs = (ops.log1p(ops.maximum(each, EPSILON)) for each in aligned(y_true, y_pred))
    return mean_squared_error(*logs)


@checked
def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Tensor:
    errors = _errors(y_true, y_pred)
    # Within the bounds this is half the square, and beyond them a line.
    bounded = ops.clip(errors, -delta, delta)
    return ops.mean(bounded * (errors - 0.5 * bounded), axis=-1)


def log_cosh(y_true: Any, y_pred: Any) -> Tensor:
    errors = _errors(y_true, y_pred)
    return ops.mean(ops.softplus(2.0 * errors) - errors, axis=-1) - math.log(2)


def cosine(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    targets, predictions = (
        each * ops.rsqrt(ops.maximum(ops.sum(ops.square(each), axis, keepdims=True), EPSILON**2))
        for each in aligned(y_true, y_pred)
    )
    return ops.sum(targets * predictions, axis=axis)


def cosine_similarity(y_true: Any, y_pred: Any, axis: int = -1) -> Tensor:
    """Negated, so that less is better."""
    return -cosine(y_true, y_pred, axis)


def _margins(y_true: Any, y_pred: Any) -> Tensor:
    targets, predictions = aligned(y_true, y_pred)
    # A batch whose labels are all 0 or 1 means -1 and 1.
    is_binary = ops.equal(ops.max(ops.abs(targets * (1.0 - targets))), 0.0)
    return ops.maximum(1.0 - ops.where(is_binary, 2.0 * targets - 1.0, targets) * predictions, 0.0)


def hinge(y_true: Any, y_pred: Any) -> Tensor:
    return ops.mean(_margins(y_true, y_pred), axis=-1)


def squared_hinge(y_true: Any, y_pred: Any) -> Tensor:
    return ops.mean(ops.square(_margins(y_true, y_pred)), axis=-1)


def categorical_hinge(y_true: Any, y_pred: Any) -> Tensor:
    targets, predictions = aligned(y_true, y_pred)
    right = targets * predictions
    lead = ops.sum(right, axis=-1) - ops.max(predictions - right, axis=-1)
    return ops.maximum(1.0 - lead, 0.0)


def kl_divergence(y_true: Any, y_pred: Any) -> Tensor:
    targets, predictions = (ops.clip(each, EPSILON, 1.0) for each in aligned(y_true, y_pred))
    return ops.sum(targets * ops.log(targets / predictions), axis=-1)


def poisson(y_true: Any, y_pred: Any) -> Tensor:
    counts, rates = aligned(y_true, y_pred)
    return ops.mean(rates - counts * ops.log(rates + EPSILON), axis=-1)


def _scores(y_pred: Any, from_logits: bool) -> tuple[Tensor, bool]:
    """The logits if they are known, since a loss of those is exact when it saturates."""
    predictions = as_float(y_pred)
    if predictions.logits is None:
        return predictions, from_logits
    if from_logits:
        warn(
            "A crossentropy has from_logits=True, but the model ends in a softmax or sigmoid. "
            "As in Keras, the loss is taken from the values before that activation."
        )
    return predictions.logits, True


def _clipped(probabilities: Tensor) -> Tensor:
    return ops.clip(probabilities, EPSILON, 1 - EPSILON)


def _smoothed(targets: Tensor, label_smoothing: float, classes: Any) -> Tensor:
    if not label_smoothing:
        return targets
    return targets * (1.0 - label_smoothing) + ops.divide(label_smoothing, classes)


def _binary_terms(targets: Tensor, scores: Tensor, are_logits: bool) -> Tensor:
    if are_logits:
        return ops.softplus(scores) - targets * scores
    p = _clipped(scores)
    return -(targets * ops.log(p) + (1.0 - targets) * ops.log(1.0 - p))


@checked
def binary_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    scores, are_logits = _scores(y_pred, from_logits)
    targets, scores = (_to_last(each, axis) for each in aligned(y_true, scores))
    targets = _smoothed(targets, label_smoothing, 2)
    if are_logits:
        return _fused("sigmoid_crossentropy", scores, targets)
    return ops.mean(_binary_terms(targets, scores, False), axis=-1)


@checked
def binary_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    scores, are_logits = _scores(y_pred, from_logits)
    targets, scores = aligned(y_true, scores)
    targets = _smoothed(targets, label_smoothing, 2)
    p = ops.sigmoid(scores) if are_logits else scores
    missed = targets * (1.0 - p) + (1.0 - targets) * p
    terms = ops.power(missed, gamma) * _binary_terms(targets, scores, are_logits)
    if apply_class_balancing:
        terms *= targets * (2 * alpha - 1) + (1 - alpha)
    return ops.mean(terms, axis=axis)


def _class_shares(
    y_true: Any, scores: Tensor, smoothing: float, axis: int
) -> tuple[Tensor, Tensor]:
    targets, scores = (_to_last(each, axis) for each in aligned(y_true, scores))
    if scores.shape[-1] == 1:
        warn("A categorical crossentropy of one class is always 0. Use binary_crossentropy.")
    return _smoothed(targets, smoothing, ops.shape(scores)[-1]), scores


def _normalised(scores: Tensor) -> Tensor:
    return _clipped(scores / ops.sum(scores, axis=-1, keepdims=True))


@checked
def categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    scores, are_logits = _scores(y_pred, from_logits)
    targets, scores = _class_shares(y_true, scores, label_smoothing, axis)
    if are_logits:
        return _fused("softmax_crossentropy", scores, targets)
    return -ops.sum(targets * ops.log(_normalised(scores)), axis=-1)


@checked
def categorical_focal_crossentropy(
    y_true: Any,
    y_pred: Any,
    alpha: Any = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Tensor:
    targets, scores = _class_shares(y_true, as_float(y_pred), label_smoothing, axis)
    p = _normalised(ops.softmax(scores) if from_logits else scores)
    return -ops.sum(targets * ops.log(p) * ops.power(1.0 - p, gamma) * as_float(alpha), axis=-1)


@checked
def sparse_categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Tensor:
    scores, are_logits = _scores(y_pred, from_logits)
    logits = _to_last(scores if are_logits else ops.log(_clipped(scores)), axis)
    ids = class_ids(y_true, logits)
    if ignore_class is None:
        return apply("sparse_softmax_crossentropy", logits, ids, shape=logits.shape[:-1])
    counted = ops.not_equal(ids, ignore_class)
    terms = sparse_categorical_crossentropy(ops.where(counted, ids, 0), logits, from_logits=True)
    return ops.where(counted, terms, 0.0).with_mask(counted)
