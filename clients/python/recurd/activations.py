"""Activation functions. A layer takes one of these, its name, or any function of a tensor."""

from __future__ import annotations

from typing import Any, Callable

from recurd import _serialization, ops
from recurd._serialization import CustomObjects
from recurd._tracer.symbolic import operation
from recurd._tracer.tensor import Tensor
from recurd.ops import (
    elu,
    hard_sigmoid,
    hard_silu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
    tanh,
)
from recurd.ops._core import Axes
from recurd.ops._elementwise import each_element

Activation = Callable[[Any], Tensor]


def linear(x: Any) -> Any:
    return x


def exponential(x: Any) -> Tensor:
    return ops.exp(x)


def gelu(x: Any, approximate: bool = False) -> Tensor:
    return ops.gelu(x, approximate)


@operation
def mish(x: Any) -> Tensor:
    return each_element("mish", x)


def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Tensor:
    if max_value is None and not threshold:
        return leaky_relu(x, negative_slope) if negative_slope else ops.relu(x)
    above = ops.where(ops.greater(x, threshold), x, 0.0)
    if max_value is not None:
        above = relu6(x) if (max_value, threshold) == (6, 0) else ops.clip(above, 0, max_value)
    return (
        above - negative_slope * ops.relu(ops.subtract(threshold, x)) if negative_slope else above
    )


def sigmoid(x: Any) -> Tensor:
    logits = ops.convert_to_tensor(x)
    result = ops.sigmoid(logits)
    result.logits = logits
    return result


def softmax(x: Any, axis: Axes = -1) -> Tensor:
    logits = ops.convert_to_tensor(x)
    result = ops.softmax(logits, axis)
    result.logits = logits if axis in (-1, logits.ndim - 1) else None
    return result


swish, hard_swish = silu, hard_silu

_FUNCTIONS: tuple[Activation, ...] = (
    *(elu, exponential, gelu, hard_sigmoid, hard_silu, leaky_relu, linear, log_sigmoid),
    *(log_softmax, mish, relu, relu6, selu, sigmoid, silu, softmax, softplus, softsign, tanh),
)
_BY_NAME = {each.__name__: each for each in _FUNCTIONS} | {"swish": silu, "hard_swish": hard_silu}
_FROM_OPS: dict[Any, Activation] = {ops.relu: relu, ops.sigmoid: sigmoid, ops.softmax: softmax}


def get(identifier: Any) -> Activation:
    if identifier is None:
        return linear
    if isinstance(identifier, (str, dict)):
        return deserialize(identifier)
    found: Activation = _serialization.resolve(identifier, _BY_NAME, "activation")
    return _FROM_OPS.get(found, found)


def serialize(activation: Activation) -> Any:
    if activation in _FUNCTIONS:
        return activation.__name__
    return _serialization.serialize(activation)


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Activation:
    from recurd.layers import BUILT_IN  # A layer can serve as an activation.

    known = {**BUILT_IN, **_BY_NAME}
    found: Activation = _serialization.deserialize(config, known, "activation", custom_objects)
    return found
