"""Keras 2's ways of giving metrics to `compile`, and targets to a metric."""

from __future__ import annotations

from typing import Any

import keras
from keras.src.trainers.compile_utils import CompileMetrics, MetricsList
from keras.src.trainers.trainer import BaseTrainer

from keras_recurd.src.patching import replaces
from recurd._arguments import choose


def _for_each_output(metrics: Any, outputs: int) -> Any:
    """Keras 2 applied a flat list to every output. Keras 3 takes one that has an item for each."""
    is_flat = isinstance(metrics, (list, tuple)) and not any(map(keras.tree.is_nested, metrics))
    if not is_flat or outputs < 2 or len(metrics) in (0, outputs):
        return metrics
    return [
        [x.from_config(x.get_config()) if isinstance(x, keras.Metric) else x for x in metrics]
        for _ in range(outputs)
    ]


@replaces("compile", BaseTrainer)
def _compile(original: Any, model: Any, /, *args: Any, **options: Any) -> None:
    # The shape of the weights says whether they are for samples or for steps.
    mode = options.pop("sample_weight_mode", None) or "samplewise"
    choose("sample_weight_mode", mode, dict.fromkeys(["samplewise", "temporal"]))
    for name in options.keys() & {"metrics", "weighted_metrics"}:
        given = options[name]
        listed = [given] if isinstance(given, str) or callable(given) else given
        # Here, where the outputs are known, so that a saved file is in Keras 3's form.
        options[name] = _for_each_output(listed, len(getattr(model, "outputs", None) or ()))
    original(model, *args, **options)


@replaces("_build_metrics_set", CompileMetrics)
def _build_metrics(
    original: Any, owner: Any, given: Any, outputs: int, *args: Any, **named: Any
) -> Any:
    return original(owner, _for_each_output(given, outputs), outputs, *args, **named)


def _is_own(metric: Any) -> bool:
    function = getattr(metric, "_fn", None) or metric.update_state
    return not str(getattr(function, "__module__", "")).startswith("keras.")


def _shaped_like(y_true: Any, y_pred: Any) -> Any:
    """Adds or drops a last axis of length 1, over which `y_true - y_pred` would broadcast."""
    true, predicted = getattr(y_true, "shape", None), getattr(y_pred, "shape", None)
    if true is None or predicted is None:
        return y_true
    if tuple(predicted[len(true) :]) == (1,):
        return keras.ops.expand_dims(y_true, -1)
    return keras.ops.squeeze(y_true, -1) if tuple(true[len(predicted) :]) == (1,) else y_true


@replaces("update_state", MetricsList)
def _update(_: Any, listed: Any, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
    for metric in listed.metrics:
        targets = _shaped_like(y_true, y_pred) if _is_own(metric) else y_true
        metric.update_state(targets, y_pred, sample_weight=sample_weight)


@replaces("add_variable", keras.Metric)
def _add_variable(
    original: Any,
    metric: Any,
    shape: Any = (),
    initializer: Any = "zeros",
    *args: Any,
    **named: Any,
) -> Any:
    return original(metric, shape, initializer or "zeros", *args, **named)
