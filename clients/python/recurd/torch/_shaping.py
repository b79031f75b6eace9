"""Views, joins and indexing."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from recurd import _ops as ops
from recurd._ops._core import one_axis
from recurd._tracer.tensor import Tensor
from recurd.errors import BadIndexError
from recurd.torch._conversions import alias
from recurd.torch._layouts import (
    Row,
    joined,
    moved,
    overwritten,
    permuted,
    positions_in,
    reshaped,
    stacked,
    whole,
)
from recurd.torch._lowering import take_row, takes_rows
from recurd.torch._recording import NotOnDaemonError
from recurd.torch._tensor import (
    Remote,
    apply,
    call,
    composes,
    composites,
    lowerings,
    lowers,
    plain,
    views,
)
from recurd.torch._values import pending
from recurd.torch._writing import assign, copy_into, writable


def _sizes(given: Sequence[Any], *named: Any) -> list[Any]:
    """PyTorch takes them one by one, as a sequence, or by a keyword."""
    first: Any = next((each for each in named if each is not None), given[0] if given else [])
    return list(first if isinstance(first, (list, tuple)) else given)


def _reshape(x: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    return reshaped(x, _sizes(sizes, shape))


def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    first, last = (one_axis(each, x.ndim or 1) for each in (start_dim, end_dim))
    return reshaped(x, [*ops.shape(x)[:first], -1, *ops.shape(x)[last + 1 :]])


def _unflatten(x: Tensor, dim: int, sizes: list[int]) -> Tensor:
    axis = one_axis(dim, x.ndim)
    return reshaped(x, [*ops.shape(x)[:axis], *sizes, *ops.shape(x)[axis + 1 :]])


def _squeeze(x: Tensor, dim: Any = None) -> Tensor:
    axes = ops.some_axes(dim, x.ndim) if x.ndim else []
    return ops.squeeze(x, [each for each in axes if x.shape[each] == 1])


def _transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    order = list(range(x.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return permuted(x, order)


def _expand(x: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    wanted = _sizes(sizes, size)
    old = [1] * (len(wanted) - x.ndim) + list(x.shape)
    shape = [a if b == -1 else b for a, b in zip(old, wanted, strict=True)]
    return x if tuple(shape) == x.shape else ops.broadcast_to(x, shape)


def _by_positions(name: str, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """For rare views: PyTorch says where each element goes."""
    positions = torch.arange(ops.product(ops.shape(x)), dtype=torch.int32).view(x.shape)
    return ops.take(x, getattr(positions, name)(*args, **options).numpy())


_VIEWS: dict[str, Callable[..., Tensor]] = {
    "reshape": _reshape,
    "flatten ravel": _flatten,
    "unflatten": _unflatten,
    "squeeze": _squeeze,
    "unsqueeze": lambda x, dim: ops.expand_dims(x, dim),
    "transpose swapaxes": _transpose,
    "t": lambda x: _transpose(x, 0, -1) if x.ndim == 2 else x,
    "permute": lambda x, *order, dims=None: permuted(x, _sizes(order, dims)),
    "movedim moveaxis": moved,
    "expand broadcast_to": _expand,
    "contiguous": lambda x, memory_format=None: x,
    **{name: partial(_by_positions, name) for name in ("unfold", "diagonal")},
}
for _names, _lowering in _VIEWS.items():
    views.add(lowers(_names)(_lowering))


def _reshape_here(x: Any, *sizes: Any) -> Any:
    return x.reshape(*sizes)


@composes("view")
def _view(x: Any, *sizes: Any, size: Any = None) -> Any:
    lengths = [operator.index(each) for each in _sizes(sizes, size)]
    return apply(_reshape, _reshape_here, (x, lengths), {})


composites["view_as"] = composites["reshape_as"] = lambda x, other: x.reshape(other.shape)
composites["expand_as"] = lambda x, other: x.expand(other.shape)
composites["T"] = lambda x: x.permute(*reversed(range(x.dim())))
composites["mT"] = lambda x: x.transpose(-2, -1)


@composes("broadcast_tensors")
def _broadcast(tensors: Sequence[Any]) -> Any:
    shape = np.broadcast_shapes(*(each.shape for each in tensors))
    return tuple(each if each.shape == shape else each.expand(shape) for each in tensors)


def _row_here(x: Any, axis: int, position: int, keeps: bool) -> Any:
    return x.narrow(axis, position, 1) if keeps else x.select(axis, position)


def _slice_here(x: Any, axis: int, start: Any, stop: Any, step: Any) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop, step))]


views.update([take_row, ops.slice_axis])


@composes("select")
def _select(x: Any, dim: int, index: int, keeps: bool = False) -> Any:
    if not -x.size(dim) <= index < x.size(dim):
        raise BadIndexError(
            f"Index {index} is out of bounds for dimension {dim} with size {x.size(dim)}",
            "Check the index.",
        )
    return apply(take_row, _row_here, (x, dim % x.dim(), index, keeps), {})


def _slice(x: Any, axis: int, part: slice) -> Any:
    ends = [
        None if each is None else operator.index(each)
        for each in (part.start, part.stop, part.step)
    ]
    taken = range(x.size(axis))[slice(*ends)]
    if len(taken) == x.size(axis) and taken.step > 0:
        return x
    if not taken or taken.step < 0:
        return _slice_here(torch.empty((), dtype=x.dtype).expand(x.shape), axis, *ends)
    if len(taken) == 1:
        return _select(x, axis, -1 if ends[0] == -1 else taken[0], True)
    return apply(ops.slice_axis, _slice_here, (x, axis, *ends), {})


@composes("narrow")
def _narrow(x: Any, dim: int, start: int, length: int) -> Any:
    first = start + x.size(dim) * (start < 0)
    if not 0 <= first <= x.size(dim) - length:
        raise NotOnDaemonError("it is out of range")
    return _slice(x, dim % x.dim(), slice(first, first + length))


@composes("split split_with_sizes")
def _split(x: Any, sizes: Any, dim: int = 0) -> Any:
    length = x.size(dim)
    is_list = isinstance(sizes, (list, tuple))
    ends = [0, *itertools.accumulate(sizes)] if is_list else [*range(0, length, sizes), length]
    if ends[-1] != length:
        raise NotOnDaemonError("its sizes do not add up")
    return tuple(_slice(x, dim % x.dim(), slice(*each)) for each in itertools.pairwise(ends))


composites["chunk"] = lambda x, chunks, dim=0: _split(x, -(-x.size(dim) // chunks), dim)
composites["unbind"] = lambda x, dim=0: tuple(_select(x, dim, i) for i in range(x.size(dim)))


@lowers("stack")
def _stack(tensors: Sequence[Tensor | Row], dim: int = 0) -> Tensor:
    return stacked(tensors, one_axis(dim, len(tensors[0].shape) + 1))


def _concatenate(tensors: Sequence[Tensor | Row], dim: int = 0) -> Tensor:
    shape: Any = list(tensors[0].shape)
    axis = one_axis(dim, len(shape))
    if not any(isinstance(x, Row) for x in tensors) or len({x.shape for x in tensors}) > 1:
        return joined(list(map(whole, tensors)), axis)
    shape[axis] *= len(tensors)
    return reshaped(stacked(tensors, axis), shape)


takes_rows.update([_stack, _concatenate])


@composes("cat concat concatenate")
def _cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    """A loop often starts from an empty tensor."""
    return apply(_concatenate, torch.cat, ([x for x in tensors if x.numel()], dim), {})


composites["hstack"] = lambda tensors: _cat(tensors, int(tensors[0].dim() > 1))
composites["vstack"] = lambda tensors: _cat([x if x.dim() > 1 else x.view(1, -1) for x in tensors])


@lowers("repeat_interleave")
def _interleave(x: Tensor, repeats: Any, dim: int | None = None) -> Tensor:
    if isinstance(repeats, Tensor):
        raise NotOnDaemonError("its shape depends on a tensor's values")
    return ops.repeat(x, repeats, dim)


@lowers("roll")
def _roll(x: Tensor, shifts: Any, dims: Any) -> Tensor:
    for shift, axis in zip(_sizes([shifts]), _sizes([dims]), strict=True):
        cut = -shift % ops.shape(x)[axis]
        x = ops.concatenate(ops.split(x, [cut], axis)[::-1], axis) if cut else x
    return x


def _cut_to(x: Tensor, index: Tensor, axis: int | None) -> Tensor:
    """The index may be shorter than the tensor along its other axes."""
    for each, length in enumerate(index.shape):
        if each != axis and length != x.shape[each]:
            x = ops.slice_axis(x, each, None, length)
    return x


def unsigned(index: Tensor, length: Any) -> Tensor:
    """The daemon would count a negative index from the end, where PyTorch refuses it."""
    return ops.where(index < 0, length, index)


@lowers("gather")
def _gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = one_axis(dim, x.ndim)
    return ops.take_along_axis(_cut_to(x, index, axis), unsigned(index, x.shape[axis]), axis)


@lowers("scatter")
def _scatter(x: Tensor, dim: int, index: Tensor, src: Any = None, *, value: Any = None) -> Tensor:
    source = _cut_to(src, index, None) if isinstance(src, Tensor) else value if src is None else src
    if index.node.operation == "argsort" and index.shape == x.shape and isinstance(src, Tensor):
        return ops.take_along_axis(source, lowerings["argsort"](index, dim), dim)
    return overwritten(x, _gather(positions_in(x), dim, index), source)


@lowers("scatter_add")
def _scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    places, count = _gather(positions_in(x), dim, index), ops.product(ops.shape(x))
    sums = ops.by_segment("sum", _cut_to(src, index, None), places, count)
    return ops.add(x, reshaped(sums, ops.shape(x)))


@lowers("one_hot")
def _one_hot(x: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes < 0:
        raise NotOnDaemonError("its shape depends on a tensor's values")
    checked = ops.take(ops.arange(num_classes), unsigned(x, num_classes), 0)
    return ops.one_hot(checked, num_classes, dtype="int32")


@lowers("pad constant_pad_nd")
def _pad(x: Tensor, pad: list[int], mode: Any = "constant", value: Any = None) -> Tensor:
    mode, value = (mode, value) if isinstance(mode, str) else ("constant", mode)
    for axis, before, after in zip(range(x.ndim - 1, -1, -1), pad[::2], pad[1::2]):
        if min(before, after) < 0:
            x = ops.slice_axis(x, axis, max(-before, 0), min(after, 0) or None)
        widths = max(before, 0), max(after, 0)
        if mode == "constant" and math.isfinite(value or 0):
            x = ops.pad(x, [widths if i == axis else (0, 0) for i in range(x.ndim)], value)
        else:
            kind: Any = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}.get(
                mode, ""
            )
            x = ops.take(x, np.pad(np.arange(ops.shape(x)[axis]), widths, kind), axis)
    return x


lowerings.update(
    repeat=lambda x, *sizes: ops.tile(x, _sizes(sizes)),
    tile=lambda x, *sizes: ops.tile(x, _sizes(sizes)),
    flip=lambda x, *order, dims=None: ops.flip(x, _sizes(order, dims)),
    index_select=lambda x, dim, index: ops.take(
        x, reshaped(unsigned(index, x.shape[dim]), [-1]), dim
    ),
    tril=lambda x, diagonal=0: ops.tril(x, diagonal),
    triu=lambda x, diagonal=0: ops.triu(x, diagonal),
)


def _parts(x: Any, key: Any) -> list[Any]:
    """Numbers, slices, None and tensors of whole numbers. A mask becomes its positions."""
    parts: list[Any] = []
    for each in key if isinstance(key, tuple) else [key]:
        if isinstance(each, (list, tuple, range, np.ndarray, bool)):
            each = torch.as_tensor(each)
        if isinstance(each, torch.Tensor) and each.dtype in (torch.bool, torch.uint8):
            if not each.dim():
                raise NotOnDaemonError("it is indexed by one truth")
            parts += [(size, found) for size, found in zip(each.shape, plain(each).nonzero().T)]
        elif type(each) is not Remote and hasattr(each, "__index__") and not np.ndim(each):
            parts.append(operator.index(each))
        else:
            parts.append(each)
    left = x.dim() - sum(each is not None and each is not ... for each in parts)
    if left < 0:
        raise BadIndexError(
            f"Too many indices for tensor of dimension {x.dim()}", "Check the index."
        )
    return [x for each in parts for x in ([slice(None)] * left if each is ... else [each])]


def _indexed(x: Any, key: Any) -> tuple[Any, list[int], list[Any]]:
    """The view that the key's plain parts give, and the axes of that which its tensors index."""
    axis, axes, indices = 0, [], []
    for part in _parts(x, key):
        if isinstance(part, int):
            x = _select(x, axis, part)
            continue
        if part is None or isinstance(part, slice):
            x = x.unsqueeze(axis) if part is None else _slice(x, axis, part)
        elif isinstance(part, tuple) and part[0] != x.size(axis):
            raise BadIndexError(
                f"A mask of length {part[0]} indexes an axis of length {x.size(axis)}",
                "Check the index.",
            )
        else:
            axes.append(axis)
            indices.append(part[1] if isinstance(part, tuple) else part)
        axis += 1
    return x, axes, indices


def _take(x: Tensor, axes: list[int], indices: list[Tensor]) -> Tensor:
    """As in NumPy, the indices' axes come first unless those that they index are neighbours."""
    first, others = axes[0], [each for each in range(x.ndim) if each not in axes]
    if len(axes) == 1:
        return ops.take(x, indices[0], first)
    shape, flat = ops.shape(x), 0
    for axis, index in zip(axes, indices):
        flat = ops.take(ops.arange(shape[axis]), index, 0) + flat * shape[axis]
    at = first if axes[-1] - first < len(axes) else 0
    before, after = ([shape[each] for each in side] for side in (others[:at], others[at:]))
    x = reshaped(permuted(x, [*others[:at], *axes, *others[at:]]), [*before, -1, *after])
    return ops.take(x, flat, at)


def _take_here(x: Any, axes: list[int], indices: list[Any]) -> Any:
    given = dict(zip(axes, indices))
    return x[tuple(given.get(axis, slice(None)) for axis in range(x.dim()))]


@composes("__getitem__")
def _get_item(x: Any, key: Any) -> Any:
    if type(x) is not Remote and not pending.is_tracing:
        raise NotOnDaemonError("it indexes an ordinary tensor")
    view, axes, indices = _indexed(x, key)
    if axes:
        return apply(_take, _take_here, (view, axes, indices), {})
    return alias(x) if view is x else view


def _put(x: Tensor, axes: list[int], indices: list[Tensor], values: Any) -> Tensor:
    return overwritten(x, _take(positions_in(x), axes, indices), values)


@composes("__setitem__")
def _set_item(x: Any, key: Any, values: Any) -> None:
    x = writable(x, values)
    is_mask = isinstance(key, torch.Tensor) and key.dtype == torch.bool and key.dim() <= x.dim()
    if is_mask and not np.ndim(values):
        x.masked_fill_(key.reshape(*key.shape, *[1] * (x.dim() - key.dim())), values)
        return
    view, axes, indices = _indexed(x, key)
    if axes:
        assign(view, call(_put, view, axes, indices, values)._handle.value)
    elif view.numel():
        copy_into(view, values)
