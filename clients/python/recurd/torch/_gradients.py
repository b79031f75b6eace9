"""`backward`, also where ordinary tensors come before the daemon's part or after it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from recurd import _ops as ops
from recurd._ops._gradients import gradients
from recurd._tracer.context import untraceable
from recurd._tracer.tensor import Tensor
from recurd.torch import _steps
from recurd.torch._layouts import permuted, untransposed
from recurd.torch._lowering import runs_once
from recurd.torch._recording import record
from recurd.torch._tensor import Remote, copies_of, named, python_composites, wrap
from recurd.torch._values import FROM_GRADIENT, Handle, Memory, Stored, Value, pending, reads_of


def _differentiated(
    outputs: Sequence[Tensor], weights: Sequence[Tensor | None], sources: Sequence[Tensor]
) -> list[Tensor]:
    """A parameter's gradient is computed in the order in which the daemon stores the parameter."""
    terms = [x if w is None else x * ops.stop_gradient(w) for x, w in zip(outputs, weights)]
    first, *others = (ops.sum(each) for each in terms)
    inner = [untransposed(each) for each in sources]
    found = gradients(sum(others, first), [x.node.variable or x for x, _ in inner])
    pairs = zip(found, inner)
    return [permuted(ops.zeros_like(x) if g is None else g, axes) for g, (x, axes) in pairs]


runs_once.add(_differentiated)


def _sources_of(values: Sequence[Value]) -> list[Value]:
    """The parameters and ordinary tensors that their gradient reaches."""
    found: dict[object, Value] = {}
    stack, seen = list(values), set()
    while stack:
        value = stack.pop()
        if value.call is None:
            found[value.origin if isinstance(value.origin, Stored) else value] = value
        elif value.call.serial not in seen:
            seen.add(value.call.serial)
            stack += [each for each in value.call.inputs if each.sources]
    return list(found.values())


def _propagate(
    outputs: Sequence[Value], weights: Sequence[Any], accumulates: bool = True
) -> dict[Value, Any]:
    """Adds to the parameters' `grad`, and returns the gradients of the ordinary tensors."""
    if not pending.is_tracing:
        _steps.settle_gradients(reads_of(outputs))
    sources = _sources_of(outputs)
    if any(x.origin is None or (x.known is None and x.place is None) for x in sources):
        raise untraceable(
            "backward passes through a tensor from before the parameters were last changed",
            "Call `detach()` on a hidden state before the next batch uses it.",
        )
    others, values = {}, record(_differentiated, (outputs, weights, sources), tracks=False)[1]
    for source, value in zip(sources, values):
        value.kind, value.reads = source.kind, value.reads | FROM_GRADIENT
        if not isinstance(source.origin, Stored):
            others[source] = wrap(value)
        elif accumulates:
            _accumulate(source.origin, wrap(value))
    if others and pending.is_tracing:
        raise untraceable(
            "the loss depends on a tensor that needs a gradient, but is no parameter of the module "
            "or the optimizer",
            "Give it to the optimizer, or detach it.",
        )
    return dict(zip(others, copies_of(list(others.values()))))


def _accumulate(stored: Stored, gradient: Any) -> None:
    for hook in stored.hooks.values():
        with torch.no_grad():
            changed = hook(gradient)
        gradient = gradient if changed is None else changed
    if type(stored.gradient) is Remote:
        stored.gradient.add_(gradient)
    else:
        stored.gradient = gradient if stored.gradient is None else gradient + stored.gradient
    if type(stored.gradient) is Remote:
        pending.gradients.append(weakref.ref(stored.gradient._handle))


@named(python_composites, "backward")
def _backward(
    tensors: Any,
    gradient: Any = None,
    retain_graph: Any = None,
    create_graph: bool = False,
    inputs: Any = None,
    grad_tensors: Any = None,
) -> None:
    """For both `Tensor.backward` and `torch.autograd.backward`. The graph is always retained."""
    outputs, given = _listed(tensors), gradient if grad_tensors is None else grad_tensors
    weights = [None] * len(outputs) if given is None else _listed(given)
    if create_graph or inputs or any(type(each) is not Remote for each in outputs):
        raise untraceable(
            "backward is given `create_graph`, `inputs`, or an ordinary tensor beside the daemon's",
            "Call `loss.backward()` on one sum.",
        )
    for output, weight in zip(outputs, weights, strict=True):
        if not output._handle.value.sources:
            raise untraceable("the tensor does not require grad", "Compute it from parameters.")
        if output.numel() != 1 if weight is None else weight.shape != output.shape:
            raise untraceable(
                "backward needs a scalar, or a gradient of the same shape", "Give one."
            )
    if found := _propagate([each._handle.value for each in outputs], weights):
        torch.autograd.backward([x.origin for x in found], list(found.values()), retain_graph)


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


class _Fetched(torch.autograd.Function):
    """Stands in PyTorch's own graph for all that the daemon has computed."""

    @staticmethod
    def forward(ctx: Any, values: Any, sources: Any, copies: Any, *origins: Any) -> Any:
        ctx.handles, ctx.sources = [Handle(Memory(each), each) for each in values], sources
        return tuple(copies)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *weights: Any) -> Any:
        # `torch.autograd.grad` leaves the parameters' gradients as they are.
        accumulates = torch.autograd._is_checkpoint_valid()
        with pending.lock:
            found = _propagate([each.value for each in ctx.handles], weights, accumulates)
        return None, None, None, *(found.get(each) for each in ctx.sources), None


def brought_here(tensors: list[Remote]) -> list[Any]:
    """Ordinary tensors with their values, whose gradients go back to the daemon."""
    copies = copies_of(tensors)
    values = [each._handle.value for each in tensors]
    places = [i for i, each in enumerate(values) if each.sources]
    if places and torch.is_grad_enabled():
        values = [values[i] for i in places]
        sources = [x for x in _sources_of(values) if isinstance(x.origin, torch.Tensor)]
        origins = [*(each.origin for each in sources), torch.empty(0, requires_grad=True)]
        linked = _Fetched.apply(values, sources, [copies[i] for i in places], *origins)
        for place, each in zip(places, linked):
            copies[place] = each
    return copies
