"""One weight for a sample applies to all its steps. Keras would spread the weights along time."""

from __future__ import annotations

from typing import Any

from keras.src import metrics, ops
from keras.src.losses import loss
from keras.src.metrics import confusion_metrics

from keras_recurd.src.patching import replaces
from recurd._ops._core import may_equal
from recurd.errors import InvalidArgumentError

_COUNTS = (
    confusion_metrics._ConfusionMatrixConditionCount,
    confusion_metrics.SensitivitySpecificityBase,
)


@replaces("reduce_weighted_values", loss)
def _reduce(original: Any, values: Any, sample_weight: Any = None, *args: Any, **kw: Any) -> Any:
    if sample_weight is None:
        return original(values, None, *args, **kw)
    values, weights = ops.convert_to_tensor(values), ops.convert_to_tensor(sample_weight)
    if 0 < values.ndim < weights.ndim and not may_equal(weights.shape[values.ndim :], (1,)):
        raise InvalidArgumentError(
            f"The loss takes weights of shape {values.shape}, but they have shape {weights.shape}",
            "Give a weight for each sample, or for each step if there is a loss at each step.",
        )
    if 0 < weights.ndim < values.ndim:
        weights = ops.expand_dims(weights, list(range(weights.ndim, values.ndim)))
        weights = ops.broadcast_to(weights, ops.shape(values))
    return original(values, weights, *args, **kw)


@replaces("update_state", metrics.Precision, metrics.Recall, metrics.AUC, *_COUNTS)
def _count(original: Any, metric: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
    if getattr(sample_weight, "ndim", 0) == 1 and (rank := getattr(y_pred, "ndim", 0)) > 2:
        sample_weight = ops.expand_dims(sample_weight, list(range(1, rank)))
    return original(metric, y_true, y_pred, sample_weight)
