"""TensorFlow's functions that are not merely other names for `recurd.ops`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import recurd
from recurd import _ops as ops
from recurd._data.elements import host_array, is_text
from recurd._ops._reductions import overflow_scale
from recurd._tracer.tensor import Tensor
from recurd.errors import UnsupportedError


class _AnyVariable(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """A layer's weights are `tf.Variable`s too."""
        return isinstance(instance, recurd.Variable)


class Variable(recurd.Variable, metaclass=_AnyVariable):
    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
        constraint: Callable[[Any], Tensor] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        value = initial_value() if callable(initial_value) else initial_value
        super().__init__(value, shape, dtype, trainable is None or trainable, name=name)
        self.constraint = constraint


def identity(input: Any) -> Tensor:
    return ops.copy(input)


def expand_dims(input: Any, axis: int) -> Any:
    if isinstance(input, (str, bytes)) or (isinstance(input, np.ndarray) and is_text(input)):
        return host_array(np.expand_dims(input, axis))
    return ops.expand_dims(input, axis)


def function(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    """The function as it is. The daemon already compiles each step once; the options only steer
    TensorFlow's compiler."""
    known = {"input_signature", "jit_compile", "reduce_retracing", "autograph"}
    if unknown := options.keys() - known:
        raise UnsupportedError(f"tf.function's `{min(unknown)}` is not supported", "Leave it out.")
    return func or (lambda later: later)


def _scaled_norm(t_list: Iterable[Any]) -> tuple[Tensor, Tensor]:
    """The norm times a scale that keeps it finite, and that scale."""
    tensors = [ops.cast(each, "float32") for each in t_list if each is not None]

    def squares(scale: Any) -> Tensor:
        sums = [ops.sum(ops.square(each * scale)) for each in tensors]
        total: Tensor = sum(sums[1:], sums[0])
        return total

    scale = overflow_scale(squares(1.0))
    return ops.sqrt(squares(scale)), scale


def global_norm(t_list: Iterable[Any]) -> Tensor:
    norm, scale = _scaled_norm(t_list)
    return norm / scale


def clip_by_global_norm(t_list: Sequence[Any], clip_norm: float) -> tuple[list[Any], Tensor]:
    norm, scale = _scaled_norm(t_list)
    # An infinite element makes every tensor NaN, as in TensorFlow.
    factor = clip_norm / ops.maximum(norm, clip_norm * scale) + 0.0 * norm
    return [None if each is None else each * scale * factor for each in t_list], norm / scale


def argmax(input: Any, axis: int = 0) -> Tensor:
    return ops.argmax(input, axis)


def argmin(input: Any, axis: int = 0) -> Tensor:
    return ops.argmin(input, axis)


def cumsum(x: Any, axis: int = 0) -> Tensor:
    return ops.cumsum(x, axis)


def transpose(a: Any, perm: Sequence[int] | None = None) -> Tensor:
    return ops.transpose(a, perm)


def one_hot(indices: Any, depth: int) -> Tensor:
    return ops.one_hot(indices, depth)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    left = ops.swapaxes(a, -1, -2) if transpose_a else a
    return ops.matmul(left, ops.swapaxes(b, -1, -2) if transpose_b else b)


def split(value: Any, num_or_size_splits: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """TensorFlow's list holds the parts' sizes, where NumPy's holds the cuts."""
    if isinstance(num_or_size_splits, int):
        return ops.split(value, num_or_size_splits, axis)
    sizes = list(num_or_size_splits)
    if -1 in sizes:
        sizes[sizes.index(-1)] = ops.shape(value)[axis] - sum(sizes) - 1
    return ops.split(value, [sum(sizes[:end]) for end in range(1, len(sizes))], axis)
