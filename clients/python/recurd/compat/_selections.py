"""`tf.boolean_mask` and `tf.SparseTensor`, whose sizes depend on the data.

A step's shapes cannot. So there a selection holds every candidate beside the mask, and only the
operations that can carry the mask along accept it: those that build a sparse tensor's indices.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from keras import ops

from keras_recurd.src.patching import replaces
from recurd._data.elements import host_array
from recurd._ops._core import as_lengths, may_equal, one_axis, product, refuse, replaced, static
from recurd._tracer.operators import Operators, operator
from recurd._tracer.tensor import Tensor
from recurd.errors import UnsupportedError


@dataclass(eq=False)
class Selection(Operators):
    """Along `axis`, `candidates` has `copies` runs of one element for each of the mask's."""

    candidates: Tensor
    mask: Tensor
    axis: int
    copies: int = 1

    __eq__ = operator("equal")  # type: ignore[assignment]
    __ne__ = operator("not_equal")  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.shape = replaced(self.candidates.shape, self.axis, None)
        self.dtype = self.candidates.dtype

    def is_like(self, other: Any) -> bool:
        return isinstance(other, Selection) and other.mask is self.mask and other.axis == self.axis

    def is_kept(self) -> Any:
        """For each candidate, in a shape that broadcasts against them."""
        later_axes = list(range(1, self.candidates.ndim - self.axis))
        return ops.expand_dims(ops.tile(ops.ravel(self.mask), [self.copies]), later_axes)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise _unsupported()


def _unsupported() -> UnsupportedError:
    return UnsupportedError(
        "In a step, what tf.boolean_mask selects can only become a tf.SparseTensor, since a "
        "tensor's shape cannot depend on the data",
        "Use tf.where(mask, x, 0), and divide sums by the number of true elements.",
    )


def boolean_mask(tensor: Any, mask: Any, axis: int | None = None) -> Any:
    x, chosen = ops.convert_to_tensor(tensor), ops.convert_to_tensor(mask)
    first = one_axis(axis or 0, x.ndim)
    end = first + chosen.ndim
    if chosen.dtype != "bool" or end == first or not may_equal(x.shape[first:end], chosen.shape):
        raise refuse(
            f"a {chosen.dtype} mask of shape {chosen.shape} cannot select from shape {x.shape}",
            f"Give a bool mask with the tensor's lengths from axis {first} on.",
        )
    lengths = ops.shape(x)
    rows = ops.reshape(x, [*lengths[:first], product(ops.shape(chosen)), *lengths[end:]])
    if chosen.node.symbolic:
        return Selection(rows, chosen, first)
    places = np.flatnonzero(chosen)
    if places.size or None in rows.shape:
        return ops.take(rows, places, first)
    # No tensor is empty.
    return host_array(np.empty(replaced(rows.shape, first, 0), rows.dtype))


def gather_nd(params: Any, indices: Any) -> Any:
    if isinstance(indices, Selection):
        if indices.axis == indices.candidates.ndim - 1:
            raise _unsupported()
        harmless = ops.where(indices.is_kept(), indices.candidates, 0)
        return replace(indices, candidates=gather_nd(params, harmless))
    x, columns = ops.convert_to_tensor(params), ops.unstack(ops.cast(indices, "int32"), axis=-1)
    if len(columns) > x.ndim:
        raise refuse(
            f"{len(columns)} indices cannot choose from shape {x.shape}",
            "Give at most one for each axis.",
        )
    lengths, places = ops.shape(x), 0
    for column, length in zip(columns, lengths):
        # The lookup refuses an index that is out of range.
        places = places * length + ops.take(ops.arange(length), column)
    merged, rest = lengths[: len(columns)], lengths[len(columns) :]
    return ops.take(ops.reshape(x, [product(merged), *rest]), places, 0)


class SparseTensor:
    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        self.indices, self.values = _held(indices), _held(values)
        self.dense_shape = ops.cast(dense_shape, "int32")
        self.shape = static(as_lengths(self.dense_shape))
        self.dtype = self.values.dtype
        expected = (*self.values.shape, len(self.shape))
        if len(expected) != 2 or not may_equal(self.indices.shape, expected):
            raise refuse(
                f"a sparse tensor with {len(self.shape)} axes was given indices of shape "
                f"{self.indices.shape} and values of shape {self.values.shape}",
                "Give a vector of values, and for each a row with an index for every axis.",
            )
        selected = [x for x in (self.indices, self.values) if isinstance(x, Selection)]
        if selected and not (len(selected) == 2 and selected[0].is_like(selected[1])):
            raise _unsupported()

    def with_values(self, new_values: Any) -> SparseTensor:
        return SparseTensor(self.indices, new_values, self.dense_shape)


def _held(x: Any) -> Any:
    if isinstance(x, Selection):
        return x
    return host_array(x) if _is_empty(x) else ops.convert_to_tensor(x)


def _is_empty(x: Any) -> bool:
    return isinstance(x, np.ndarray) and not x.size


def to_dense(sp_input: SparseTensor, default_value: Any = None) -> Any:
    indices, values, lengths = sp_input.indices, sp_input.values, as_lengths(sp_input.dense_shape)
    default = 0 if default_value is None else default_value
    if 0 in sp_input.shape:
        return host_array(np.empty(lengths, sp_input.dtype))
    if _is_empty(values):
        return ops.full(lengths, default, sp_input.dtype)
    if not isinstance(indices, Selection):
        return ops.scatter_update(ops.full(lengths, default, values.dtype), indices, values)
    # What is not selected is written to a second tensor.
    is_kept = indices.is_kept()
    places = [ops.where(is_kept, 0, 1), ops.where(is_kept, indices.candidates, 0)]
    both = ops.full([2, *lengths], default, values.dtype)
    return ops.scatter_update(both, ops.concatenate(places, 1), values.candidates)[0]


@replaces("cast", ops)
def _cast(original: Any, x: Any, dtype: Any) -> Any:
    if isinstance(x, SparseTensor):
        values = x.values.astype(dtype) if _is_empty(x.values) else ops.cast(x.values, dtype)
        return x.with_values(values)
    if isinstance(x, Selection):
        return replace(x, candidates=original(x.candidates, dtype))
    return original(x, dtype)


@replaces("concatenate", ops)
def _concatenate(original: Any, xs: Any, axis: int = 0) -> Any:
    first = xs[0] if isinstance(xs, (list, tuple)) and xs else None
    if not isinstance(first, Selection):
        return original(xs, axis)
    if not all(map(first.is_like, xs)) or one_axis(axis, len(first.shape)) != first.axis:
        raise _unsupported()
    joined = original([each.candidates for each in xs], axis)
    return replace(first, candidates=joined, copies=sum(each.copies for each in xs))


@replaces("reshape", ops)
def _reshape(original: Any, x: Any, newshape: Any) -> Any:
    if not isinstance(x, Selection):
        return original(x, newshape)
    # Only a row for each run keeps the candidates in line with the mask.
    if len(x.shape) != 1 or static(as_lengths(newshape)) != (x.copies, -1):
        raise _unsupported()
    return Selection(original(x.candidates, newshape), x.mask, axis=1)


@replaces("transpose", ops)
def _transpose(original: Any, x: Any, axes: Any = None) -> Any:
    if not isinstance(x, Selection):
        return original(x, axes)
    rank, moved = len(x.shape), original(x.candidates, axes)
    order = range(rank)[::-1] if axes is None else [one_axis(each, rank) for each in axes]
    return replace(x, candidates=moved, axis=order.index(x.axis))
