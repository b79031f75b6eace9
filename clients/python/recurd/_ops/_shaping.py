"""Operations that move elements about."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from recurd._ops import _core
from recurd._ops._core import (
    Axes,
    Length,
    apply_shaped,
    as_length,
    as_lengths,
    broadcast_shapes,
    convert_to_tensor,
    may_equal,
    one_axis,
    promoted,
    refuse,
    replaced,
    some_axes,
    static,
)
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor, TensorSpec, apply
from recurd._types import Shape


def along(name: str, x: Tensor, axis: int, length: int | None, /, **amounts: Any) -> Tensor:
    """An operation that gives an axis another length. Its amounts may be numbers or lengths."""
    inputs = [each if isinstance(each, Tensor) else None for each in amounts.values()]
    numbers = {key: each for key, each in amounts.items() if not isinstance(each, Tensor)}
    shape = replaced(x.shape, axis, None if any(each is not None for each in inputs) else length)
    return apply(name, x, *inputs, shape=shape, dtype=x.dtype, axis=axis, **numbers)


def reshape(x: Any, newshape: Any) -> Tensor:
    tensor, lengths = convert_to_tensor(x), as_lengths(newshape)
    result = TensorSpec(_reshaped(tensor.shape, static(lengths)), tensor.dtype)
    return apply_shaped("reshape", [tensor], lengths, result)


def _reshaped(old: Shape, new: Shape) -> Shape:
    given = math.prod(n for n in new if n is not None and n != -1)
    total = math.prod(n for n in old if n is not None)
    fits = new.count(-1) <= 1 and all(n is None or n > 0 or n == -1 for n in new)
    is_fixed = None not in old and None not in new
    if fits and is_fixed:
        fits = total % given == 0 if -1 in new else total == given
    if not fits:
        raise refuse(
            f"a tensor of shape {old} cannot be reshaped to {new}",
            "Give lengths that hold as many elements, with at most one -1.",
        )
    if not is_fixed and (-1 in new or None in new) and context.trace:
        context.trace.is_vague = True
    return tuple((total // given if is_fixed else None) if n == -1 else n for n in new)


def ravel(x: Any) -> Tensor:
    return reshape(x, [-1])


def expand_dims(x: Any, axis: int | Sequence[int]) -> Tensor:
    tensor = convert_to_tensor(x)
    added = len(axis) if isinstance(axis, Sequence) else 1
    for each in sorted(some_axes(axis, tensor.ndim + added)):
        shape = (*tensor.shape[:each], 1, *tensor.shape[each:])
        tensor = apply("expand_dims", tensor, shape=shape, dtype=tensor.dtype, axis=each)
    return tensor


def squeeze(x: Any, axis: Axes = None) -> Tensor:
    tensor = convert_to_tensor(x)
    if axis is None:
        # A free axis may turn out to have length 1.
        axis = [each for each in range(tensor.ndim) if _core.fixed_length(tensor, each) == 1]
    for each in sorted(some_axes(axis, tensor.ndim), reverse=True):
        if tensor.shape[each] not in (1, None):
            raise refuse(
                f"axis {each} of shape {tensor.shape} cannot be squeezed",
                "Give an axis of length 1.",
            )
        shape = replaced(tensor.shape, each)
        tensor = apply("squeeze", tensor, shape=shape, dtype=tensor.dtype, axis=each)
    return tensor


def transpose(x: Any, axes: Sequence[int] | None = None) -> Tensor:
    tensor = convert_to_tensor(x)
    order = some_axes(axes, tensor.ndim)[:: -1 if axes is None else 1]
    if len(order) != tensor.ndim:
        raise refuse(f"{axes} is no order for shape {tensor.shape}", "Give every axis once.")
    if order == sorted(order):
        return _core.copy(tensor)
    shape = [tensor.shape[each] for each in order]
    return apply("transpose", tensor, shape=shape, dtype=tensor.dtype, axes=order)


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    order = list(range(_core.ndim(x)))
    first, second = one_axis(axis1, len(order)), one_axis(axis2, len(order))
    order[first], order[second] = second, first
    return transpose(x, order)


def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    rank = _core.ndim(x)
    moved = some_axes(source, rank)
    order = [each for each in range(rank) if each not in moved]
    for place, axis in sorted(zip(some_axes(destination, rank), moved)):
        order.insert(place, axis)
    return transpose(x, order)


def broadcast_to(x: Any, shape: Any) -> Tensor:
    tensor, lengths = convert_to_tensor(x), as_lengths(shape)
    wanted = static(lengths)
    if not may_equal(broadcast_shapes(tensor.shape, wanted), wanted):
        raise refuse(
            f"shape {tensor.shape} cannot be broadcast to {wanted}",
            "Only axes of length 1 can grow.",
        )
    return apply_shaped("broadcast", [tensor], lengths, TensorSpec(wanted, tensor.dtype))


def concatenate(xs: Sequence[Any], axis: int = 0) -> Tensor:
    tensors = promoted(*xs)
    if not tensors:
        raise refuse("there is nothing to concatenate", "Give at least one tensor.")
    shapes = [each.shape for each in tensors]
    axis = one_axis(axis, len(shapes[0]))
    fixed = [{n for n in column if n is not None} for column in zip(*shapes)]
    if len(set(map(len, shapes))) > 1 or any(len(n) > 1 for i, n in enumerate(fixed) if i != axis):
        raise refuse(
            f"the shapes {', '.join(map(str, shapes))} cannot be joined along axis {axis}",
            "All other axes must have equal lengths.",
        )
    parts = [shape[axis] or 0 for shape in shapes]
    shape = tuple(min(column, default=None) for column in fixed)
    shape = replaced(shape, axis, sum(parts) if all(parts) else None)
    return apply("concatenate", *tensors, shape=shape, dtype=tensors[0].dtype, axis=axis)


def append(x1: Any, x2: Any, axis: int | None = None) -> Tensor:
    return concatenate([ravel(x1), ravel(x2)]) if axis is None else concatenate([x1, x2], axis)


def stack(x: Sequence[Any], axis: int = 0) -> Tensor:
    return concatenate([expand_dims(each, axis) for each in x], axis)


def slice_axis(x: Tensor, axis: int, start: Any, stop: Any, step: int | None = None) -> Tensor:
    """Python's `start:stop:step` on one axis."""
    ends = [None if each is None else as_length(each) for each in (start, stop)]
    if all(each is None for each in ends) and step in (None, 1):
        return _core.copy(x)
    first, last = static(0 if each is None else each for each in ends)
    length = x.shape[axis]
    if first is None or last is None:
        length = None
    elif length is not None:
        length = len(range(length)[start:stop:step])
    elif step in (None, 1) and (last == first + 1 and (first != -1 or stop is None)):
        length = 1  # Or the slice is empty, which is refused.
    return along("slice", x, axis, length, start=ends[0], stop=ends[1], step=step)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    tensor = convert_to_tensor(x)
    axis = one_axis(axis, tensor.ndim)
    cuts: Sequence[Length]
    if isinstance(indices_or_sections, int) or getattr(indices_or_sections, "ndim", 1) == 0:
        length, count = _core.fixed_length(tensor, axis), int(indices_or_sections)
        if count < 1 or length % count:
            raise refuse(
                f"an axis of length {length} cannot be split into {count} equal parts",
                "Give the positions to split at.",
            )
        cuts = [length // count * part for part in range(1, count)]
    else:
        cuts = as_lengths(indices_or_sections)
    return [slice_axis(tensor, axis, *ends) for ends in zip([None, *cuts], [*cuts, None])]


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    tensor = convert_to_tensor(x)
    count = _core.fixed_length(tensor, one_axis(axis, tensor.ndim))
    if num not in (None, count):
        raise refuse(f"`num` is {num}, but axis {axis} has length {count}", "Leave `num` out.")
    return [squeeze(part, axis) for part in split(tensor, count, axis)]


def flip(x: Any, axis: Axes = None) -> Tensor:
    tensor = convert_to_tensor(x)
    for each in some_axes(axis, tensor.ndim):
        tensor = slice_axis(tensor, each, None, None, -1)
    return tensor


def _multiplied(name: str, x: Tensor, axis: int, count: Length) -> Tensor:
    if isinstance(count, Tensor):
        return along(name, x, axis, None, count=count)
    length = x.shape[axis]
    return x if count == 1 else along(name, x, axis, length and length * count, count=count)


def tile(x: Any, repeats: Any) -> Tensor:
    tensor, counts = _core.copy(x), as_lengths(repeats)
    tensor = expand_dims(tensor, range(len(counts) - tensor.ndim))
    for axis, count in enumerate(counts, start=tensor.ndim - len(counts)):
        tensor = _multiplied("tile", tensor, axis, count)
    return tensor


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    tensor, [count] = ravel(x) if axis is None else _core.copy(x), as_lengths(repeats)
    return _multiplied("repeat", tensor, one_axis(axis or 0, tensor.ndim), count)


def pad(x: Any, pad_width: Any, constant_values: Any = None) -> Tensor:
    tensor = _core.copy(x)
    pairs = pad_width if isinstance(pad_width, Sequence) else [pad_width]
    pairs = pairs if isinstance(pairs[0], Sequence) else [pairs]
    if len(pairs) not in (1, tensor.ndim):
        raise refuse(f"{pad_width} cannot pad shape {tensor.shape}", "Give a pair for each axis.")
    for axis, length in enumerate(tensor.shape):
        widths = as_lengths(pairs[axis % len(pairs)])
        before, after = widths[0], widths[-1]
        if static(widths) != (0,) * len(widths):
            added = sum(each or 0 for each in static([before, after]))
            amounts = {"before": before, "after": after, "value": constant_values}
            tensor = along("pad", tensor, axis, length and length + added, **amounts)
    return tensor
