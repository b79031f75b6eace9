"""Operations that move or order elements, where NumPy's take more than the tracer's."""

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
        raise refuse(f"`constant_values` is given with `mode={mode!r}`", "Leave it out.")
    if mode not in ("reflect", "symmetric", "edge", "wrap"):
        raise unsupported(f"the operation `keras.ops.pad` with `mode={mode!r}`")
    for axis, pair in enumerate(np.broadcast_to(widths, (tensor.ndim, 2))):
        if pair.any():
            places = np.pad(np.arange(fixed_length(tensor, axis)), pair, mode)  # type: ignore[call-overload]
            tensor = ops.take(tensor, places, axis)
    return tensor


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


def _falling_order(x: Tensor) -> Tensor:
    return ops.top_k(x, fixed_length(x, -1))[1]


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """Stable, with NaN last."""
    if axis is None or ops.ndim(x) == 0:
        return argsort(ops.ravel(x))
    keys = ops.moveaxis(x, axis, -1)
    if keys.dtype != "float32":
        return ops.moveaxis(_falling_order(-1 - keys), -1, axis)
    is_number = keys == keys
    order = _falling_order(ops.where(is_number, -keys, 0.0))
    numbers_first = _falling_order(ops.take_along_axis(is_number, order, -1))
    return ops.moveaxis(ops.take_along_axis(order, numbers_first, -1), -1, axis)


def sort(x: Any, axis: int | None = -1) -> Tensor:
    return ops.take_along_axis(x, argsort(x, axis), axis)
