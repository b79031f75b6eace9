"""Models that take text. The client encodes it, since the daemon takes only numbers.

The layer that reads a text input is then given its own result, and passes that on.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras.src.backend.common import KerasTensor

from recurd._tracer.tensor import Tensor
from recurd.errors import UnsupportedError


def is_text_input(tensor: Any) -> bool:
    return bool(getattr(tensor, "dtype", None) == "string")


def _graph(model: Any) -> Any:
    return getattr(model, "_functional", None) or model


def encoder_of(model: Any, start: Any) -> Any:
    """The layer that reads one of a model's inputs."""
    nodes = [node for level in _graph(model)._nodes_by_depth.values() for node in level]
    readers = [node for node in nodes if any(each is start for each in node.input_tensors)]
    layer = readers[0].operation if len(readers) == 1 else None
    if hasattr(_graph(layer), "_nodes_by_depth"):
        place = [each is start for each in readers[0].input_tensors].index(True)
        return encoder_of(layer, _graph(layer)._inputs[place])
    if not getattr(layer, "takes_text", False):
        names = ", ".join(node.operation.name for node in readers) or "no layer"
        raise UnsupportedError(
            f"The text input {start.name} of {model.name} is read by {names}",
            "Give each text input to exactly one TextVectorization or StringLookup, "
            "or apply those to the data before the model.",
        )
    return layer


def _encoded(model: Any, start: Any, value: Any) -> Any:
    if not is_text_input(start) or value is None or isinstance(value, KerasTensor):
        return value
    if isinstance(value, Tensor) and (value.node.symbolic or hasattr(value, "is_encoded_text")):
        return value
    texts = np.atleast_1d(np.asarray(value, object))
    if texts.ndim == len(start.shape) - 1 and start.shape[-1] == 1:
        texts = texts[..., None]
    elif texts.ndim == len(start.shape) + 1 and texts.shape[-1] == 1:
        texts = texts[..., 0]
    return encoder_of(model, start).encode(texts)


def _starts_with_text(model: Any) -> bool:
    """Whether it is a Sequential without an Input, whose first layer takes text."""
    if getattr(model, "_functional", True) is not None or not model._layers:
        return False
    return getattr(model._layers[0], "takes_text", False) or _starts_with_text(model._layers[0])


def _refuse_inner_encoders(model: Any, x: Any) -> None:
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "OSU":
        return
    for layer in model._flatten_layers():
        if getattr(layer, "takes_text", False):
            raise UnsupportedError(
                f"{model.name} is given text, but has no Input of text for {layer.name}",
                'Apply the layer to keras.Input(..., dtype="string") in a functional or '
                "Sequential model, or to the data before the model.",
            )


def encoded_inputs(model: Any, x: Any) -> Any:
    """`x`, with numbers in the place of its text."""
    if _starts_with_text(model) and not isinstance(x, (Tensor, KerasTensor)):
        model.build((None, *np.asarray(x, object).shape[1:]))
    starts: Any = getattr(_graph(model), "_inputs", None) or ()
    if not any(map(is_text_input, starts)):
        _refuse_inner_encoders(model, x)
        return x
    if isinstance(x, Mapping):
        named = _graph(model)._inputs_struct
        if not isinstance(named, Mapping):
            named = {each.name: each for each in starts}
        return {key: _encoded(model, named.get(key), value) for key, value in x.items()}
    is_listed = isinstance(x, (list, tuple)) and len(x) == len(starts)
    if is_listed and (len(x) > 1 or len(getattr(x[0], "shape", ())) > 0):
        parts = [_encoded(model, start, value) for start, value in zip(starts, x)]
        return tuple(parts) if isinstance(x, tuple) else parts
    return _encoded(model, starts[0], x) if len(starts) == 1 else x
