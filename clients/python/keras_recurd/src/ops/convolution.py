"""Convolution and pooling, in either data format."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src.backend.common import standardize_data_format
from keras.src.backend.common.backend_utils import compute_conv_transpose_padding_args_for_jax

from recurd import _ops as ops
from recurd._arguments import choose
from recurd._ops import _convolution
from recurd._ops._convolution import for_each_axis, spatial_axes
from recurd._ops._core import as_float, fixed_length, refuse
from recurd._tracer.tensor import Tensor

__all__ = [
    "adaptive_average_pool",
    "adaptive_max_pool",
    "average_pool",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "max_pool",
    "separable_conv",
]


def with_channels_last(
    inputs: Any, data_format: str | None, function: Callable[[Tensor], Tensor]
) -> Tensor:
    """Gives `function` the inputs with their channels last, and puts those back afterwards."""
    x = as_float(inputs)
    axes = spatial_axes(x)
    if standardize_data_format(data_format) == "channels_last":
        return function(x)
    result = function(ops.transpose(x, [0, *range(2, axes + 2), 1]))
    return ops.transpose(result, [0, axes + 1, *range(1, axes + 1)])


def _lower(padding: Any) -> Any:
    return padding.lower() if isinstance(padding, str) else padding


def conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        return _convolution.conv(x, kernel, None, strides, dilation_rate, _lower(padding))

    return with_channels_last(inputs, data_format, convolve)


def depthwise_conv(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        weights = as_float(kernel)
        if weights.ndim != x.ndim or weights.shape[-2] != fixed_length(x, -1):
            raise refuse(
                f"a kernel of shape {weights.shape} does not suit {x.shape[-1]} input channels "
                f"along {x.ndim - 2} axes",
                "A depthwise kernel is (sizes, channels, multiplier).",
            )
        filters = fixed_length(weights, -2) * fixed_length(weights, -1)
        grouped = ops.reshape(weights, [*weights.shape[:-2], 1, filters])
        return conv(x, grouped, strides, padding, "channels_last", dilation_rate)

    return with_channels_last(inputs, data_format, convolve)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
) -> Tensor:
    def convolve(x: Tensor) -> Tensor:
        x = depthwise_conv(x, depthwise_kernel, strides, padding, "channels_last", dilation_rate)
        return _convolution.conv(x, pointwise_kernel)

    return with_channels_last(inputs, data_format, convolve)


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
        weights, axes, crops = as_float(kernel), x.ndim - 2, None
        steps = for_each_axis("strides", strides, axes)
        dilations = for_each_axis("dilation_rate", dilation_rate, axes)
        word = choose("padding", _lower(padding), {"valid": "valid", "same": "same"})
        added = output_padding
        if added is not None:
            added = for_each_axis("output_padding", added, axes, 0)
        if weights.ndim == x.ndim:
            # Keras says how to pad the input once it is spread out. Full padding crops nothing.
            pads = compute_conv_transpose_padding_args_for_jax(
                x.shape, weights.shape, steps, word, added, dilations
            )
            full = [(fixed_length(weights, i) - 1) * each for i, each in enumerate(dilations)]
            crops = [(n - before, n - after) for n, (before, after) in zip(full, pads, strict=True)]
        return _convolution.conv_transpose(x, weights, None, steps, dilations, crops)

    return with_channels_last(inputs, data_format, convolve)


def _pooling(name: str) -> Callable[..., Tensor]:
    def pool(
        inputs: Any,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: str | None = None,
    ) -> Tensor:
        return with_channels_last(
            inputs,
            data_format,
            lambda x: _convolution.pool(name, x, pool_size, strides, _lower(padding)),
        )

    return pool


def _adaptive_pooling(name: str) -> Callable[..., Tensor]:
    def pool(inputs: Any, output_size: Any, data_format: str | None = None) -> Tensor:
        return with_channels_last(
            inputs, data_format, lambda x: _convolution.adaptive_pool(name, x, output_size)
        )

    return pool


max_pool = _pooling("max_pool")
average_pool = _pooling("average_pool")
adaptive_max_pool = _adaptive_pooling("max_pool")
adaptive_average_pool = _adaptive_pooling("average_pool")
