"""Computes simple tensors with NumPy, so that building a model needs no daemon."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from recurd._integers import first_beyond
from recurd._tracer.tensor import Node, Tensor, in_order, storage
from recurd._types import Array

# What initializers, seeds and loops use. Each is exact or correctly rounded, as on the daemon.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negative": np.negative,
    "sign": np.sign,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
}
# These take the node's attributes first.
_MOVEMENT: dict[str, Callable[..., Any]] = {
    "array": lambda given: given["value"],
    "constant": lambda given: given["value"],
    "fill": lambda given: np.full(given["shape"], given["value"]),
    "arange": lambda given: np.arange(given["count"]),
    "cast": lambda given, x: x,
    "transpose": lambda given, x: np.transpose(x, given["axes"]),
    "expand_dims": lambda given, x: np.expand_dims(x, given["axis"]),
    "slice": lambda given, x: x[
        (slice(None),) * given["axis"] + (slice(*map(given.get, ("start", "stop", "step"))),)
    ],
    "concatenate": lambda given, *parts: np.concatenate(parts, given["axis"]),
}


def _result(tensor: Tensor, values: dict[Node, Array]) -> Array | None:
    node = tensor.node
    inputs = [values[each.node] for each in node.inputs if each is not None]
    if node.operation in _ARITHMETIC:
        # Whole numbers are widened, so that an overflow shows.
        wide = [each.astype(np.int64) if each.dtype == np.int32 else each for each in inputs]
        result = np.asarray(_ARITHMETIC[node.operation](*wide))
    elif node.operation == "reshape":
        result = inputs[0].reshape(tensor.shape)
    else:
        result = np.asarray(_MOVEMENT[node.operation](node.attributes, *inputs))
    if tensor.dtype == "int32" and first_beyond(result, "int32") is not None:
        return None
    return result.astype(storage(tensor.dtype), copy=False)


def value_of(tensor: Tensor) -> Array | None:
    """None if it is symbolic, or if the daemon has to compute it or to report its error."""
    if tensor.known is not None:
        return tensor.known
    if tensor.node.symbolic or tensor.node.deferred:
        return None
    nodes = list(in_order([tensor.node]))
    if not all(each.operation in {*_ARITHMETIC, *_MOVEMENT, "reshape"} for each in nodes):
        return None
    results = {each.node: each for node in nodes for each in node.inputs if each is not None}
    results[tensor.node] = tensor
    values: dict[Node, Array] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            value = None if None in results[node].shape else _result(results[node], values)
            if value is None:
                return None
            values[node] = value
    return values[tensor.node].astype(tensor.dtype, copy=False)
