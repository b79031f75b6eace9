"""Convolution and pooling, along one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import standardize_data_format
from keras.src.backend.common.backend_utils import compute_conv_transpose_padding_args_for_jax

from keras_recurd.src.ops.refusals import unsupported
from recurd import _ops as ops
from recurd._ops._core import as_float, fixed_length, refuse
from recurd._ops._nn import one_number
from recurd._tracer.tensor import Tensor

__all__ = ["average_pool", "conv", "conv_transpose", "depthwise_conv", "max_pool", "separable_conv"]


def _along_time(
    name: str, inputs: Any, data_format: str | None, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """Gives `function` the inputs as (batch, time, features)."""
    x = as_float(inputs)
    if x.ndim > 3:
        raise unsupported(
            f"the operation `keras.ops.{name}` along {x.ndim - 2} axes", "Use its 1D form."
        )
    if standardize_data_format(data_format) == "channels_last":
        return function(x)
    return ops.swapaxes(function(ops.swapaxes(x, 1, 2)), 1, 2)


def _ungrouped(kernel: Tensor, features: int) -> Tensor:
    """The kernel of the plain convolution that equals a grouped one: zero between the groups."""
    inner, filters = fixed_length(kernel, 1), fixed_length(kernel, 2)
    groups = features // inner
    if features % inner or filters % groups:
        raise refuse(
            f"a kernel of shape {kernel.shape} does not suit {features} features",
            "A kernel is (width, features / groups, filters), and each group has as many filters.",
        )
    if groups == 1:
        return kernel
    is_same = np.arange(features)[:, None] // inner == np.arange(filters) // (filters // groups)
    return ops.where(is_same, ops.tile(kernel, [1, groups, 1]), 0.0)


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        weights = _ungrouped(as_float(kernel), fixed_length(x, -1))
        return ops.conv1d(x, weights, None, strides, dilation_rate, padding)

    return _along_time("conv", inputs, data_format, convolve)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        grouped = ops.reshape(kernel, [kernel.shape[0], 1, x.shape[-1] * kernel.shape[2]])
        return conv(x, grouped, strides, padding, "channels_last", dilation_rate)

    return _along_time("depthwise_conv", inputs, data_format, convolve)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    spread = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spread, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        """A convolution with the kernel reversed, over the steps with zeros between them."""
        [(before, after)] = compute_conv_transpose_padding_args_for_jax(
            x.shape, kernel.shape, strides, padding, output_padding, dilation_rate
        )
        stride, (batch, steps, features) = one_number("strides", strides), ops.shape(x)
        spaced = ops.pad(ops.expand_dims(x, 2), [(0, 0), (0, 0), (0, stride - 1), (0, 0)])
        spaced = ops.reshape(spaced, [batch, steps * stride, features])
        after -= stride - 1
        padded = ops.pad(spaced, [(0, 0), (max(before, 0), max(after, 0)), (0, 0)])
        cropped = padded[:, max(-before, 0) or None : min(after, 0) or None]
        weights = ops.swapaxes(ops.flip(kernel, 0), 1, 2)
        return ops.conv1d(cropped, weights, None, 1, dilation_rate, "valid")

    return _along_time("conv_transpose", inputs, data_format, convolve)


def _pooling(name: str) -> Callable[..., Tensor]:
    def pool(
        inputs: Any,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> Tensor:
        return _along_time(
            name, inputs, data_format, lambda x: ops.pool1d(name, x, pool_size, strides, padding)
        )

    return pool


max_pool = _pooling("max_pool")
average_pool = _pooling("average_pool")
