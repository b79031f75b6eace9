"""Convolution, pooling and Flatten, which in Keras read padding and drop the mask.

Here each sequence gives what it would give alone, without the padding before and after it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src import layers, ops

from keras_recurd.src.patching import replaces
from recurd._ops._masking import filled, mask_of
from recurd._tracer.tensor import Tensor

_CONVOLUTIONS = (layers.Conv1D, layers.DepthwiseConv1D, layers.SeparableConv1D)
_POOLS = (layers.MaxPooling1D, layers.AveragePooling1D)
_GLOBAL_POOLS = (layers.GlobalMaxPooling1D, layers.GlobalAveragePooling1D)
_LOWEST = float(np.finfo(np.float32).min)


def reads_mask(layer: Any) -> bool:
    """Whether it is one of the layers that are corrected here. Masks are of the second axis."""
    kinds = (*_CONVOLUTIONS, *_POOLS, *_GLOBAL_POOLS, layers.Flatten)
    return isinstance(layer, kinds) and layer.data_format == "channels_last"


def _time_mask(layer: Any, inputs: Any) -> Tensor | None:
    mask = mask_of(inputs)
    return mask if mask is not None and mask.ndim == 2 and reads_mask(layer) else None


def _one(size: Any) -> int:
    return int(np.ravel(size)[0])


class _Windows:
    """Where a layer's windows fall in each row of a batch."""

    def __init__(self, layer: Any, span: int, mask: Tensor) -> None:
        self.span, self.stride, self.padding = span, _one(layer.strides), layer.padding
        self.mask, self.steps = mask, ops.shape(mask)[1]
        ones = ops.cast(mask, "int32")
        # Each row's first valid step, and the distance from there to just past its last.
        self.start = ops.expand_dims(ops.argmax(ones, 1), 1)
        self.length = ops.max(ones * (ops.arange(self.steps) + 1), 1, keepdims=True) - self.start

    def apply(self, function: Any, x: Tensor, filler: float) -> Tensor:
        """`function` of `x` with `filler` for padding, and windows that start where its rows do."""
        x = filled(x, self.mask, filler)
        if self.stride == 1:
            whole: Tensor = function(x)
            return whole
        # A row moves by less than two strides. One more window each side keeps what moves out.
        shift = self.start % self.stride + self._lead(self.steps) - self._lead(self.length)
        margin = 3 * self.stride
        x = ops.pad(x, [(0, 0), (margin, margin), (0, 0)], constant_values=filler)
        sources = ops.arange(self.steps + 2 * self.stride) + shift + 2 * self.stride
        moved: Tensor = function(ops.take_along_axis(x, ops.expand_dims(sources, -1), axis=1))
        return moved[:, 1:-1]

    def masked(self, outputs: Tensor) -> Tensor:
        """With the mask of the windows that each sequence would have alone."""
        mask = self.mask
        if self.stride > 1 or (self.padding == "valid" and self.span > 1):
            needed = self.span if self.padding == "valid" else 1
            window = ops.arange(ops.shape(outputs)[1]) - self.start // self.stride
            mask = ops.logical_and(window >= 0, window * self.stride + needed <= self.length)
        return outputs.with_mask(mask)

    def _lead(self, steps: Any) -> Any:
        """How far before a sequence of that many steps its first window starts."""
        if self.padding != "same":
            return 0
        return ops.maximum(self.span - 1 - (steps - 1) % self.stride, 0) // 2


@replaces("call", *_CONVOLUTIONS)
def _convolve(original: Any, layer: Any, inputs: Any) -> Any:
    mask = _time_mask(layer, inputs)
    if mask is None:
        return original(layer, inputs)
    windows = _Windows(layer, _one(layer.dilation_rate) * (_one(layer.kernel_size) - 1) + 1, mask)
    return windows.masked(windows.apply(lambda x: original(layer, x), inputs, 0.0))


@replaces("call", *_POOLS)
def _pool(original: Any, layer: Any, inputs: Any) -> Any:
    mask = _time_mask(layer, inputs)
    if mask is None:
        return original(layer, inputs)
    windows = _Windows(layer, _one(layer.pool_size), mask)

    def pooled(x: Tensor, filler: float) -> Tensor:
        return windows.apply(lambda each: original(layer, each), x, filler)

    if layer.pool_mode == "max":
        return windows.masked(_zero_if_empty(pooled(inputs, _LOWEST)))
    valid_share = pooled(ops.expand_dims(ops.cast(mask, "float32"), -1), 0.0)
    return windows.masked(ops.divide_no_nan(pooled(inputs, 0.0), valid_share))


def _zero_if_empty(largest: Tensor) -> Any:
    return ops.where(ops.equal(largest, _LOWEST), 0.0, largest)


@replaces("call", layers.GlobalMaxPooling1D)
def _largest(original: Any, layer: Any, inputs: Any) -> Any:
    mask = _time_mask(layer, inputs)
    if mask is None:
        return original(layer, inputs)
    return _zero_if_empty(original(layer, filled(inputs, mask, _LOWEST)))


@replaces("call", layers.GlobalAveragePooling1D)
def _average(original: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
    """Keras gives NaN for a sequence that is all padding."""
    if mask is None or not reads_mask(layer):
        return original(layer, inputs, mask)
    mask = ops.cast(mask, "bool")
    is_empty = ops.logical_not(ops.any(mask, 1, keepdims=True))
    return original(layer, filled(inputs, mask), ops.logical_or(mask, is_empty))


@replaces("call", layers.Flatten)
def _flatten(original: Any, layer: Any, inputs: Any) -> Any:
    mask = mask_of(inputs)
    if mask is None or not reads_mask(layer):
        return original(layer, inputs)
    return original(layer, filled(inputs, mask))
