"""Building a model leaves nothing behind that would bind or outlast it."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

from keras.src.models import Sequential
from keras.src.ops.node import Node

from keras_recurd.src.patching import replaces


@replaces("_build_from_call_spec", Sequential)
def _build(original: Any, model: Any, call_spec: Any) -> None:
    """Without an Input it is built by its first data, whose batch size is no default."""
    before = list(model._layers)
    try:
        original(model, call_spec)
    except BaseException:
        model._layers = before  # Keras keeps the refused shape, and then refuses every other.
        raise
    if len(model._layers) > len(before):
        model._layers[0]._is_from_data = True


@replaces("__init__", Node)
def _init_node(original: Any, node: Any, *args: Any, **kwargs: Any) -> None:
    """In Keras a layer or an Input keeps alive every layer that was ever applied to its output."""
    original(node, *args, **kwargs)
    for tensor in node.arguments.keras_tensors:
        readers = getattr(tensor._keras_history.operation, "_outbound_nodes", [])
        for place, each in enumerate(readers):
            if each is node:
                list.__setitem__(readers, place, weakref.proxy(node, partial(_forget, readers)))


def _forget(readers: list[Any], dead: Any) -> None:
    list.__setitem__(readers, slice(None), [each for each in readers if each is not dead])
