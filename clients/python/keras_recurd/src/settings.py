"""A change to a setting takes effect, or is an error, where Keras keeps it somewhere else."""

from __future__ import annotations

from typing import Any

from keras.src import layers, models
from keras.src.backend import config
from keras.src.losses.losses import LossFunctionWrapper
from keras.src.metrics import MeanMetricWrapper
from keras.src.utils.tracking import Tracker

from keras_recurd.src.patching import replaces
from recurd._tracer.context import invalidate_graphs


@replaces("set_epsilon", config)
@replaces("set_floatx", config)
@replaces("set_image_data_format", config)
def _set_default(original: Any, /, *args: Any, **kwargs: Any) -> None:
    """Keras's code reads these as it runs, and `Dependencies` does not follow that code."""
    original(*args, **kwargs)
    invalidate_graphs()


@replaces("__setattr__", LossFunctionWrapper, MeanMetricWrapper)
def _set(original: Any, owner: Any, name: str, value: Any) -> None:
    """Such as a Huber's `delta`, which Keras reads only from the arguments of its function."""
    if name in vars(owner).get("_fn_kwargs", ()):
        owner._fn_kwargs[name] = value
    original(owner, name, value)


@replaces("set_weights", models.Model, layers.Layer)
def _set_weights(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> None:
    """A Normalization computes with copies of its weights, which Keras would leave as they were."""
    original(layer, *args, **kwargs)
    for each in layer._flatten_layers():
        if isinstance(each, layers.Normalization):
            each.finalize_state()


@replaces("track", Tracker)
def _track(original: Any, tracker: Any, value: Any) -> Any:
    """An attribute is a copy of the list, dict or set that it is given. `Dependencies` is told."""
    kept = original(tracker, value)
    if kept is not value and type(value) in (list, dict, set):
        kept.copied_from = value, value.copy()
    return kept
