"""What `compile` was given, as the older .h5 file holds it."""

from __future__ import annotations

from typing import Any

from recurd import losses, metrics
from recurd._serialization import Config, serialize
from recurd.models._objective import _map

# Their meaning depends on the targets, so they stay names.
_VAGUE_NAMES = ("accuracy", "acc", "crossentropy", "ce")


def to_training_config(compiled: Config) -> Config:
    """Keras cannot read an abbreviation such as "mse" back from this format, so none is written."""
    optimizer = compiled["optimizer"]
    return {
        "optimizer_config": {key: optimizer[key] for key in ("class_name", "config")},
        "loss": _map(_spelt_out_loss, compiled["loss"]),
        "loss_weights": compiled["loss_weights"],
        "metrics": _map(_spelt_out_metric, compiled["metrics"]),
        "weighted_metrics": _map(_spelt_out_metric, compiled["weighted_metrics"]),
    }


def _spelt_out_loss(loss: Any) -> Any:
    if not isinstance(loss, str) or loss in _VAGUE_NAMES:
        return loss
    found = losses.get(loss)
    return serialize(found) if isinstance(found, losses.Loss) else found.__name__


def _spelt_out_metric(metric: Any) -> Any:
    if not isinstance(metric, str) or metric in _VAGUE_NAMES:
        return metric
    found = metrics.get(metric)
    if not isinstance(found, metrics.Metric):
        found = metrics.MeanMetricWrapper(found)
    found.name = metric
    return serialize(found)
