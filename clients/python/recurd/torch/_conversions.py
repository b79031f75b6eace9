"""Types, devices, copies and gradients' switches, and the ways in which a value is read."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from recurd import _ops as ops
from recurd._tracer.context import untraceable
from recurd._tracer.tensor import Tensor
from recurd.torch import _steps
from recurd.torch._gradients import brought_here
from recurd.torch._recording import NotOnDaemonError
from recurd.torch._tensor import (
    Remote,
    apply,
    composes,
    composites,
    constants,
    named,
    plain,
    python_composites,
    stored_in,
    swap,
    views,
)
from recurd.torch._values import Stored, pending
from recurd.torch._writing import full

_TYPES = {"float": torch.float32, "double": torch.float64, "long": torch.int64}
_TYPES |= {"int": torch.int32, "short": torch.int16, "byte": torch.uint8, "bool": torch.bool}


def _same(x: Tensor, **_: Any) -> Tensor:
    return ops.copy(x)


def _alias(x: Tensor) -> Tensor:
    return x


views.update([_steps.detached, _alias])
constants.add(_steps.detached)


@composes("detach data")
def _detach(x: Any) -> Any:
    return apply(_steps.detached, torch.detach, (x,), {})


@composes("alias")
def alias(x: Any) -> Any:
    return apply(_alias, torch.ops.aten.alias, (x,), {})


@composes("detach_")
def _detach_in_place(x: Remote) -> Remote:
    if not (stored := stored_in(x)):
        x._handle.part_from_base(_detach(x)._handle.value)
    elif stored.needs_gradient:
        _set_needs(x, False)
    elif stored.value.sources:
        stored.write(_detach(x)._handle.value)
    return x


@composes("clone")
def _clone(x: Any, memory_format: Any = None) -> Any:
    return apply(_same, torch.clone, (x,), {})


def _converted_here(x: Any, dtype: Any) -> Any:
    return x.to(dtype)


def _converted(x: Tensor) -> Tensor:
    """`lower` has cast it."""
    return x


@composes("to")
def _to(x: Any, *args: Any, copy: bool = False, **options: Any) -> Any:
    if args and isinstance(args[0], torch.Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    device, dtype, *_ = torch._C._nn._parse_to(*args, **options)
    if type(x) is not Remote:
        return x.to(*args, copy=copy, **options)
    if device is not None and device.type not in ("cpu", "meta"):
        raise untraceable(
            f"a tensor on the daemon is moved with `.to({str(device)!r})` or the like",
            'The daemon chooses the device. Use "cpu" in this program.',
        )
    if dtype in (None, x.dtype):
        return _clone(x) if copy else x
    if dtype not in _TYPES.values():
        raise NotOnDaemonError(f"the daemon has no {dtype}")
    return apply(_converted, _converted_here, (x,), {"dtype": dtype})


composites.update({name: partial(_to, dtype=each) for name, each in _TYPES.items()})
composites["cuda"] = lambda x, *_, **__: _to(x, "cuda")
composites["type_as"] = lambda x, other: _to(x, other.dtype)


@composes("type")
def _type(x: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
    found = torch.empty(0, dtype=x.dtype).type(*filter(None, [dtype]))
    return found if dtype is None else _to(x, found)


@composes("cpu")
def _cpu(x: Remote, memory_format: Any = None) -> Any:
    """As from a GPU, it is an ordinary tensor that gradients pass."""
    return x if pending.is_tracing or stored_in(x) else brought_here([x])[0]


def _like(value: Any, x: Any, *given: Any, dtype: Any = None, **options: Any) -> Any:
    fill = options.get("fill_value", given[0] if given else value)
    if options.get("requires_grad") or not x.numel():
        raise NotOnDaemonError("it is empty, or asks for a gradient")
    return full(x.shape, fill, dtype or x.dtype)


def _new(name: str, x: Any, *args: Any, **options: Any) -> Any:
    return getattr(torch.empty(0, dtype=x.dtype), name)(*map(plain, args), **options)


for _name, _value in {"zeros": 0, "empty": 0, "ones": 1, "full": None}.items():
    composites[f"{_name}_like"] = partial(_like, _value)
for _name in ("new", "new_zeros", "new_empty", "new_ones", "new_full", "new_tensor"):
    composites[_name] = partial(_new, _name)

composites.update(is_cpu=lambda _: True, is_meta=lambda _: False, get_device=lambda _: -1)
composites["_has_compatible_shallow_copy_type"] = lambda *_: True
composites["requires_grad"] = lambda x: bool(x._handle.value.sources)
composites["is_leaf"] = lambda x: bool(stored_in(x) or not x._handle.value.sources)
composites["grad_fn"] = lambda x: None if x.is_leaf else "recurd"


@composes("requires_grad_ requires_grad=")
def _set_needs(x: Remote, requires_grad: bool = True) -> Remote:
    stored = stored_in(x)
    if requires_grad == x.requires_grad:
        return x
    if not x.is_leaf or not x.is_floating_point():
        raise untraceable("`requires_grad` is changed", "Change it only for a leaf of floats.")
    if not stored:
        swap(x, plain(x).requires_grad_())
        return x
    if stored.value is not stored.found:
        _steps.commit(stored.bit)
    stored.needs_gradient = requires_grad
    stored.refresh()
    return x


@named(python_composites, "register_hook")
def _register_hook(x: Remote, hook: Callable[[Any], Any]) -> Any:
    if not (stored := stored_in(x)) or not stored.needs_gradient:
        raise untraceable(
            "recurd supports `register_hook` only for a parameter that needs a gradient",
            "Use `x = x.cpu()`, which is an ordinary tensor, and go on with that.",
        )
    handle = RemovableHandle(stored.hooks)
    stored.hooks[handle.id] = hook
    return handle


def ordinary_twin(x: Remote) -> Any:
    """What the tensor would be, had it never left."""
    twin = plain(x)
    if kind := vars(x).get("_parameter_class"):
        return torch.Tensor._make_subclass(kind, twin, x.requires_grad)
    return twin


def _read(name: str, x: Remote, *args: Any, **options: Any) -> Any:
    found = getattr(plain(x), name)(*args, **options)
    if hasattr(found, "flags") and isinstance(x._handle.memory, Stored):
        found.flags.writeable = False  # It is a copy, so a change would be lost.
    return found


for _name in ("item", "tolist", "numpy", "__bool__", "__float__", "__int__", "__index__"):
    composites[_name] = partial(_read, _name)
for _name in ("__array__", "__format__", "__dlpack__", "__contains__"):
    python_composites[_name] = partial(_read, _name)
python_composites["__repr__"] = lambda x, **_: repr(ordinary_twin(x))
python_composites["__reduce_ex__"] = lambda x, protocol: ordinary_twin(x).__reduce_ex__(protocol)
python_composites["__deepcopy__"] = lambda x, memo: memo.setdefault(id(x), ordinary_twin(x))
