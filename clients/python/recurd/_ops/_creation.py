"""New tensors."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from recurd._ops import _core
from recurd._ops._core import apply_shaped, as_length, as_lengths, cast, convert_to_tensor, static
from recurd._ops._elementwise import where
from recurd._ops._shaping import broadcast_to, expand_dims
from recurd._tracer.tensor import Tensor, TensorSpec, apply, standard_dtype


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    dtype, lengths = standard_dtype(dtype or "float32"), as_lengths(shape)
    value = convert_to_tensor(fill_value, dtype)
    if not lengths:
        return value
    if value.node.operation != "constant" or not np.isfinite(value.numpy()):
        return broadcast_to(value, lengths)
    result = TensorSpec(static(lengths), dtype)
    return apply_shaped("fill", [], lengths, result, **value.node.attributes)


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return full(shape, 0, dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    return full(_core.shape(x), 0, dtype or _core.dtype(x))


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    if stop is None:
        start, stop = 0, start
    step = 1 if step is None else step
    if any(_core.dtype(each) == "float32" for each in (start, stop, step)):
        return convert_to_tensor(np.arange(float(start), float(stop), float(step)), dtype)
    first, last, stride = as_length(start), as_length(stop), int(step)
    count = (last - first + stride - (1 if stride > 0 else -1)) // stride
    if isinstance(count, Tensor):
        values = apply("arange", count, shape=(None,), dtype="int32")
    else:
        values = apply("arange", shape=(count,), dtype="int32", count=count)
    values = values if stride == 1 else values * stride
    values = values if isinstance(first, numbers.Integral) and first == 0 else values + first
    return cast(values, dtype or "int32")


def _diagonals(rows: Any, columns: Any) -> Tensor:
    """Which diagonal each element is on: 0 for the main one, and more above it."""
    return arange(rows if columns is None else columns) - expand_dims(arange(rows), 1)


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    return cast(_diagonals(N, M) == k, dtype or "float32")


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    return cast(_diagonals(N, M) <= k, dtype or "float32")


def tril(x: Any, k: int = 0) -> Tensor:
    rows, columns = _core.shape(x)[-2:]
    return where(tri(rows, columns, k, "bool"), x, False)


def triu(x: Any, k: int = 0) -> Tensor:
    rows, columns = _core.shape(x)[-2:]
    return where(tri(rows, columns, k - 1, "bool"), False, x)
