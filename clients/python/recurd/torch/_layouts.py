"""Moves elements about with as few operations as possible.

PyTorch orders the axes of weights, sequences and images otherwise than the daemon. Transpositions
are passed along until they meet their inverse, so that most never run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from recurd import _ops as ops
from recurd._ops._core import one_axis, some_axes
from recurd._tracer.tensor import Tensor, TensorSpec
from recurd._types import Shape

_MAX_JOINED = 512


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def untransposed(x: Tensor) -> tuple[Tensor, tuple[int, ...] | None]:
    """The tensor that it is a transposition of, with the axes; or itself."""
    if x.node.operation != "transpose":
        return x, None
    inner = x.node.inputs[0]
    assert inner is not None
    inner = inner if inner.dtype == x.dtype else inner.relabelled(x.dtype)
    return inner, tuple(x.node.attributes["axes"])


def permuted(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    if axes is None:
        return x
    inner, first = untransposed(x)
    order = [first[each] if first else each for each in some_axes(axes, x.ndim)]
    return inner if order == list(range(x.ndim)) else ops.transpose(inner, order)


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(one_axis(destination, x.ndim), order.pop(one_axis(source, x.ndim)))
    return permuted(x, order)


def elementwise(function: Callable[..., Tensor], *operands: Any) -> Tensor:
    """Applies it before the transposition, if the operands have all had the same."""
    parts = [untransposed(x) if isinstance(x, Tensor) and x.ndim else None for x in operands]
    orders = {each[1] for each in parts if each}
    if len(orders) != 1:
        return function(*operands)
    inner = [part[0] if part else each for each, part in zip(operands, parts)]
    return permuted(function(*inner), orders.pop())


def stopped(x: Tensor) -> Tensor:
    return elementwise(ops.stop_gradient, x) if x.dtype == "float32" else x


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """It names as few lengths as it can, so that one graph serves many sizes of batch."""
    shape = [each or 0 for each in ops.reshape(x, shape).shape]
    if tuple(shape) == x.shape:
        return x
    given = [0 if new == old else new for new, old in zip(shape, [*x.shape, *[0] * len(shape)])]
    other = next((axis for axis, length in enumerate(given) if length > 1), None)
    if other is not None:
        given[other] = -1
    result = TensorSpec(tuple(shape), x.dtype)
    return ops.apply_shaped("reshape", [x], given, result)


class Row(NamedTuple):
    """One position along an axis of a tensor. It `keeps` that axis with a length of 1, or not."""

    base: Tensor
    axis: int
    position: int
    keeps: bool = False

    @property
    def shape(self) -> Shape:
        return (*self.base.shape[: self.axis], *[1] * self.keeps, *self.base.shape[self.axis + 1 :])


def whole(x: Tensor | Row) -> Tensor:
    if isinstance(x, Tensor):
        return x
    inner, axes = untransposed(x.base)
    axis = axes[x.axis] if axes else x.axis
    if axis == 1 and x.position == -1 and _ends_in_its_state(inner):
        part = ops.expand_dims(Tensor(inner.node, inner.shape[::2], inner.dtype, 1), 1)
    else:
        part = ops.slice_axis(inner, axis, x.position, x.position + 1 or None)
    if x.keeps:
        return permuted(part, axes)
    return permuted(ops.squeeze(part, axis), axes and [a - (a > axis) for a in axes if a != axis])


def _ends_in_its_state(x: Tensor) -> bool:
    """A recurrent layer need not keep its other outputs, if only the last is read."""
    is_sequence = x.node.operation in ("lstm", "gru", "simple_rnn") and x.index == 0
    return is_sequence and x.node.attributes.keys().isdisjoint(
        ["direction", "zero_output_for_mask"]
    )


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    while len(parts) > 1:
        starts = range(0, len(parts), _MAX_JOINED)
        parts = [ops.concatenate(parts[at : at + _MAX_JOINED], axis) for at in starts]
    return parts[0]


def stacked(items: Sequence[Tensor | Row], axis: int = 0) -> Tensor:
    """Neighbouring rows of one tensor take one slice."""
    parts, at = [], 0
    while at < len(items):
        first, count = items[at], 1
        if isinstance(first, Tensor):
            parts.append(ops.expand_dims(first, axis))
        else:
            step = -1 if _follows(items, at, 1, -1) else 1
            while _follows(items, at, count, step):
                count += 1
            part, length = first.base, first.base.shape[first.axis] or 0
            low = first.position % length - (count - 1) * (step < 0)
            part = ops.slice_axis(part, first.axis, low, low + count) if count < length else part
            part = ops.flip(part, first.axis) if step < 0 else part
            part = ops.expand_dims(part, first.axis + 1) if first.keeps else part
            parts.append(moved(part, first.axis, axis))
        at += count
    return joined(parts, axis)


def _follows(items: Sequence[Any], at: int, count: int, step: int) -> bool:
    first, other = items[at], items[at + count] if at + count < len(items) else None
    if not isinstance(other, Row) or other.base is not first.base:
        return False
    length = first.base.shape[first.axis]
    is_next = other.position % length == first.position % length + count * step
    return bool(is_next and (other.axis, other.keeps) == (first.axis, first.keeps))


def positions_in(x: Tensor) -> Tensor:
    """Each element's place in row-major order."""
    return reshaped(ops.arange(ops.product(ops.shape(x))), ops.shape(x))


def overwritten(x: Tensor, positions: Tensor, values: Any) -> Tensor:
    """A copy with the values at those row-major positions. The last of a repeated one counts."""
    given = ops.ravel(ops.broadcast_to(ops.cast(values, x.dtype), positions.shape or (1,)))
    order = ops.arange(ops.shape(given)[0])
    sources = ops.by_segment("max", order, ops.ravel(positions), ops.product(ops.shape(x)))
    sources = reshaped(sources, ops.shape(x))
    return ops.where(sources >= 0, ops.take(given, ops.maximum(sources, 0), 0), x)
