"""TensorFlow's spellings, where they are not Keras's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._ops._core import as_float, convert_to_tensor, shape
from recurd._ops._creation import arange, full
from recurd._ops._elementwise import clip, maximum, sqrt, square, subtract
from recurd._ops._indexing import take
from recurd._ops._reductions import normalize, overflow_scale, sum
from recurd._ops._shaping import broadcast_to, concatenate, expand_dims, flip
from recurd._reporting import checked
from recurd._tracer.tensor import Tensor


@checked
def concat(values: Sequence[Any], axis: int) -> Tensor:
    return concatenate(values, axis)


@checked
def constant(value: Any, dtype: Any = None, shape: Any = None) -> Tensor:
    tensor = convert_to_tensor(value, dtype)
    if shape is None:
        return tensor
    if not tensor.ndim:
        return broadcast_to(tensor, shape)
    return convert_to_tensor(tensor.numpy().reshape(shape))


@checked
def fill(dims: Any, value: Any) -> Tensor:
    return full(dims, value, convert_to_tensor(value).dtype)


@checked
def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Tensor:
    return arange(start, limit, delta, dtype)


@checked
def gather(params: Any, indices: Any, axis: int = 0) -> Tensor:
    return take(params, indices, axis)


@checked
def reverse(tensor: Any, axis: Sequence[int]) -> Tensor:
    return flip(tensor, axis)


@checked
def rank(x: Any) -> int:
    return len(shape(x))


@checked
def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any) -> Tensor:
    return clip(t, clip_value_min, clip_value_max)


@checked
def clip_by_norm(t: Any, clip_norm: float, axes: Sequence[int] | None = None) -> Tensor:
    tensor = as_float(t)
    scale = overflow_scale(sum(square(tensor), axes, keepdims=True))
    scaled = tensor * scale
    # The floor comes before the root, whose gradient at 0 is infinite.
    squares = maximum(sum(square(scaled), axes, keepdims=True), square(clip_norm * scale))
    return scaled / sqrt(squares) * clip_norm


@checked
def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Tensor:
    return normalize(x, axis, epsilon=epsilon**0.5)


@checked
def squared_difference(x: Any, y: Any) -> Tensor:
    return square(subtract(x, y))


@checked
def sequence_mask(lengths: Any, maxlen: Any, dtype: Any = "bool") -> Tensor:
    return convert_to_tensor(arange(maxlen) < expand_dims(lengths, -1), dtype)
