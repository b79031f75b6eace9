"""The counts behind Precision, Recall and AUC, with no copy of the data for each threshold."""

from __future__ import annotations

from typing import Any

from keras.src import ops
from keras.src.backend.common import KerasTensor
from keras.src.losses.loss import squeeze_or_expand_to_same_rank
from keras.src.metrics import metrics_utils
from keras.src.metrics.metrics_utils import ConfusionMatrix

from keras_recurd.src.patching import replaces
from recurd._ops._core import may_equal
from recurd._tracer.tensor import Tensor, apply
from recurd.errors import InvalidArgumentError

# Whether each counts the true labels, and whether it counts the predictions above the threshold.
_COUNTS = {
    ConfusionMatrix.TRUE_POSITIVES: (True, True),
    ConfusionMatrix.FALSE_POSITIVES: (False, True),
    ConfusionMatrix.FALSE_NEGATIVES: (True, False),
    ConfusionMatrix.TRUE_NEGATIVES: (False, False),
}


def _sums(x: Tensor, weights: Tensor, limits: Tensor, is_above: bool, by_label: bool) -> Any:
    """For each limit, the sum of the weights where `x` is above it, or else where it is not."""
    if by_label:
        chosen = ops.equal(x > ops.reshape(limits, (-1, 1, 1)), is_above)
        return ops.sum(ops.where(chosen, weights, 0.0), 1)
    above = apply("sum_above", x, weights, limits, shape=limits.shape)
    return above if is_above else ops.maximum(ops.sum(weights) - above, 0.0)


@replaces("update_confusion_matrix_variables", metrics_utils)
def _count(
    original: Any,
    variables_to_update: Any,
    y_true: Any,
    y_pred: Any,
    thresholds: Any,
    top_k: int | None = None,
    class_id: int | None = None,
    sample_weight: Any = None,
    multi_label: bool = False,
    label_weights: Any = None,
    thresholds_distributed_evenly: bool = False,
) -> Any:
    is_known = variables_to_update and variables_to_update.keys() <= _COUNTS.keys()
    lacks_classes = class_id is not None and ops.ndim(y_pred) == 1
    is_wrong = not is_known or lacks_classes or (multi_label and label_weights is not None)
    if is_wrong or isinstance(y_pred, KerasTensor):
        options = (top_k, class_id, sample_weight, multi_label, label_weights)
        arguments = (variables_to_update, y_true, y_pred, thresholds, *options)
        return original(*arguments, thresholds_distributed_evenly)
    x, labels = squeeze_or_expand_to_same_rank(
        ops.cast(y_pred, "float32"), ops.cast(y_true, "bool")
    )
    if not may_equal(x.shape, labels.shape):
        raise InvalidArgumentError(
            f"A metric was given predictions of shape {x.shape} and labels of shape {labels.shape}",
            "Give a label, 0 or 1, for each prediction.",
        )
    weights = ops.convert_to_tensor(1.0)
    if sample_weight is not None:
        weights = ops.expand_dims(ops.cast(sample_weight, "float32"), -1)
        _, weights = squeeze_or_expand_to_same_rank(labels, weights, expand_rank_1=False)
    if top_k is not None:
        x = metrics_utils._filter_top_k(x, top_k)
    if class_id is not None:
        x, labels = x[..., class_id, None], labels[..., class_id, None]
    if label_weights is not None:
        weights = weights * ops.cast(label_weights, "float32")
    if thresholds_distributed_evenly:
        x = ops.clip(x, 0.0, 1.0)
    limits = ops.convert_to_tensor(thresholds, "float32")
    for condition, variable in variables_to_update.items():
        is_true, is_above = _COUNTS[condition]
        counted = ops.where(ops.equal(labels, is_true), weights, 0.0)
        variable.assign_add(_sums(x, counted, limits, is_above, multi_label))
    return None
