"""The tensors that PyTorch code sees, and the tables of what their functions do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from recurd._tracer.context import untraceable
from recurd.torch import _steps
from recurd.torch._recording import Function, ordinary, record, refuse_inside_function
from recurd.torch._values import Axes, Handle, Kind, Memory, Op, Stored, Value, pending

_Function = TypeVar("_Function", bound=Function)
_CPU, META = torch.device("cpu"), torch.device("meta")
_make = torch.Tensor._make_wrapper_subclass

# By PyTorch's names. A lowering takes the tracer's tensors, and a composite takes PyTorch's.
lowerings: dict[str, Function] = {}
composites: dict[str, Function] = {}
# Composites for functions that PyTorch has written in Python. Its own code runs for the others.
python_composites: dict[str, Function] = {}
# The lowerings whose result shares its input's memory, and those that no gradient passes.
views: set[Function] = set()
constants: set[Function] = set()


def named(table: dict[str, Function], names: str) -> Callable[[_Function], _Function]:
    def add(function: _Function) -> _Function:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return add


lowers = functools.partial(named, lowerings)
composes = functools.partial(named, composites)


class Remote(torch.Tensor):
    """A tensor that is on the daemon, or that the daemon will compute when it is needed.

    `_dispatch` gives it its functions. These are only the ones that must be quick.
    """

    _handle: Handle
    _kind: Kind

    shape = property(lambda self: self._kind.shape)
    dtype = property(lambda self: self._kind.dtype)
    ndim = property(lambda self: len(self._kind.shape))
    # Tensors that are made for this device can be mixed with it.
    device = property(lambda self: _CPU)

    def dim(self) -> int:
        return len(self._kind.shape)

    def size(self, dim: int | None = None) -> Any:
        return self._kind.shape if dim is None else self._kind.shape[dim]

    @property
    def grad(self) -> Any:
        stored = stored_in(self)
        return stored.gradient if stored else None

    @grad.setter
    def grad(self, gradient: Any) -> None:
        stored = stored_in(self)
        if gradient is not None and (not stored or gradient.shape != self.shape):
            raise untraceable("`grad` is set", "Set only a parameter's, to a tensor of its shape.")
        if stored:
            stored.gradient = gradient

    @classmethod
    def __torch_dispatch__(cls, *arguments: Any) -> Any:
        """PyTorch looks for one as the class is made."""
        raise NotImplementedError


def stored_in(tensor: Any) -> Stored | None:
    """If it is a whole parameter, buffer or state of an optimizer."""
    handle = tensor._handle if type(tensor) is Remote else None
    is_stored = handle and not handle.view and isinstance(handle.memory, Stored)
    return handle.memory if is_stored else None  # type: ignore[union-attr,return-value]


def with_handle(handle: Handle, kind: Kind) -> Remote:
    # C++ sees that it has no data, and so refuses `ordinary.data = tensor` before it crashes.
    tensor: Remote = _make(Remote, kind.shape, dtype=kind.dtype, device=META)
    tensor._handle, tensor._kind = handle, kind
    return tensor


def wrap(value: Value) -> Remote:
    return with_handle(Handle(Memory(value), value), value.kind)


def swap(tensor: Any, other: Any) -> None:
    """Each takes the other's contents. Optimizers and modules go on holding the same objects."""
    own = [
        {x: vars(each).pop(x) for x in ("_handle", "_kind") if x in vars(each)}
        for each in (tensor, other)
    ]
    torch._C._swap_tensor_impl(tensor, other)
    tensor.__class__, other.__class__ = type(other), type(tensor)
    vars(tensor).update(own[1])
    vars(other).update(own[0])


def call(lowering: Function, *args: Any, **options: Any) -> Any:
    return apply(lowering, None, args, options)


def apply(lowering: Function, function: Function | None, args: Any, options: dict[str, Any]) -> Any:
    """Its result is a view, if PyTorch's `function` would give one."""
    op, values = record(lowering, args, options, function, False if lowering in constants else None)
    if lowering in views and type(args[0]) is Remote and len(op.inputs) == 1:
        base = args[0]._handle
        is_view, strides = _strides_after(op, base.strides)
        if is_view:
            return with_handle(
                Handle(base.memory, values[0], (*base.view, op), strides), op.outputs[0]
            )
    return op.pack(list(map(wrap, values)))


@functools.lru_cache(maxsize=1 << 14)
def _strides_after(op: Op, strides: Axes | None) -> tuple[bool, Axes | None]:
    """Whether it gives a view of a tensor with these strides, and its own. None is row-major."""
    assert op.function
    if op.lowering is _steps.detached:
        return True, strides
    with torch.inference_mode(False):
        base = torch.empty(op.inputs[0].shape, device="meta")
        base = torch.empty_strided(base.shape, strides, device="meta") if strides else base
        args, options = op.arguments([base])
        result = op.function(*args, **options)
    is_view = result.untyped_storage() is base.untyped_storage()
    return is_view, None if result.is_contiguous() else result.stride()


def copies_of(tensors: list[Remote]) -> list[Any]:
    """Ordinary tensors with their values, and without gradients."""
    values = [each._handle.value for each in tensors]
    if pending.is_tracing and any(each.known is None for each in values):
        raise untraceable(
            "this code is traced once, to run on the daemon, so a tensor in it has no value",
            "Use tensor operations, such as torch.where in place of `if`.",
        )
    if any(each.sources for each in values) and not torch.is_grad_enabled():
        refuse_inside_function()
    with pending.lock:
        arrays = _steps.fetch(values)
    return [ordinary(array.copy(), value.kind) for array, value in zip(arrays, values)]


def plain(tensor: Any) -> Any:
    """An ordinary tensor as it is, and a copy of any other."""
    return copies_of([tensor])[0] if type(tensor) is Remote else tensor
