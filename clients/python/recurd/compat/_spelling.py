"""Lets a function take its arguments under TensorFlow's names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from recurd.errors import UnsupportedError

Function = Callable[..., Any]

# TensorFlow's names for each function's leading parameters, where they are not recurd's.
_PARAMETERS = {
    "input_tensor": "reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min "
    "reduce_prod reduce_std reduce_sum reduce_variance",
    "x y": "add divide divide_no_nan equal greater greater_equal less less_equal logical_and "
    "logical_or maximum minimum multiply not_equal pow subtract",
    "input": "broadcast_to expand_dims identity ones_like rank shape size squeeze stop_gradient "
    "zeros_like",
    "features": "elu relu selu silu softplus",
    "logits": "log_softmax softmax",
    "value": "convert_to_tensor unstack",
    "values": "stack",
    "tensor shape": "reshape",
    "input multiples": "tile",
    "condition x y": "where",
    "a b": "tensordot",
}
_NARROWED = {"float64": "float32", "int64": "int32", "uint8": "int32"}
_LEADING = {name: given.split() for given, names in _PARAMETERS.items() for name in names.split()}


def narrowed(value: Any) -> Any:
    """A type as the daemon has it, whatever its width. Any other value is left as it is."""
    is_type = isinstance(value, np.dtype) or (
        isinstance(value, type) and issubclass(value, np.number)
    )
    name = np.dtype(value).name if is_type else value
    return _NARROWED.get(name, value) if isinstance(name, str) else value


def spelled(name: str, function: Function) -> Function:
    """It also takes `name`, which in TensorFlow only labels a graph's node."""
    parameters = inspect.signature(function).parameters
    renamed = dict(zip(_LEADING.get(name, ()), parameters))

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        options.pop("name", None)
        if unknown := options.keys() - renamed.keys() - parameters.keys():
            raise UnsupportedError(
                f"tf.{name}'s `{min(unknown)}` is not supported", "Leave it out."
            )
        named = {renamed.get(key, key): narrowed(value) for key, value in options.items()}
        return function(*map(narrowed, arguments), **named)

    return call
