"""Reads and writes at chosen places."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras_recurd.src.ops.conversions import convert_to_numpy, convert_to_tensor
from recurd import _ops as ops
from recurd._ops._core import Length, as_ids, as_lengths, refuse, replaced, static
from recurd._tracer.tensor import Tensor, apply

# How the values for one place are reduced, and how that is combined with what the place held.
_REDUCTIONS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "add": ("sum", ops.add),
    "mul": ("prod", ops.multiply),
    "max": ("max", ops.maximum),
    "min": ("min", ops.minimum),
}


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
    sums = ops.by_segment("sum", ops.reshape(values, [-1, *row]), places, count)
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
        within, combine = _REDUCTIONS[reduction]
        new = combine(old, ops.by_segment(within, rows, places, count))
    else:
        last = ops.by_segment("max", ops.arange(ops.shape(places)[0]), places, count)
        is_set = ops.expand_dims(last >= 0, range(1, old.ndim))
        new = ops.where(is_set, ops.take(rows, ops.maximum(last, 0), 0), old)
    return ops.cast(ops.reshape(new, ops.shape(tensor)), tensor.dtype)


def _starts(start_indices: Any, shape: tuple[Any, ...], x: Tensor) -> list[Any]:
    """Each is a number, or an int32 scalar whose value is not known yet."""
    if isinstance(start_indices, Tensor) and not _is_computed(start_indices):
        start_indices = convert_to_numpy(start_indices)
    given = list(start_indices)
    if not len(given) == len(shape) == x.ndim:
        raise refuse(
            f"{len(given)} starts and {len(shape)} lengths cannot slice shape {x.shape}",
            "Give one of each for every axis.",
        )
    return [as_ids(x) if _is_computed(x) else int(convert_to_numpy(x)) for x in given]


def _is_computed(start: Any) -> bool:
    return isinstance(start, Tensor) and (start.node.symbolic or start.node.deferred is not None)


def _block(x: Tensor, axis: int, start: Any, count: Length) -> Tensor:
    """A `count` of -1 is all the rest."""
    length = x.shape[axis]
    if isinstance(count, int) and count == -1:
        return ops.slice_axis(x, axis, start, None)
    if isinstance(start, int) and isinstance(count, int) and length is not None:
        first = start + length if start < 0 else start
        if not 0 <= first <= length - count:
            raise refuse(
                f"a slice of length {count} from {start} does not fit in axis {axis} of {x.shape}",
                "Give an earlier start, or -1 as a length for all the rest.",
            )
        return ops.slice_axis(x, axis, first, first + count)
    if isinstance(start, Tensor) and not start.node.is_length:
        inputs = [x, start, count if isinstance(count, Tensor) else None]
        [fixed] = static([count])
        shape = replaced(x.shape, axis, fixed)
        return apply("slice_at", *inputs, shape=shape, dtype=x.dtype, axis=axis, count=fixed)
    # Python's slices stop at the end of an axis. The reshape refuses one that has been cut short.
    part = ops.slice_axis(ops.slice_axis(x, axis, start, None), axis, None, count)
    lengths = ops.shape(x)
    return ops.reshape(part, [*lengths[:axis], count, *lengths[axis + 1 :]])


def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    part = ops.copy(inputs)
    counts = tuple(as_lengths(shape))
    for axis, start in enumerate(_starts(start_indices, counts, part)):
        part = _block(part, axis, start, counts[axis])
    return part


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    """The daemon replaces a block of one axis. For several, the block is itself updated first."""
    tensor = convert_to_tensor(inputs)
    new = ops.cast(updates, tensor.dtype)
    counts = ops.shape(new)
    starts = _starts(start_indices, counts, tensor)

    def updated(x: Tensor, axis: int, *later: int) -> Tensor:
        block = updated(_block(x, axis, starts[axis], counts[axis]), *later) if later else new
        start = convert_to_tensor(starts[axis])
        return apply("slice_update", x, block, start, shape=x.shape, dtype=x.dtype, axis=axis)

    # Axes that the block is known to fill need no work.
    axes = [
        axis
        for axis, (start, length) in enumerate(zip(starts, tensor.shape))
        if isinstance(start, Tensor) or start != 0 or length is None or length != new.shape[axis]
    ]
    return updated(tensor, *axes) if axes else ops.copy(new)
