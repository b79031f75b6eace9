"""Keras 2's ways of declaring and calling a layer's `call`."""

from __future__ import annotations

import contextlib
import inspect
from itertools import takewhile
from typing import Any

import keras
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.layers.rnn.dropout_rnn_cell import DropoutRNNCell
from keras.src.models import Functional

from keras_recurd.src.patching import replaces


@replaces("__init__", keras.Layer)
def _give_defaults(original: Any, layer: Any, /, *args: Any, **options: Any) -> None:
    """Keras 2 always passed `training` and `mask`, so a `call` needed no defaults for them."""
    if inspect.isfunction(call := inspect.unwrap(type(layer).call)):
        code, defaults = call.__code__, call.__defaults__ or ()
        required = code.co_varnames[2 : code.co_argcount - len(defaults)]
        if last := list(takewhile({"training", "mask"}.__contains__, reversed(required))):
            call.__defaults__ = (*[None] * len(last), *defaults)
    original(layer, *args, **options)


def _is_setting(value: Any) -> bool:
    return isinstance(value, (bool, int, float, str))


@replaces("__call__", keras.Layer, keras.Sequential, Functional)
def _call(original: Any, layer: Any, /, *args: Any, **options: Any) -> Any:
    """As in `layer(x, training)`. Keras 3 takes what is not a tensor only by name."""
    first = next((place for place, each in enumerate(args) if place and _is_setting(each)), 0)
    if first and hasattr(layer, "_call_signature"):
        parameters = layer._call_signature.parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        if len(args) <= len(names):
            return original(
                layer, *args[:first], **dict(zip(names[first:], args[first:])), **options
            )
    return original(layer, *args, **options)


@replaces("compute_output_spec", keras.Layer)
def _build_inner_layers(original: Any, layer: Any, /, *args: Any, **options: Any) -> Any:
    """Keras 3 skips `call` if there is a `compute_output_shape`, so the layers inside would have
    no weights for a file to be loaded into."""
    spec, kind = original(layer, *args, **options), type(layer)
    is_own = not kind.compute_output_shape.__module__.startswith(("keras.", "keras_recurd."))
    if is_own and not all(each.built for each in layer._flatten_layers(include_self=False)):
        # It may need real lengths. A real fault comes up again at the first batch.
        with contextlib.suppress(Exception):
            keras.Operation.compute_output_spec(layer, *args, **options)
    return spec


@replaces("_maybe_reset_call_context", keras.Layer)
def _end_call(original: Any, layer: Any) -> None:
    """A cell that is stepped by hand keeps its dropout masks for one call of the whole model."""
    original(layer)
    if get_global_attribute("current_call_ctx") is None:
        for cell in layer._flatten_layers():
            if isinstance(cell, DropoutRNNCell):
                cell.reset_dropout_mask()
                cell.reset_recurrent_dropout_mask()
