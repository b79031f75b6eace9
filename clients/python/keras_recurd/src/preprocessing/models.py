"""Lets a model's text input hold what the client has encoded, which has another type and shape."""

from __future__ import annotations

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from keras.src import tree
from keras.src.layers import InputSpec
from keras.src.models import Functional, Sequential

from keras_recurd.src.patching import replaces
from keras_recurd.src.text_inputs import encoded_inputs, is_text_input
from recurd import _ops as ops


@replaces("__call__", Functional, Sequential)
def _call(original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    if args:
        args = (encoded_inputs(model, args[0]), *args[1:])
    elif "inputs" in kwargs:
        kwargs["inputs"] = encoded_inputs(model, kwargs["inputs"])
    graph = getattr(model, "_functional", None)
    # A Sequential would cast floats to its input's type, which encoded text does not have.
    if graph and model._convert_input_args and is_text_input(graph._inputs[0]):
        model._convert_input_args = False
        model._allow_non_tensor_positional_args = True
    return original(model, *args, **kwargs)


def _marked(value: Any) -> Any:
    tensor = copy.copy(ops.convert_to_tensor(value))
    vars(tensor)["is_encoded_text"] = True
    return tensor


@replaces("_convert_inputs_to_tensors", Functional)
def _convert(original: Callable[..., Any], model: Any, inputs: list[Any]) -> Any:
    if not any(map(is_text_input, model._inputs)):
        return original(model, inputs)
    return [
        _marked(x) if is_text_input(start) else original(SimpleNamespace(_inputs=[start]), [x])[0]
        for start, x in zip(model._inputs, inputs)
    ]


@replaces("_adjust_input_rank", Functional)
def _adjust_rank(original: Callable[..., Any], model: Any, inputs: list[Any]) -> Any:
    is_text = [is_text_input(each) for each in model._inputs]
    if not any(is_text):
        return original(model, inputs)
    adjusted = original(model, [None if text else x for text, x in zip(is_text, inputs)])
    return [x if text else other for text, x, other in zip(is_text, inputs, adjusted)]


_input_spec = Functional.input_spec


def _spec_without_text_shapes(model: Any) -> Any:
    specs = _input_spec.fget(model)
    if not specs or not any(map(is_text_input, model._inputs)):
        return specs
    return [
        InputSpec(name=spec.name) if is_text_input(start) else spec
        for start, spec in zip(model._inputs, tree.flatten(specs))
    ]


Functional.input_spec = _input_spec.getter(_spec_without_text_shapes)
