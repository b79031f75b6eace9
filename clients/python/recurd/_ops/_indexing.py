"""Slicing and lookups."""

from __future__ import annotations

import numbers
from typing import Any

from recurd._arguments import whole_number
from recurd._ops._core import (
    as_ids,
    broadcast_shapes,
    cast,
    convert_to_tensor,
    copy,
    one_axis,
    refuse,
    replaced,
)
from recurd._ops._shaping import expand_dims, moveaxis, ravel, slice_axis, squeeze
from recurd._tracer.context import untraceable
from recurd._tracer.tensor import Tensor, apply
from recurd.errors import BadIndexError


def get_item(x: Any, key: Any) -> Tensor:
    tensor = copy(x)
    # JSON has no tuples, so a list that holds more than numbers is a key for several axes.
    is_several = isinstance(key, tuple) or (
        isinstance(key, list)
        and any(each is None or each is ... or isinstance(each, slice) for each in key)
    )
    parts = _spelt_out(list(key) if is_several else [key], tensor)
    axis = 0
    for part in parts:
        if part is None:
            tensor, axis = expand_dims(tensor, axis), axis + 1
        elif isinstance(part, slice):
            tensor, axis = slice_axis(tensor, axis, part.start, part.stop, part.step), axis + 1
        elif isinstance(part, Tensor):
            tensor, axis = take(tensor, part, axis), axis + part.ndim
        else:
            length = tensor.shape[axis]
            if length is not None and not -length <= part < length:
                raise BadIndexError(
                    f"Index {part} is outside an axis of length {length}", "Count from 0."
                )
            tensor = squeeze(slice_axis(tensor, axis, part, part + 1 or None), axis)
    return tensor


def _spelt_out(key: list[Any], x: Tensor) -> list[Any]:
    """The key without its ellipsis, and with numbers as int and arrays as tensors."""
    used = sum(each is not None and each is not ... for each in key)
    if used > x.ndim or sum(each is ... for each in key) > 1:
        raise BadIndexError(
            f"Too many indices for a tensor of shape {x.shape}", "Give at most one for each axis."
        )
    parts: list[Any] = []
    for each in key:
        if each is ...:
            parts += [slice(None)] * (x.ndim - used)
        elif each is None or isinstance(each, slice):
            parts.append(each)
        else:
            parts.append(
                int(each) if isinstance(each, numbers.Integral) else convert_to_tensor(each)
            )
    tensors = [each for each in parts if isinstance(each, Tensor)]
    if any(each.dtype != "int32" for each in tensors):
        raise untraceable(
            "only whole numbers can index a tensor, as its shape cannot depend on its values",
            "Use ops.where(mask, x, 0), and divide sums by ops.sum(mask).",
        )
    if sum(each.ndim > 0 for each in tensors) > 1:
        raise untraceable("only one axis can be indexed by an array", "Use ops.take_along_axis.")
    return parts


def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    tensor, ids = ravel(x) if axis is None else convert_to_tensor(x), convert_to_tensor(indices)
    axis = one_axis(axis or 0, tensor.ndim)
    shape = replaced(tensor.shape, axis, *ids.shape)
    return apply("take", tensor, ids, shape=shape, dtype=tensor.dtype, axis=axis)


def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    tensor, ids = ravel(x) if axis is None else convert_to_tensor(x), convert_to_tensor(indices)
    if tensor.ndim != ids.ndim:
        raise refuse(
            f"indices of shape {ids.shape} cannot be taken along shape {tensor.shape}",
            "Give them as many axes, with ops.expand_dims.",
        )
    axis = one_axis(axis or 0, tensor.ndim)
    shape = broadcast_shapes(replaced(tensor.shape, axis, 1), ids.shape)
    return apply("take_along_axis", tensor, ids, shape=shape, dtype=tensor.dtype, axis=axis)


def one_hot(x: Any, num_classes: int, axis: int = -1, dtype: Any = None) -> Tensor:
    ids, depth = as_ids(x), whole_number("num_classes", num_classes)
    rows = apply("one_hot", ids, shape=(*ids.shape, depth), depth=depth)
    return cast(moveaxis(rows, -1, axis), dtype or "float32")
