"""New tensors, in a type that the engine computes in."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable

from keras_recurd.src.dtypes import computed_as
from keras_recurd.src.ops.conversions import convert_to_tensor, shape
from recurd import _ops as ops
from recurd._tracer.tensor import Tensor


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return ops.full(shape, fill_value, computed_as(dtype))


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 0, dtype)


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    own = x.dtype if isinstance(x, KerasVariable) else ops.dtype(x)
    return full(shape(x), fill_value, dtype or own)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    return full_like(x, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    return ops.arange(start, stop, step, dtype and computed_as(dtype))


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    first, last = ops.cast(start, "float32"), ops.cast(stop, "float32")
    gaps = num - 1 if endpoint else num
    step = (last - first) / gaps if gaps else (last - first) * np.nan
    counts = np.arange(num).reshape([num] + [1] * step.ndim)
    values = ops.where(counts == gaps, last, first + step * counts)
    values = ops.moveaxis(ops.where(counts == 0, first, values), 0, axis)
    values = values if computed_as(dtype) == "float32" else ops.cast(ops.floor(values), dtype)
    return (values, step) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    exponents = linspace(start, stop, num, endpoint, axis=axis)
    return ops.cast(ops.power(base, exponents), computed_as(dtype))


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    return ops.eye(N, M, k, computed_as(dtype))


def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    return ops.tri(N, M, k, computed_as(dtype))


def bartlett(x: Any) -> Tensor:
    return convert_to_tensor(np.bartlett(int(x)))


def kaiser(x: Any, beta: float) -> Tensor:
    return convert_to_tensor(np.kaiser(int(x), float(beta)))


def meshgrid(*x: Any, indexing: str = "xy") -> list[Tensor]:
    vectors = [ops.ravel(each) for each in x]
    axes = list(range(len(x)))
    if {"xy": True, "ij": False}[indexing]:
        axes[:2] = axes[1::-1]
    lengths = [shape(vectors[axis])[0] for axis in axes]
    spread = (ops.expand_dims(v, range(1, len(x) - axis)) for v, axis in zip(vectors, axes))
    return [ops.broadcast_to(each, lengths) for each in spread]
