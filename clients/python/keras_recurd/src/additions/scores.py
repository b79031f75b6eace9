"""The names of a model's scores, and the weight of each batch in them."""

from __future__ import annotations

from collections import Counter
from typing import Any

from keras.src import metrics, ops, tree
from keras.src.trainers.compile_utils import CompileLoss, CompileMetrics
from keras.src.utils.naming import to_snake_case

from keras_recurd.src.patching import replaces


@replaces("__init__", metrics.Metric)
def _init_metric(original: Any, metric: Any, dtype: Any = None, name: Any = None) -> None:
    original(metric, dtype, name)
    metric._has_default_name = not name


@replaces("__init__", CompileMetrics)
def _init(original: Any, owner: Any, *args: Any, **kwargs: Any) -> None:
    """In Keras a cell that is run again logs `auc_1`, and its callbacks find no `val_auc`."""
    original(owner, *args, **kwargs)
    given = tree.flatten([owner._user_metrics, owner._user_weighted_metrics])
    uses: Counter[str] = Counter()
    for metric in dict.fromkeys(x for x in given if getattr(x, "_has_default_name", False)):
        stem = to_snake_case(type(metric).__name__)
        metric.name = f"{stem}_{uses[stem]}" if uses[stem] else stem
        uses[stem] += 1


@replaces("_call_loss", CompileLoss)
def _call_loss(original: Any, owner: Any, loss: Any, y_true: Any, y_pred: Any, *rest: Any) -> Any:
    """Keras weights each output's loss by the batch's static size, which a trace may not have."""
    value = original(owner, loss, y_true, y_pred, *rest)
    if len(owner.metrics) > 1 and hasattr(value, "node") and not value.ndim:
        vars(value)["_rows"] = ops.shape(tree.flatten(y_pred)[0])[0]
    return value


@replaces("update_state", metrics.Mean)
def _update(original: Any, metric: Any, values: Any, sample_weight: Any = None) -> Any:
    rows = getattr(values, "_rows", None)
    return original(metric, values, rows if sample_weight is None else sample_weight)
