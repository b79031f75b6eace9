"""Operations along axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._arguments import whole_number
from recurd._ops import _core
from recurd._ops._core import (
    Axes,
    as_float,
    as_ids,
    cast,
    convert_to_tensor,
    one_axis,
    refuse,
    replaced,
    some_axes,
    stop_gradient,
)
from recurd._ops._elementwise import absolute, exp, isfinite, log, sqrt, square, where
from recurd._ops._shaping import expand_dims, moveaxis, ravel, reshape, squeeze
from recurd._tracer.tensor import Tensor, TensorSpec, apply, apply_many
from recurd.errors import UnsupportedError


def _reduce(name: str, x: Any, axis: Axes, keepdims: bool) -> Tensor:
    """The result has x's type."""
    tensor = convert_to_tensor(x)
    axes = some_axes(axis, tensor.ndim)
    if not axes:
        return _core.copy(tensor)
    kept = [(n, i not in axes) for i, n in enumerate(tensor.shape)]
    shape = [n if stays else 1 for n, stays in kept if stays or keepdims]
    return apply(
        name, tensor, shape=shape, dtype=tensor.dtype, axes=sorted(axes), keepdims=keepdims or None
    )


def _as_numbers(x: Any) -> Tensor:
    """Truth counts as int32."""
    return _core.promoted(x, at_least="int32")[0]


def sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("sum", _as_numbers(x), axis, keepdims)


def prod(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("prod", _as_numbers(x), axis, keepdims)


def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("mean", as_float(x), axis, keepdims)


def max(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("max", x, axis, keepdims)


def min(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("min", x, axis, keepdims)


def any(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("max", cast(x, "bool"), axis, keepdims)


def all(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce("min", cast(x, "bool"), axis, keepdims)


def count_nonzero(x: Any, axis: Axes = None) -> Tensor:
    return sum(cast(x, "bool"), axis)


def average(x: Any, axis: Axes = None, weights: Any = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    tensor, factors = as_float(x), as_float(weights)
    axes = some_axes(axis, tensor.ndim)
    if factors.ndim == len(axes) < tensor.ndim:
        factors = expand_dims(factors, range(len(axes), tensor.ndim))
        factors = moveaxis(factors, range(len(axes)), axes)
    return sum(tensor * factors, axis) / sum(factors, axis)


def moments(x: Any, axes: Axes, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    tensor = as_float(x)
    centre = mean(tensor, axes, keepdims=True)
    # No first derivative comes through the mean, but the second ones do.
    variance = mean(square(tensor - centre), axes, keepdims)
    return centre if keepdims else squeeze(centre, some_axes(axes, tensor.ndim)), variance


def var(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return moments(x, axis, keepdims)[1]


def std(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return sqrt(var(x, axis, keepdims))


def logsumexp(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    tensor = as_float(x)
    peak = stop_gradient(max(tensor, axis, keepdims=True))
    peak = where(isfinite(peak), peak, 0)
    result = log(sum(exp(tensor - peak), axis, keepdims=True)) + peak
    return result if keepdims else squeeze(result, some_axes(axis, tensor.ndim))


def norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    is_matrix = len(some_axes(axis, _core.ndim(x))) > 1
    if ord in (None, "fro") or (ord == 2 and not is_matrix):
        return sqrt(sum(square(as_float(x)), axis, keepdims))
    if is_matrix or isinstance(ord, str) or ord <= 0:
        raise UnsupportedError(
            f"ops.norm does not support `ord={ord!r}` here", "Give one axis, and an order above 0."
        )
    sizes = absolute(as_float(x))
    if ord == float("inf"):
        return max(sizes, axis, keepdims)
    return sum(sizes, axis, keepdims) if ord == 1 else sum(sizes**ord, axis, keepdims) ** (1 / ord)


def _position(name: str, x: Any, axis: int | None, keepdims: bool) -> Tensor:
    tensor = convert_to_tensor(ravel(x) if axis is None else x)
    chosen = one_axis(axis or 0, tensor.ndim)
    result = apply(name, tensor, shape=replaced(tensor.shape, chosen), dtype="int32", axis=chosen)
    return expand_dims(result, some_axes(axis, _core.ndim(x))) if keepdims else result


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _position("argmax", x, axis, keepdims)


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _position("argmin", x, axis, keepdims)


def _running(name: str, x: Any, axis: int | None) -> Tensor:
    tensor = _as_numbers(ravel(x) if axis is None else x)
    chosen = one_axis(axis or 0, tensor.ndim)
    return apply(name, tensor, shape=tensor.shape, dtype=tensor.dtype, axis=chosen)


def cumsum(x: Any, axis: int | None = None) -> Tensor:
    return _running("cumsum", x, axis)


def cumprod(x: Any, axis: int | None = None) -> Tensor:
    return _running("cumprod", x, axis)


def by_segment(reduction: str, data: Any, segment_ids: Any, count: Any) -> Tensor:
    """The "sum", "prod", "max" or "min" of the rows with each id. Other ids are left out."""
    rows, ids, length = _as_numbers(data), as_ids(segment_ids), _core.as_length(count)
    if not ids.ndim or not _core.may_equal(ids.shape, rows.shape[: ids.ndim]):
        raise refuse(
            f"ids of shape {ids.shape} cannot put shape {rows.shape} into segments",
            "Give an id for each row.",
        )
    if ids.ndim > 1:
        rows, ids = reshape(rows, [-1, *_core.shape(rows)[ids.ndim :]]), ravel(ids)
    [fixed] = _core.static([length])
    inputs = [rows, ids, length if isinstance(length, Tensor) else None]
    shape = (fixed, *rows.shape[1:])
    return apply(f"segment_{reduction}", *inputs, shape=shape, dtype=rows.dtype, count=fixed)


def top_k(x: Any, k: int) -> Sequence[Tensor]:
    """The values and their positions, always in falling order."""
    tensor, count = convert_to_tensor(x), whole_number("k", k)
    if not tensor.ndim or count > (tensor.shape[-1] or count):
        raise refuse(f"shape {tensor.shape} has no {count} largest", "Give a smaller `k`.")
    shape = (*tensor.shape[:-1], count)
    specs = [TensorSpec(shape, tensor.dtype), TensorSpec(shape, "int32")]
    return tuple(apply_many("top_k", [tensor], specs, k=count))


def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    ids = as_ids(targets)
    return apply(
        "in_top_k", convert_to_tensor(predictions), ids, shape=ids.shape, dtype="bool", k=k
    )
