"""Activations, convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._arguments import choose, whole_number
from recurd._ops._core import Axes, as_float, convert_to_tensor, may_equal, refuse, some_axes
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


def one_number(name: str, value: int | Sequence[int]) -> int:
    """Keras gives a size along time either as a number or as a tuple of one."""
    is_single = isinstance(value, Sequence) and len(value) == 1
    return whole_number(name, value[0] if isinstance(value, Sequence) and is_single else value)


def _windows(x: Tensor, span: int, stride: int, padding: str) -> int | None:
    """How many windows fit in the time axis."""
    if x.ndim != 3:
        raise refuse(
            f"the input has shape {x.shape}, but (batch, time, features) is needed",
            "Reshape it. Convolution and pooling are supported along one axis only.",
        )
    steps = x.shape[1]
    if steps is None:
        return None
    if padding != "valid":
        return -(-steps // stride)
    if steps < span:
        raise refuse(
            f"a window of {span} steps does not fit in shape {x.shape}",
            'Use a smaller window, or padding="same".',
        )
    return (steps - span) // stride + 1


def conv1d(x: Any, kernel: Any, bias: Any, strides: Any, dilations: Any, padding: str) -> Tensor:
    stride, dilation = one_number("strides", strides), one_number("dilation_rate", dilations)
    tensor, weights = as_float(x), as_float(kernel)
    choose("padding", padding, dict.fromkeys(["valid", "same", "causal"]))
    steps = _windows(tensor, (len(weights) - 1) * dilation + 1, stride, padding)
    if weights.ndim != 3 or not may_equal(tensor.shape[2:], weights.shape[1:2]):
        raise refuse(
            f"a kernel of shape {weights.shape} does not suit an input of shape {tensor.shape}",
            "A kernel is (width, features, filters).",
        )
    added = None if bias is None else as_float(bias)
    shape = (tensor.shape[0], steps, weights.shape[2])
    options = {"stride": stride, "dilation": dilation, "padding": padding}
    return apply("conv1d", tensor, weights, added, shape=shape, dtype="float32", **options)


def pool1d(name: str, x: Any, pool_size: Any, strides: Any, padding: str) -> Tensor:
    """`name` is "max_pool" or "average_pool"."""
    tensor, size = as_float(x), one_number("pool_size", pool_size)
    stride = size if strides is None else one_number("strides", strides)
    choose("padding", padding, dict.fromkeys(["valid", "same"]))
    steps = _windows(tensor, size, stride, padding)
    shape = (tensor.shape[0], steps, tensor.shape[2])
    return apply(f"{name}1d", tensor, shape=shape, size=size, stride=stride, padding=padding)
