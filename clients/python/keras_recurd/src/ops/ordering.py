"""Sorting, and what is worked out from sorted elements."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keras_recurd.src.ops.conversions import convert_to_numpy, convert_to_tensor
from keras_recurd.src.ops.refusals import require_value
from recurd import _ops as ops
from recurd._ops._core import as_float, promoted, refuse, some_axes
from recurd._tracer.tensor import Tensor, apply, from_array

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    """Stable, with NaN last."""
    keys = ops.ravel(x) if axis is None or ops.ndim(x) == 0 else convert_to_tensor(x)
    chosen = ops.one_axis(axis or 0, keys.ndim)
    return apply("argsort", keys, shape=keys.shape, dtype="int32", axis=chosen)


def sort(x: Any, axis: int | None = -1) -> Tensor:
    return ops.take_along_axis(x, argsort(x, axis), axis)


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    sequence, sought = promoted(sorted_sequence, values)
    if sequence.ndim != 1:
        raise refuse(
            f"`searchsorted` takes one sorted sequence, and is given shape {sequence.shape}",
            "Use keras.ops.vectorized_map for several.",
        )
    right = {"left": None, "right": True}[side]
    return apply("searchsorted", sequence, sought, shape=sought.shape, dtype="int32", right=right)


def digitize(x: Any, bins: Any) -> Tensor:
    edges = convert_to_tensor(bins)
    rising = searchsorted(sort(edges), x, "right")
    return ops.where(edges[0] <= edges[-1], rising, ops.size(edges) - rising)


def _ranks(q: Any, count: Any, whole: float) -> tuple[Tensor, Tensor]:
    """The rank below each quantile, and how far that is on the way to the next rank."""
    if not isinstance(q, Tensor):
        q = np.asarray(q, np.float64)
        if not ((q >= 0) & (q <= whole)).all():
            raise refuse(f"`q` is {q.tolist()}", f"Give numbers from 0 to {whole}.")
        if isinstance(count, int):
            below, fraction = np.divmod(q / whole * (count - 1), 1)
            return convert_to_tensor(below, "int32"), as_float(fraction)
    position = as_float(q) * (count - 1) / whole
    below = ops.cast(position, "int32")
    is_in_range = (position >= 0) & (as_float(q) <= whole)
    # The lookup refuses a rank of `count`.
    return ops.where(is_in_range, ops.minimum(below, count - 1), count), position - below


def _quantiles(x: Any, q: Any, axis: Any, method: str, keepdims: bool, whole: float) -> Tensor:
    if method not in _METHODS:
        raise refuse(f"there is no `method` {method!r}", f"Give one of {_METHODS}.")
    tensor = as_float(x)
    axes, lengths = some_axes(axis, tensor.ndim), ops.shape(tensor)
    count = ops.product(lengths[each] for each in axes)
    others = [length for each, length in enumerate(lengths) if each not in axes]
    ordered = sort(ops.reshape(ops.moveaxis(tensor, axes, range(-len(axes), 0)), [*others, count]))
    below, fraction = _ranks(q, count, whole)
    above = ops.minimum(below + (fraction > 0), count - 1)
    lower, higher = (ops.take(ordered, ops.ravel(each), -1) for each in (below, above))
    share = ops.ravel(fraction)
    if method in ("linear", "midpoint"):
        weight = share if method == "linear" else 0.5
        result = ops.where(share > 0, lower * (1 - weight) + higher * weight, lower)
    elif method == "nearest":
        is_odd = ops.ravel(below) % 2 == 1
        result = ops.where((share > 0.5) | ((share == 0.5) & is_odd), higher, lower)
    else:
        result = lower if method == "lower" else higher
    result = ops.where(ops.isnan(ordered[..., -1:]), math.nan, result)
    if below.ndim:
        result = ops.reshape(ops.moveaxis(result, -1, 0), [*ops.shape(below), *others])
    else:
        result = ops.squeeze(result, -1)
    return ops.expand_dims(result, [below.ndim + each for each in axes]) if keepdims else result


def quantile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return _quantiles(x, q, axis, method, keepdims, 1)


def percentile(
    x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False
) -> Tensor:
    return _quantiles(x, q, axis, method, keepdims, 100)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return quantile(x, 0.5, axis, keepdims=keepdims)


def nonzero(x: Any) -> tuple[Tensor, ...]:
    tensor = require_value(convert_to_tensor(x), "nonzero", "Use ops.where(condition, x, 0).")
    return tuple(from_array(each.astype(np.int32)) for each in np.nonzero(convert_to_numpy(tensor)))


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    """Always sorted. Sorting makes each value a run, and the runs are numbered."""
    items = keys = ops.ravel(x) if axis is None else convert_to_tensor(x)
    if size is None or items.ndim > 1:
        require_value(items, "unique", "Give `size`, and no `axis`.")
    if items.ndim > 1:
        keys = ops.ravel(np.unique(convert_to_numpy(items), return_inverse=True, axis=axis)[1])
    order = argsort(keys)
    ordered, ranks = ops.take(keys, order), ops.arange(ops.shape(keys)[0])
    runs = ops.cumsum((ordered != ops.take(ordered, ranks - 1)) & (ranks > 0))
    count = int(runs[-1]) + 1 if size is None else size
    counts = ops.by_segment("sum", ranks >= 0, runs, count)
    # Keras fills these up with ones.
    first = ops.where(counts > 0, ops.by_segment("min", order, runs, count), 1)
    chosen = ops.one_axis(axis or 0, items.ndim)
    found = ops.take(items, ops.where(counts > 0, first, 0), chosen)
    is_found = ops.expand_dims(counts > 0, range(1, items.ndim - chosen))
    values = ops.where(
        is_found, found, ops.cast(0 if fill_value is None else fill_value, items.dtype)
    )
    inverse = ops.reshape(ops.take(runs, argsort(order)), ops.shape(x if axis is None else keys))
    extras = [(first, return_index), (inverse, return_inverse), (counts, return_counts)]
    wanted = [tensor for tensor, is_wanted in extras if is_wanted]
    return (values, *wanted) if wanted else values
