"""Brings a module's tensors to the daemon, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from recurd._tracer.variable import Variable, read_variables
from recurd.errors import UnsupportedError
from recurd.torch import _steps
from recurd.torch._layouts import inverse
from recurd.torch._programs import stored_shape
from recurd.torch._recording import ordinary
from recurd.torch._tensor import Remote, plain, stored_in, swap, with_handle
from recurd.torch._values import Axes, Handle, Home, Place, Stored, kind_of

_TRANSPOSED = (nn.Linear, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention)
_CONVOLUTIONS = nn.modules.conv._ConvNd


def tensors_of(module: Any) -> Iterator[tuple[str, Any, Axes | None]]:
    """Each parameter and buffer once, with its name and the order of its axes on the daemon."""
    tables = {id(x.weight) for x in module.modules() if isinstance(x, nn.Embedding)}
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        owner, axes = module.get_submodule(name.rpartition(".")[0]), None
        is_weight = "weight" in name.rpartition(".")[2] and id(tensor) not in tables
        if is_weight and tensor.dim() > 1 and isinstance(owner, (*_TRANSPOSED, _CONVOLUTIONS)):
            axes = (*range(2, tensor.dim()), 1, 0)
        yield name, tensor, axes


def new_stored(
    name: str, tensor: Any, axes: Axes | None, home: Home, is_zero: bool = False
) -> tuple[Stored, Callable[[], Remote]]:
    """It starts as the tensor is, or with zeros in its shape. The function makes tensors for it."""
    kind = kind_of(tensor.shape, tensor.dtype)
    array: Any = None if is_zero else tensor.numpy(force=True)
    first = array.transpose(axes) if axes and not is_zero else array
    variable = Variable(first, stored_shape(kind, axes), kind.spec.dtype, False, name=name)
    stored = Stored(kind, Place(variable, axes, home))
    return stored, lambda: with_handle(Handle(stored, stored.value), kind)


def adopt(tensor: Any, name: str, axes: Axes | None, home: Home) -> Stored:
    """The tensor becomes one on the daemon, and stays the same object."""
    stored, make = new_stored(name, tensor, axes, home)
    variable = stored.place.variable
    variable.is_weight, variable._trainable = True, tensor.requires_grad
    stored.needs_gradient, stored.gradient = tensor.requires_grad, tensor.grad
    stored.hooks = tensor._backward_hooks or stored.hooks
    stored.refresh()
    if isinstance(tensor, nn.Parameter):
        vars(tensor).update(_is_param=True, _parameter_class=type(tensor))
    swap(tensor, make())
    return stored


def home_of(*owners: Any) -> Home:
    """That of the modules' or optimizers' tensors, if any is on the daemon."""
    return next((each.place.home for each in stores_of(*owners)), None) or Home()


def parameters_of(owner: Any) -> list[Any]:
    if isinstance(owner, nn.Module):
        return list(owner.parameters())
    return [each for group in owner.param_groups for each in group["params"]]


def stores_of(*owners: Any) -> list[Stored]:
    return [stored for each in owners for x in held_by(each) if (stored := stored_in(x))]


def held_by(owner: Any) -> list[Any]:
    """A module's parameters and buffers, or an optimizer's parameters and state."""
    if isinstance(owner, nn.Module):
        return [*owner.parameters(), *owner.buffers()]
    return [*parameters_of(owner), *(x for each in owner.state.values() for x in each.values())]


def check_module(module: Any) -> None:
    for name, each in module.named_modules(prefix=type(module).__name__):
        if isinstance(each, (torch.jit.ScriptModule, nn.DataParallel)) or hasattr(
            each, "_orig_mod"
        ):
            raise UnsupportedError(f"{name} is compiled or parallel", "Give the plain module.")
        if each._backward_hooks or each._backward_pre_hooks:
            raise UnsupportedError(
                f"{name} has a backward hook", "Use a parameter's register_hook."
            )
    for name, tensor, _ in tensors_of(module):
        if (
            tensor.device.type != "cpu"
            or tensor.dtype in (torch.half, torch.bfloat16)
            or tensor.is_complex()
        ):
            raise UnsupportedError(
                f"{name} is of type {tensor.dtype}, on {tensor.device}",
                "The daemon chooses the device, and computes in float32. Call `.cpu().float()`.",
            )
        if type(tensor) is not Remote and tensor._post_accumulate_grad_hooks:
            raise UnsupportedError(
                f"{name} has a post-accumulate hook", "Call it after `backward`."
            )


def release(tensors: list[Any]) -> None:
    """Makes ordinary tensors of them again."""
    stores = [each for each in map(stored_in, tensors) if each]
    _steps.hand_over(stores)
    arrays = read_variables([each.place.variable for each in stores])
    for tensor, stored, array in zip(filter(stored_in, tensors), stores, arrays):
        axes = stored.place.axes
        array = array.transpose(inverse(axes)) if axes else array
        # Several tensors may have stood for one count of steps.
        twin = ordinary(array.copy() if axes or stored.users else array, stored.kind)
        if kind := vars(tensor).pop("_parameter_class", None):
            del vars(tensor)["_is_param"]
            twin = torch.Tensor._make_subclass(kind, twin, stored.needs_gradient)
            twin.grad, twin._backward_hooks = plain(stored.gradient), stored.hooks or None
        swap(tensor, twin.requires_grad_(stored.needs_gradient))
