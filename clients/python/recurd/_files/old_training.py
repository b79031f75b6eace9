"""What `compile` was given, and the optimizer's state, as the older files hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from recurd._files.configs import Config
from recurd._files.hdf5 import Stored
from recurd._files.source import Source
from recurd._tracer.variable import Variable

# Keras 2 did not store the rate. Until 2.11 it listed one role for all weights, and then the next.
Order = Literal["keras 3", "keras 2.11", "keras 2"]


def order_of(source: Source, compiled: Config) -> Order:
    if not source.is_from_keras_2:
        return "keras 3"
    optimizer = compiled.get("optimizer")
    is_recent = not isinstance(optimizer, dict) or "use_ema" in optimizer["config"]
    return "keras 2.11" if is_recent else "keras 2"


def keras_2_state(
    iterations: Variable, slots: list[Variable], weight_count: int, stored: list[Stored]
) -> tuple[list[Variable], list[Stored]]:
    """An optimizer's variables that Keras 2 stored, and their values."""
    # Keras 2.2's RMSprop did not count its steps, and some optimizers kept slots they never used.
    variables = [iterations, *slots] if stored[0].shape == () else slots
    spare = len(stored) - len(variables)
    return variables, stored[: len(variables)] if spare == weight_count else stored


def upgraded_compile_config(compiled: Config) -> Config:
    """Keras 2's, as Keras 3 would have written it."""
    return compiled | {
        "optimizer": map_objects(_upgraded_optimizer, compiled.get("optimizer")),
        "loss": map_objects(_upgraded_loss, compiled.get("loss")),
    }


def map_objects(function: Callable[[Any], Any], nest: Any) -> Any:
    """Applies it to each name, and each described object, in lists and dictionaries of them."""
    if isinstance(nest, (list, tuple)):
        return [map_objects(function, each) for each in nest]
    if isinstance(nest, dict) and "class_name" not in nest:
        return {key: map_objects(function, each) for key, each in nest.items()}
    return None if nest is None else function(nest)


def _upgraded_optimizer(entry: Any) -> Any:
    if isinstance(entry, str):
        return entry
    config = dict(entry["config"])
    if "lr" in config:
        config["learning_rate"] = config.pop("lr")
    if not config.get("use_ema"):
        config = {key: each for key, each in config.items() if not key.startswith("ema_")}
    if entry["class_name"].endswith("Nadam") and "decay" in config:
        config.setdefault("schedule_decay", config.pop("decay"))  # It was that of its momentum.
    return {"class_name": entry["class_name"].rpartition(">")[2], "config": config}


def _upgraded_loss(entry: Any) -> Any:
    config = entry.get("config") if isinstance(entry, dict) else None
    if not isinstance(config, dict):
        return entry
    config = {key: each for key, each in config.items() if key != "fn"}
    if config.get("reduction") == "auto":
        config["reduction"] = "sum_over_batch_size"
    return {**entry, "config": config}
