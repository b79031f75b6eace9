"""Keras's `nn` operations."""

# ruff: noqa: F401, F403 - Keras looks the imported names up here.

from __future__ import annotations

from typing import Any

import numpy as np

from keras_recurd.src.dtypes import computed_as
from keras_recurd.src.ops.attention import *
from keras_recurd.src.ops.convolution import *
from keras_recurd.src.ops.ctc import *
from keras_recurd.src.ops.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    sparse_categorical_crossentropy,
)
from keras_recurd.src.ops.ordering import sort
from keras_recurd.src.ops.patches import depth_to_space, fold, space_to_depth, unfold
from keras_recurd.src.ops.refusals import refuse_layout, unsupported
from recurd import _ops as ops
from recurd._ops import (
    elu,
    gelu,
    hard_sigmoid,
    hard_silu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    relu,
    relu6,
    selu,
    silu,
    softplus,
    softsign,
    tanh,
)
from recurd._ops._core import as_float, one_axis, refuse
from recurd._tracer.tensor import Tensor


def sigmoid(x: Any) -> Tensor:
    logits = as_float(x)
    result = ops.sigmoid(logits)
    result.logits = logits
    return result


def softmax(x: Any, axis: Any = -1) -> Tensor:
    logits = as_float(x)
    result = ops.softmax(logits, axis)
    # Its input is `logits` without any padding.
    result.logits = result.node.inputs[0] if axis in (-1, logits.ndim - 1) else None
    return result


def sparsemax(x: Any, axis: int = -1) -> Tensor:
    scores = ops.moveaxis(as_float(x), axis, -1)
    count = ops.shape(scores)[-1]
    # The threshold is the largest of those that the k best classes would have, for every k.
    levels = (ops.cumsum(-sort(-scores), -1) - 1) / ops.arange(1, count + 1)
    return ops.moveaxis(relu(scores - ops.max(levels, -1, keepdims=True)), -1, axis)


def sparse_sigmoid(x: Any) -> Tensor:
    return ops.clip((as_float(x) + 1) / 2, 0, 1)


def sparse_plus(x: Any) -> Tensor:
    x = as_float(x)
    return ops.where(x >= 1, x, ops.square(ops.clip(x, -1, 1) + 1) / 4)


def tanh_shrink(x: Any) -> Tensor:
    return as_float(x) - tanh(x)


def soft_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    return as_float(x) - ops.clip(as_float(x), -threshold, threshold)


def hard_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    return ops.where(ops.absolute(x) > threshold, x, 0.0)


def hard_tanh(x: Any) -> Tensor:
    return ops.clip(as_float(x), -1, 1)


def threshold(x: Any, threshold: float, default_value: float) -> Tensor:
    return ops.where(ops.greater(x, threshold), x, default_value)


def celu(x: Any, alpha: float = 1.0) -> Tensor:
    x = as_float(x)
    return ops.where(x > 0, x, alpha * ops.expm1(ops.minimum(x, 0) / alpha))


def glu(x: Any, axis: int = -1) -> Tensor:
    values, gates = ops.split(as_float(x), 2, axis)
    return values * ops.sigmoid(gates)


def one_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    refuse_layout(sparse)
    return ops.one_hot(x, num_classes, axis, computed_as(dtype))


def multi_hot(
    x: Any, num_classes: int, axis: int = -1, dtype: Any = None, sparse: bool = False
) -> Tensor:
    return ops.max(one_hot(x, num_classes, axis, dtype, sparse), 1 if ops.ndim(x) > 1 else 0)


def moments(
    x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False
) -> tuple[Tensor, Tensor]:
    """There is one replica, so its moments are the synchronized ones too."""
    return ops.moments(x, axes, keepdims)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Tensor:
    x = as_float(x)
    later_axes = range(1, x.ndim - one_axis(axis, x.ndim))
    factor = ops.rsqrt(ops.add(variance, epsilon))
    factor = factor if scale is None else factor * scale
    result: Tensor = (x - ops.expand_dims(mean, later_axes)) * ops.expand_dims(factor, later_axes)
    return result if offset is None else result + ops.expand_dims(offset, later_axes)


def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    first, second = as_float(x1), as_float(x2)
    if first.shape != second.shape:
        raise refuse(f"the shapes {first.shape} and {second.shape} differ", "Give equal shapes.")
    return 20 * ops.log10(max_val) - 10 * ops.log10(ops.mean(ops.square(first - second)))
