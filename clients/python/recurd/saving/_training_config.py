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


def from_training_config(training: Config) -> Config:
    return training | {"optimizer": training.get("optimizer_config")}


def upgraded_compile_config(compiled: Config) -> Config:
    """Keras 2's, as Keras 3 would have written it."""
    return compiled | {
        "optimizer": _map(_upgraded_optimizer, compiled.get("optimizer")),
        "loss": _map(_upgraded_loss, compiled.get("loss")),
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


def _upgraded_optimizer(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    config = dict(entry["config"])
    if "lr" in config:
        config["learning_rate"] = config.pop("lr")
    if not config.get("use_ema"):
        config = {key: each for key, each in config.items() if not key.startswith("ema_")}
    if entry["class_name"].endswith("Nadam"):
        # Both were at times the decay of its momentum, which Keras 3 has fixed.
        config = {k: v for k, v in config.items() if k not in ("schedule_decay", "decay")}
    return {"class_name": entry["class_name"].rpartition(">")[2], "config": config}


def _upgraded_loss(entry: Any) -> Any:
    config = entry.get("config") if isinstance(entry, dict) else None
    if not isinstance(config, dict):
        return entry
    config = {key: each for key, each in config.items() if key != "fn"}
    if config.get("reduction") == "auto":
        config["reduction"] = "sum_over_batch_size"
    return {**entry, "config": config}
