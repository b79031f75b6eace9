"""Operations that move elements, where NumPy's take more than the tracer's."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from keras_recurd.src.ops.conversions import convert_to_numpy, convert_to_tensor
from keras_recurd.src.ops.refusals import unsupported
from recurd import _ops as ops
from recurd._ops._core import fixed_length, refuse, some_axes
from recurd._tracer.tensor import Tensor


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's."""
    return value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value


def pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    widths = convert_to_numpy(pad_width) if isinstance(pad_width, Tensor) else pad_width
    if mode == "constant":
        value = None if constant_values is None else float(ops.cast(constant_values, tensor.dtype))
        if value is None or np.isfinite(value):
            return ops.pad(tensor, _plain(widths), value)
        return ops.where(pad(ops.full(ops.shape(tensor), 1), widths), pad(tensor, widths), value)
    if constant_values is not None:
        raise refuse(
            "Argument `constant_values` can only be provided when `mode == 'constant'`",
            f"Leave it out with `mode={mode!r}`.",
        )
    if mode not in ("reflect", "symmetric", "edge", "wrap"):
        raise unsupported(f"the operation `keras.ops.pad` with `mode={mode!r}`")
    for axis, pair in enumerate(np.broadcast_to(widths, (tensor.ndim, 2))):
        if pair.any():
            length, (before, after) = ops.shape(tensor)[axis], pair.tolist()
            places = ops.arange(length + before + after) - before
            tensor = ops.take(tensor, _brought_inside(places, length, mode), axis)
    return tensor


def _brought_inside(places: Tensor, length: Any, mode: str) -> Tensor:
    if mode == "edge":
        return ops.clip(places, 0, length - 1)
    if mode == "wrap":
        return ops.mod(places, length)
    if mode == "symmetric":
        return ops.minimum(places % (2 * length), (-1 - places) % (2 * length))
    period = ops.maximum(2 * length - 2, 1)
    return ops.minimum(places % period, -places % period)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    if ops.ndim(repeats) == 0 or len(repeats) == 1:
        return ops.repeat(x, repeats, axis)
    tensor = ops.ravel(x) if axis is None else convert_to_tensor(x)
    places = np.repeat(np.arange(fixed_length(tensor, axis or 0)), convert_to_numpy(repeats))
    return ops.take(tensor, places, axis or 0)


def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return ops.reshape(roll(ops.ravel(x), shift, 0), ops.shape(x))
    tensor = ops.copy(x)
    shifts = [shift] if ops.ndim(shift) == 0 else list(shift)
    for index, each in np.broadcast(np.arange(len(shifts)), axis):
        length = ops.shape(tensor)[each]
        if isinstance(shifts[index], numbers.Integral) and not isinstance(length, Tensor):
            cut = -int(shifts[index]) % length
            tensor = ops.concatenate(ops.split(tensor, [cut], each)[::-1], each) if cut else tensor
        else:
            tensor = ops.take(tensor, (ops.arange(length) - shifts[index]) % length, each)
    return tensor


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    tensor = convert_to_tensor(a)
    difference = ops.not_equal if tensor.dtype == "bool" else ops.subtract
    for _ in range(n):
        ends = [(1, None), (None, -1)]
        tensor = difference(
            *(ops.slice_axis(tensor, ops.one_axis(axis, tensor.ndim), *x) for x in ends)
        )
    return tensor


def _with_axes(x: Any, count: int) -> Tensor:
    return ops.expand_dims(x, range(count - ops.ndim(x)))


def hstack(xs: Any) -> Tensor:
    parts = [_with_axes(each, 1) for each in xs]
    return ops.concatenate(parts, min(parts[0].ndim - 1, 1))


def vstack(xs: Any) -> Tensor:
    return ops.concatenate([_with_axes(each, 2) for each in xs])


def column_stack(xs: Any) -> Tensor:
    return ops.concatenate([x if ops.ndim(x) > 1 else ops.reshape(x, [-1, 1]) for x in xs], 1)


def rot90(array: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    tensor = ops.copy(array)
    first, second = some_axes(axes, tensor.ndim)
    for _ in range(k % 4):
        tensor = ops.swapaxes(ops.flip(tensor, second), first, second)
    return tensor


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    tensor = ops.moveaxis(x, (axis1, axis2), (-2, -1))
    rows, columns = fixed_length(tensor, -2), fixed_length(tensor, -1)
    row, column = max(-offset, 0), max(offset, 0)
    count, first = max(min(rows - row, columns - column), 0), row * columns + column
    flat = ops.reshape(tensor, [*ops.shape(tensor)[:-2], rows * columns])
    return flat[..., first : first + count * (columns + 1) : columns + 1]


def diag(x: Any, k: int = 0) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.ndim == 2:
        return diagonal(tensor, k)
    if tensor.ndim != 1:
        raise refuse(f"shape {tensor.shape} has no diagonal", "Give a vector or a matrix.")
    by_column = ops.pad(tensor, [(max(k, 0), max(-k, 0))])
    return ops.where(ops.eye(ops.shape(by_column)[0], k=k, dtype="bool"), by_column, False)


def kron(x1: Any, x2: Any) -> Tensor:
    rank = max(ops.ndim(x1), ops.ndim(x2))
    a, b = _with_axes(x1, rank), _with_axes(x2, rank)
    for axis, (outer, inner) in enumerate(zip(ops.shape(a), ops.shape(b))):
        a = ops.repeat(a, inner, axis)
        b = ops.tile(b, [outer if each == axis else 1 for each in range(rank)])
    return ops.logical_and(a, b) if a.dtype == b.dtype == "bool" else a * b


def cross(
    x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = ops.unstack(x1, axis=axisa), ops.unstack(x2, axis=axisb)
    if {len(a), len(b)} - {2, 3}:
        raise refuse(
            f"vectors of {len(a)} and {len(b)} elements have no cross product", "Give them 2 or 3."
        )
    if len(a) == len(b) == 2:
        return a[0] * b[1] - a[1] * b[0]
    a, b = ([*each, ops.zeros_like(each[0])][:3] for each in (a, b))
    return ops.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axisc)
