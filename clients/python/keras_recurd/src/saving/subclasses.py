"""A user's layer or model needs no `get_config`: it is made again from its arguments.

Keras does that only for plain values, and only if `__init__` takes **kwargs. For a model it
records the defaults in place of the arguments.
"""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import global_state
from keras.src.layers import RNN, Layer
from keras.src.models import Model
from keras.src.ops.operation import Operation
from keras.src.saving import serialization_lib
from keras.src.utils.python_utils import is_default

from keras_recurd.src.patching import replaces
from recurd._files.configs import Config, entries

_VALUES = (str, int, float, type(None), np.ndarray, np.generic)


def _is_automatic(kind: Any) -> bool:
    return is_default(kind.get_config) and not kind.__module__.startswith("keras.")


def _can_be_stored(value: Any) -> bool:
    is_object = hasattr(type(value), "get_config") or inspect.isfunction(value)
    return is_object or isinstance(value, _VALUES)


@replaces("__new__", Layer, Model)
def _new(original: Any, kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    layer = original(kind, *args, **kwargs)
    if not _is_automatic(kind):
        return layer
    vars(layer)["_auto_config"] = None
    with contextlib.suppress(TypeError):  # __init__ is about to say what is wrong.
        bound = inspect.signature(layer.__init__).bind(*args, **kwargs)
        bound.apply_defaults()
        given = dict(zip(bound.arguments, bound.args)) | bound.kwargs
        given.pop("name", None)
        names = inspect.getfullargspec(kind.__init__).args
        if len(bound.args) < len(names) and all(map(_can_be_stored, tree.flatten(given))):
            vars(layer)["_auto_config"] = serialization_lib.SerializableDict(**given)
    return layer


@replaces("get_config", Layer)
def _get_config(original: Any, layer: Any) -> Any:
    config, taken = original(layer), inspect.getfullargspec(type(layer).__init__)
    if _is_automatic(type(layer)) and not taken.varkw:
        return {key: config[key] for key in config if key in (*taken.args, *taken.kwonlyargs)}
    return config


@replaces("_create_state_variables", RNN)
def _create_states(original: Any, layer: Any, rows: int) -> None:
    """A subclass is built from its input's shape in a stateless scope, which would refuse them."""
    scope = global_state.get_global_attribute("stateless_scope")
    global_state.set_global_attribute("stateless_scope", None)
    try:
        original(layer, rows)
    finally:
        global_state.set_global_attribute("stateless_scope", scope)


def _revived(kind: Any, config: Config) -> Config:
    if not _is_automatic(kind):
        return config
    held = {key: each for key, each in config.items() if key != "dtype" and any(entries(each))}
    return config | {key: serialization_lib.deserialize_keras_object(held[key]) for key in held}


def _revive_arguments(owner: Any) -> None:
    original = owner.from_config.__func__

    def from_config(kind: Any, config: Config, *args: Any, **kwargs: Any) -> Any:
        is_own = kind.from_config.__func__ is from_config
        return original(kind, _revived(kind, config) if is_own else config, *args, **kwargs)

    vars(from_config).update(vars(original), __signature__=inspect.signature(original))
    owner.from_config = classmethod(from_config)


_revive_arguments(Operation)
_revive_arguments(Model)
