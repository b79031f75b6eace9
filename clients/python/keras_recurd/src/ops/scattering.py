"""Writes to chosen places. The engine has none, so each place picks the values that are its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from keras_recurd.src.ops.conversions import convert_to_tensor
from recurd import _ops as ops
from recurd._ops._core import as_ids, promoted, refuse
from recurd._tracer.tensor import Tensor

# How the values for one place are reduced, and how that is combined with what the place held.
_REDUCTIONS: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "add": (ops.sum, ops.add),
    "mul": (ops.prod, ops.multiply),
    "max": (ops.max, ops.maximum),
    "min": (ops.min, ops.minimum),
}


def _neutral(reduction: str, dtype: str) -> float:
    least, most = (-math.inf, math.inf) if dtype == "float32" else (-(2**31), 2**31 - 1)
    return {"add": 0, "mul": 1, "max": least, "min": most}[reduction]


def by_segment(reduction: str, data: Any, ids: Any, count: Any) -> Tensor:
    """Reduces the rows of `data` that have the same id. An id outside the segments is left out."""
    [rows] = promoted(data, at_least="int32")
    belongs = ops.expand_dims(ops.arange(count), 1) == as_ids(ids)
    belongs = ops.expand_dims(belongs, range(2, rows.ndim + 1))
    return _REDUCTIONS[reduction][0](ops.where(belongs, rows, _neutral(reduction, rows.dtype)), 1)


def _places(indices: Any, shape: tuple[Any, ...]) -> tuple[Tensor, Any, tuple[Any, ...]]:
    """Row numbers once the indexed axes are merged, the number of rows, and a row's shape."""
    given = as_ids(indices)
    columns = ops.unstack(ops.reshape(given, [-1, given.shape[-1]]), axis=1)
    places, count = ops.zeros_like(columns[0]), 1
    for column, length in zip(columns, shape):
        # The lookup refuses an index that is out of range, and counts a negative one from the end.
        places, count = places * length + ops.take(ops.arange(length), column), count * length
    return places, count, shape[len(columns) :]


def scatter(indices: Any, values: Any, shape: Any) -> Tensor:
    places, count, row = _places(indices, tuple(shape))
    sums = by_segment("add", ops.reshape(values, [-1, *row]), places, count)
    return ops.cast(ops.reshape(sums, shape), ops.dtype(values))


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    if reduction is not None and reduction not in _REDUCTIONS:
        raise refuse(f"there is no reduction {reduction!r}", f"Give one of {list(_REDUCTIONS)}.")
    tensor = convert_to_tensor(inputs)
    places, count, row = _places(indices, ops.shape(tensor))
    old = ops.reshape(tensor, [count, *row])
    given = ops.broadcast_to(ops.cast(updates, tensor.dtype), [*ops.shape(indices)[:-1], *row])
    rows = ops.reshape(given, [-1, *row])
    if reduction:
        new = _REDUCTIONS[reduction][1](old, by_segment(reduction, rows, places, count))
    else:
        last = by_segment("max", ops.arange(ops.shape(places)[0]), places, count)
        is_set = ops.expand_dims(last >= 0, range(1, old.ndim))
        new = ops.where(is_set, ops.take(rows, ops.maximum(last, 0), 0), old)
    return ops.cast(ops.reshape(new, ops.shape(tensor)), tensor.dtype)


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    tensor = convert_to_tensor(inputs)
    new, inside = ops.cast(updates, tensor.dtype), convert_to_tensor(True)
    spans = zip(start_indices, ops.shape(tensor), ops.shape(new), strict=True)
    for axis, (start, length, count) in enumerate(spans):
        # The lookup refuses a start from which the updates do not fit.
        offsets = ops.arange(length) - ops.take(ops.arange(length - count + 1), start)
        nearest = ops.clip(offsets, 0, count - 1)
        new = ops.take(new, nearest, axis)
        inside &= ops.expand_dims(offsets == nearest, range(1, tensor.ndim - axis))
    return ops.where(inside, new, tensor)
