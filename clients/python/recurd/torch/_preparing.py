"""`prepare` and `release`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from recurd._arrays import is_all_finite
from recurd._reporting import briefly, warn
from recurd.errors import InvalidArgumentError
from recurd.torch import _modules
from recurd.torch._modules import (
    adopt,
    check_module,
    held_by,
    home_of,
    parameters_of,
    stores_of,
    tensors_of,
)
from recurd.torch._optimizers import Stepper, is_built_in
from recurd.torch._tensor import Remote, plain
from recurd.torch._values import pending


def _owners(objects: Any) -> list[Any]:
    for each in objects:
        if not isinstance(each, (nn.Module, torch.optim.Optimizer)):
            raise InvalidArgumentError(
                f"A {type(each).__name__} is neither a module nor an optimizer",
                "Give only those. Losses, schedulers and loaders need no preparing.",
            )
    return sorted(objects, key=lambda each: not isinstance(each, nn.Module))


@briefly
def prepare(*objects: Any) -> Any:
    """Moves modules and their optimizers to the daemon, for a training loop of your own.

    It changes them in place, and returns them as they were given.
    """
    owners = _owners(objects)
    modules = [each for each in owners if isinstance(each, nn.Module)]
    for each in modules:
        check_module(each)
    found = [entry for each in modules for entry in tensors_of(each)]
    found += [
        ("parameter", x, None) for each in owners[len(modules) :] for x in parameters_of(each)
    ]
    if any(type(x) is not Remote and x.dtype == torch.double for _, x, _ in found):
        warn("The daemon computes in float32, though the module's tensors go on saying float64.")
    with pending.lock:
        home = home_of(*owners)
        for name, tensor, axes in found:
            # A variable holds only finite numbers. A mask of infinities travels with each step.
            is_fit = type(tensor) is not Remote and tensor.numel()
            if is_fit and (tensor.requires_grad or is_all_finite(tensor.numpy())):
                adopt(tensor, name, axes, home)
        for each in owners:
            if is_built_in(each) and not isinstance(each.step, Stepper):
                Stepper(each)
    return objects[0] if len(objects) == 1 else objects


@briefly
def release(*objects: Any) -> Any:
    """Undoes `prepare`: they are ordinary again, with their latest values."""
    with pending.lock:
        _modules.release(
            list({id(x): x for each in _owners(objects) for x in held_by(each)}.values())
        )
    for state in (
        x for each in objects if not isinstance(each, nn.Module) for x in each.state.values()
    ):
        state.update({name: plain(each) for name, each in state.items()})
    for each in objects:
        if isinstance(stepper := vars(each).get("step"), Stepper):
            stepper.remove()
    return objects[0] if len(objects) == 1 else objects


@contextlib.contextmanager
def prepared(*objects: Any) -> Iterator[None]:
    """For a while, unless one of them has been prepared already."""
    was_prepared = bool(stores_of(*_owners(objects)))
    prepare(*objects)
    try:
        yield
    finally:
        if not was_prepared:
            release(*objects)
