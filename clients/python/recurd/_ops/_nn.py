"""Activations."""

from __future__ import annotations

from typing import Any

from recurd._ops._core import Axes, as_float, convert_to_tensor, some_axes
from recurd._ops._elementwise import each_element, exp, maximum, unary
from recurd._ops._reductions import logsumexp
from recurd._tracer.tensor import Tensor, apply

relu6 = unary("relu6")
selu = unary("selu")
silu = unary("silu")
hard_silu = unary("hard_silu")
sigmoid = unary("sigmoid")
hard_sigmoid = unary("hard_sigmoid")
log_sigmoid = unary("log_sigmoid")
softplus = unary("softplus")
softsign = unary("softsign")


def relu(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return maximum(tensor, 0) if tensor.dtype == "int32" else each_element("relu", tensor)


def elu(x: Any, alpha: float = 1.0) -> Tensor:
    return each_element("elu", x, alpha=alpha)


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    return each_element("leaky_relu", x, slope=negative_slope)


def gelu(x: Any, approximate: bool = True) -> Tensor:
    return each_element("gelu_tanh" if approximate else "gelu", x)


def softmax(x: Any, axis: Axes = -1) -> Tensor:
    tensor = as_float(x)
    axes = some_axes(axis, tensor.ndim)
    if len(axes) != 1:
        return exp(log_softmax(tensor, axes))
    return apply("softmax", tensor, shape=tensor.shape, axis=axes[0])


def log_softmax(x: Any, axis: Axes = -1) -> Tensor:
    tensor = as_float(x)
    axes = some_axes(axis, tensor.ndim)
    if len(axes) != 1:
        return tensor - logsumexp(tensor, axes, keepdims=True)
    return apply("log_softmax", tensor, shape=tensor.shape, axis=axes[0])
