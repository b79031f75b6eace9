"""`training` reaches the layers inside the call that is given it, and no others."""

from __future__ import annotations

from typing import Any

from keras.src import layers
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.models import Functional

from keras_recurd.src.patching import replaces


@replaces("__call__", layers.Layer)
def _call(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """After a `dropout(x, training=True)`, Keras has all the later layers train as well."""
    shared = get_global_attribute("current_call_ctx")
    before = shared and shared.get_value("training")
    try:
        return original(layer, *args, **kwargs)
    finally:
        if shared:
            shared.set_value("training", before)


@replaces("call", Functional)
def _call_layers(
    original: Any, model: Any, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    """Keras ignores the argument, and so `super().call(x, training=True)`."""
    is_outermost = get_global_attribute("current_call_ctx") is None
    shared = model._get_call_context()
    before = shared.get_value("training")
    shared.set_value("training", before if training is None else training)
    try:
        return original(model, inputs, training, mask)
    finally:
        shared.set_value("training", before)
        if is_outermost:
            model._maybe_reset_call_context()
