"""Operations in place. Each gives a new value to the memory that a tensor shares with its views."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from recurd import _ops as ops
from recurd._tracer.context import untraceable
from recurd._tracer.tensor import Tensor
from recurd.torch._layouts import overwritten, positions_in, reshaped
from recurd.torch._lowering import lower, put_row, take_row
from recurd.torch._recording import NotOnDaemonError, host_value, record
from recurd.torch._steps import detached
from recurd.torch._tensor import Remote, call, composes, stored_in, swap, wrap
from recurd.torch._values import Op, Stored, Value, pending


def full(shape: Any, value: Any, dtype: Any) -> Any:
    """It reads no tensor, so no step has to wait for one."""
    return call(_broadcast, value, tuple(shape), dtype=dtype)


def _broadcast(x: Any, shape: list[int]) -> Tensor:
    return x if x.shape == tuple(shape) else ops.full(shape, x, x.dtype)


def _broadcast_here(x: Any, shape: list[int], dtype: Any) -> Any:
    return x.to(dtype).expand(shape)


def like(target: Any, source: Any) -> Value:
    """A value of its own, with the target's shape and type."""
    if not isinstance(source, torch.Tensor):
        return full(target.shape, source, target.dtype)._handle.value  # type: ignore[no-any-return]
    extra = source.dim() - target.dim()
    if extra > 0 and source.shape[:extra].numel() == 1:
        source = source.reshape(source.shape[extra:])
    options = {"dtype": target.dtype}
    return record(_broadcast, (source, target.shape), options, _broadcast_here)[1][0]


def _through_views(whole: Tensor, part: Tensor, view: list[Op]) -> Tensor:
    positions = positions_in(whole)
    for op in view:
        positions = lower(op, [positions])
    return overwritten(whole, positions, part)


def _with_gradient_of(old: Tensor, new: Tensor) -> Tensor:
    """A change that PyTorch does not record passes gradients as if it had not happened."""
    zero = ops.where(ops.isfinite(old), old - ops.stop_gradient(old), 0)
    result: Tensor = ops.stop_gradient(new) + zero
    return result


def assign(target: Remote, value: Value) -> None:
    """The value must have the target's kind, and be no other tensor's."""
    handle = target._handle
    old, new = handle.memory.value, value
    view = [each for each in handle.view if each.lowering is not detached]
    tracks = torch.is_grad_enabled() and len(view) == len(handle.view)
    is_stored = isinstance(handle.memory, Stored)
    if tracks and is_stored and handle.memory.needs_gradient:  # type: ignore[attr-defined]
        raise untraceable("a parameter is changed in place", "Do that under torch.no_grad().")
    if len(view) == 1 and view[0].lowering is take_row:
        _, axis, position, keeps = view[0].arguments([None])[0]
        row = (
            record(reshaped, (value, _without(old, axis)), tracks=tracks)[1][0] if keeps else value
        )
        place = position % old.kind.shape[axis]
        [new] = record(put_row, (old, axis, place, row), tracks=tracks)[1]
    elif view and handle.strides is None and value.kind.size == old.kind.size:
        [new] = record(reshaped, (value, old.kind.shape), tracks=tracks)[1]
    elif view:
        [new] = record(_through_views, (old, value, view), tracks=tracks)[1]
    elif value.sources and not tracks:
        [new] = record(detached, (value,), tracks=False)[1]
    if old.sources and not tracks and not is_stored:
        [new] = record(_with_gradient_of, (old, new), tracks=True)[1]
    new.kind = old.kind
    handle.write(new)
    if value.sources and not tracks and new is not value:
        handle.part_from_base(value)


def _without(value: Value, axis: int) -> list[int]:
    return [length for each, length in enumerate(value.kind.shape) if each != axis]


def writable(target: Any, *sources: Any) -> Remote:
    """An ordinary tensor goes to the daemon, if it is given values that a gradient will pass."""
    if type(target) is Remote:
        return target
    is_alone = type(target) is torch.Tensor and not target.requires_grad and _is_alone(target)
    tensors = (each for each in sources if type(each) is Remote)
    has_gradient = torch.is_grad_enabled() and any(x._handle.value.sources for x in tensors)
    if not is_alone or not (has_gradient or pending.is_tracing):
        raise NotOnDaemonError("it writes to an ordinary tensor that shares its memory")
    twin = wrap(host_value(target)) if target.any() else full(target.shape, 0, target.dtype)
    swap(target, twin)
    if pending.is_tracing:
        pending.converted.append((weakref.ref(target), twin))
    return target  # type: ignore[no-any-return]


def _is_alone(tensor: Any) -> bool:
    """The storage's own object is its second user. NumPy's memory cannot be resized."""
    storage = tensor.untyped_storage()
    return bool(storage.resizable() and torch._C._storage_Use_Count(storage._cdata) <= 2)


@composes("copy_ fill_")
def copy_into(target: Any, source: Any, non_blocking: bool = False) -> Any:
    assign(writable(target, source), like(target, source))
    return target


@composes("zero_")
def _zero(target: Any) -> Any:
    return copy_into(target, 0)


@composes("data=")
def _set_data(target: Remote, source: Any) -> None:
    """What was taken from `data` before keeps the old value."""
    if source is target:
        return
    if (source.shape, source.dtype) != (target.shape, target.dtype):
        raise untraceable(
            f"a tensor on the daemon is given the shape {tuple(source.shape)} and {source.dtype}",
            "Change a module's types and shapes before `prepare`.",
        )
    with torch.no_grad():
        value, stored = like(target, source), stored_in(target)
        for each in list(stored.views) if stored else ():
            each.part_from_base(record(detached, (each.value,))[1][0])
        if stored:
            stored.views.clear()
        else:
            target._handle.part_from_base(target._handle.value)
        assign(target, value)


def reshape_in_place(target: Remote, result: Remote) -> Remote:
    if stored_in(target):
        raise untraceable("a parameter or buffer changes its shape", "Do that before `prepare`.")
    swap(target, result)
    return target
