"""Metrics count each valid step once and no masked one, and "accuracy" compares a logit with 0."""

from __future__ import annotations

import functools
import types
from typing import Any

import numpy as np
from keras.src import backend, metrics, ops, tree
from keras.src.metrics import confusion_metrics, iou_metrics
from keras.src.metrics.accuracy_metrics import binary_accuracy
from keras.src.trainers import compile_utils

from keras_recurd.src.corrections.losses import is_logit, keras_name, step_terms
from keras_recurd.src.patching import replaces
from recurd._ops._following import MaskFollower
from recurd._ops._masking import as_padded_as, filled, has_steps, mask_of, step_weights
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import SCORES, Tensor

# Those that take no notice of a mask in Keras. The others are their subclasses, or means.
_IGNORING_MASKS = (
    *(metrics.RootMeanSquaredError, metrics.R2Score, metrics.FBetaScore),
    *(metrics.Precision, metrics.Recall, metrics.AUC, metrics.BinaryIoU),
    *(confusion_metrics._ConfusionMatrixConditionCount, iou_metrics._IoUBase),
    confusion_metrics.SensitivitySpecificityBase,
)


def _steps_as_samples(x: Tensor, mask: Tensor) -> Any:
    return ops.reshape(filled(x, mask), (-1, *(ops.shape(x)[mask.ndim :] or [1])))


@replaces("update_state", *_IGNORING_MASKS)
@changed(follower=None)
def _count_steps(
    original: Any, metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    mask = mask_of(y_pred)
    if mask is None or not has_steps(y_true := ops.convert_to_tensor(y_true), mask):
        return original(metric, y_true, y_pred, sample_weight)
    weights = ops.reshape(step_weights(sample_weight, mask, mask), (-1,))
    y_true, y_pred = _steps_as_samples(y_true, mask), _steps_as_samples(y_pred, mask)
    if isinstance(metric, iou_metrics._IoUBase):
        # It wants a weight for each element that it compares, and whole ones if it can have them.
        if metric.sparse_y_pred:
            weights = ops.broadcast_to(ops.expand_dims(weights, -1), ops.shape(y_pred))
        weights = ops.cast(weights, metric.dtype) if sample_weight is None else weights
    return original(metric, y_true, y_pred, weights)


@replaces("update_state", metrics.Mean, metrics.Sum)
@changed(follower=None)
def _add_steps(original: Any, metric: Any, values: Any, sample_weight: Any = None) -> Any:
    """Keras divides each batch's total and count by its length, padding and all."""
    mask = mask_of(values)
    if mask is None or not has_steps(values, mask):
        return original(metric, values, sample_weight)
    values = ops.cast(values, "float32")
    if sample_weight is not None and ops.convert_to_tensor(sample_weight).ndim > mask.ndim:
        weights = step_weights(sample_weight, values, mask)
        return original(metric, ops.ravel(filled(values, mask)), ops.ravel(weights))
    weights = step_weights(sample_weight, mask, mask)
    return original(metric, _steps_as_samples(values, mask), ops.ravel(weights))


@replaces("update_state", metrics.MeanMetricWrapper)
@changed(follower=None)
def _average_steps(
    original: Any, metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None
) -> Any:
    settings = metric._fn_kwargs
    if getattr(metric, "_follows_loss", False) and is_logit(y_pred):
        settings = settings | {"threshold": 0.0}
    elif mask_of(y_pred) is None:
        return original(metric, y_true, y_pred, sample_weight)
    compute = functools.partial(metric._fn, **settings)
    y_true = ops.convert_to_tensor(y_true)
    terms, mask = step_terms(compute, keras_name(metric._fn), y_true, y_pred)
    return metrics.Mean.update_state(metric, terms.with_mask(mask), sample_weight)


def _follow_masks(kind: type[Any], /, **options: Any) -> None:
    super(metrics.Metric, kind).__init_subclass__(**options)
    if "update_state" in vars(kind) and not keras_name(vars(kind)["update_state"]):
        replaces("update_state", kind)(_update_own)


metrics.Metric.__init_subclass__ = classmethod(_follow_masks)


def _update_own(original: Any, metric: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In the user's own metric, the targets and weights have the mask of the predictions."""
    masks = [each for each in map(mask_of, [*args, *kwargs.values()]) if each is not None]

    def masked(x: Any) -> Any:
        x = ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x
        return as_padded_as(x, masks[0]) if mask_of(x) is None else x

    if masks:
        with changed(follower=None):
            args, kwargs = tree.map_structure(masked, (args, kwargs))
    with changed(follower=MaskFollower(SCORES)):
        return original(metric, *args, **kwargs)


@replaces("size", backend.ops.numpy)
def _size(original: Any, x: Any) -> Any:
    """A loss or metric that counts its elements counts no padding."""
    if (
        context.follower
        and context.follower.name == SCORES
        and getattr(x, "mask", None) is not None
    ):
        return ops.sum(ops.ones_like(x, "int32").with_mask(x.mask))
    return original(x)


@replaces("result", metrics.R2Score)
def _adjusted_r2(original: Any, metric: Any) -> Any:
    """Keras branches on the number of samples, which a traced step does not know."""
    if not metric.num_regressors:
        return original(metric)
    unadjusted = types.SimpleNamespace(**vars(metric) | {"num_regressors": 0})
    score, freedom = original(unadjusted), metric.num_samples - 1 - metric.num_regressors
    adjusted = 1 - (1 - score) * (metric.num_samples - 1) / ops.maximum(freedom, 1)
    return ops.where(freedom > 0, adjusted, score)


@replaces("get_metric", compile_utils)
def _get_metric(original: Any, identifier: Any, y_true: Any, y_pred: Any) -> Any:
    """A binary accuracy that is given by name has no threshold of the user's choosing."""
    metric = original(identifier, y_true, y_pred)
    if isinstance(identifier, str) and getattr(metric, "_fn", None) is binary_accuracy:
        metric._follows_loss = True
    return metric
