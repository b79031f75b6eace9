"""Notes a call. Its results' shapes are worked out the first time that it has such arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from recurd._integers import converted
from recurd._tracer.context import untraceable
from recurd._tracer.tensor import Tensor, in_order, node_serials, placeholder
from recurd._tracer.trace import Trace
from recurd.errors import Error
from recurd.torch import _steps
from recurd.torch._lowering import lower
from recurd.torch._values import (
    ELSEWHERE,
    UNWRITTEN,
    Kind,
    Op,
    Value,
    kind_of,
    pending,
    reads_of,
    storage_of,
)

Function = Callable[..., Any]

_MAX_OPS = 1 << 14
# Beyond this many of the daemon's operations, or of elements sent, pending results are computed.
_MAX_NODES, _MAX_ELEMENTS = 1024, 1 << 20
_PLAIN = {int, str, type(None), type(...), torch.dtype, torch.device, torch.memory_format, Op}
_COUNTING = {"sum", "prod", "cumsum", "cumprod", "argmax", "argmin", "argsort", "top_k"}
_USUAL_TYPES = {"float32": torch.float32, "int32": torch.int64, "bool": torch.bool}

_ops: dict[Hashable, Op | str] = {}
_drawn = torch.empty((), dtype=torch.int32)


class NotOnDaemonError(Exception):
    """The daemon cannot do this, for the reason given."""


def host_value(tensor: Any, tracks: bool = False) -> Value:
    """A copy of an ordinary tensor, which gets its gradient if that `tracks`."""
    dtype = tensor.dtype
    if dtype.is_complex or tensor.layout != torch.strided:
        raise NotOnDaemonError("the daemon has no complex or sparse tensors")
    value = Value(kind_of(tensor.shape, dtype))
    if tensor.requires_grad:
        if tracks:
            value.sources, value.origin = ELSEWHERE, tensor
        tensor = tensor.detach()
    # NumPy copies it. PyTorch's threads would go on spinning while the daemon needs the cores.
    is_readable = tensor.is_cpu and dtype != torch.bfloat16
    array = np.from_dlpack(
        tensor if is_readable else tensor.cpu().to(_USUAL_TYPES[storage_of(dtype)])
    )
    value.known = array.astype(value.kind.spec.dtype, order="C")
    if dtype == torch.int64 and np.count_nonzero(value.known != array):
        converted("A tensor", array, "int32")  # It says which element is too large.
    pending.elements += value.kind.size
    return value


@functools.lru_cache(maxsize=1024)
def _scalar(number: float) -> Value:
    return host_value(torch.tensor(number, dtype=torch.float32))


def varying(number: Any) -> Any:
    """A number as an input of the step, so that another number needs no other graph."""
    is_number = type(number) in (int, float, np.float32, np.float64)
    return _scalar(float(number)) if is_number and number and not pending.is_tracing else number


def ordinary(array: Any, kind: Kind) -> Any:
    """It may share the array's memory."""
    return torch.from_numpy(np.asarray(array)).to(kind.dtype)


def _describe(items: Iterable[Any], key: list[Any], inputs: list[Value], tracks: bool) -> None:
    for each in items:
        kind = type(each)
        if kind in _PLAIN:
            key.append(each)
        elif kind is float or kind is bool:
            key += (kind, each)
        elif kind is Value or isinstance(each, torch.Tensor):
            if kind is not Value:
                handle = getattr(each, "_handle", None)
                each = handle.value if handle else host_value(each, tracks)
            inputs.append(each)
            key.append(each.kind)
        elif isinstance(each, (list, tuple)):
            key += (list, len(each))
            _describe(each, key, inputs, tracks)
        elif isinstance(each, np.generic):
            _describe([each.item()], key, inputs, tracks)
        else:
            raise NotOnDaemonError(f"it is given a {kind.__name__}")


def _rebuilt(key: Iterator[Any], tensors: Iterator[Any]) -> Any:
    """The next of the arguments that `_describe` has put in a key."""
    each = next(key)
    if each is list:
        return [_rebuilt(key, tensors) for _ in range(next(key))]
    if each is float or each is bool:
        return next(key)
    return next(tensors) if isinstance(each, Kind) else each


def _new_op(key: tuple[Any, ...], function: Function | None, inputs: Sequence[Kind]) -> Op | str:
    """Or why the daemon cannot do it."""
    lowering, count, names, *described, stops = key

    def arguments(tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        parts, given = iter(described), iter(tensors)
        args = [_rebuilt(parts, given) for _ in range(count)]
        return args, {name: _rebuilt(parts, given) for name in names}

    op = Op(lowering, arguments, function, inputs, stops)
    if any(not each.size for each in inputs):
        return "a tensor is empty"
    try:
        with Trace(shapes_only=True):
            tensors, before = [placeholder(each.spec) for each in inputs], next(node_serials)
            found = lower(op, tensors)
    except (Error, NotOnDaemonError, TypeError, ValueError, IndexError) as failure:
        cause = getattr(failure, "cause", str(failure))
        return "it has such arguments" if type(failure) is TypeError else cause
    op.nodes = next(node_serials) - before
    op.pack = (lambda x: x[0]) if isinstance(found, Tensor) else type(found)
    chosen = arguments(inputs)[1].get("dtype")
    types = [chosen] if chosen else [each.dtype for each in inputs]
    results = [found] if isinstance(found, Tensor) else found
    used = {each.operation for each in in_order(x.node for x in results)}
    is_wide = not chosen and not used.isdisjoint(_COUNTING)
    op.outputs = [kind_of(torch.Size(x.shape), _widest(x.dtype, types, is_wide)) for x in results]
    return op


def _widest(storage: str, types: Sequence[Any], counts: bool) -> Any:
    """Sums of whole numbers and positions are int64, whatever they come from."""
    alike = [x for x in types if storage_of(x) == storage and not (counts and storage == "int32")]
    return max(alike, key=lambda each: each.itemsize, default=_USUAL_TYPES[storage])


def record(
    lowering: Function,
    args: Sequence[Any],
    options: dict[str, Any] | None = None,
    function: Function | None = None,
    tracks: bool | None = None,
) -> tuple[Op, list[Value]]:
    """`lowering` does it with the tracer's tensors, and `function` with ordinary ones.

    Gradients pass if it `tracks`, which by default is as PyTorch's mode says.
    """
    follows = torch.is_grad_enabled() if tracks is None else tracks
    key, inputs = [lowering, len(args), tuple(options or ())], list[Value]()
    _describe((*args, *options.values()) if options else args, key, inputs, follows)
    sources, are_known, has_graph = 0, True, False
    for each in inputs:
        sources |= each.sources
        are_known = are_known and each.known is not None
        has_graph = has_graph or (each.sources != 0 and bool(each.call or each.origin is not None))
    if sources and not torch.is_grad_enabled():
        refuse_inside_function()
    key.append(not follows and (sources != 0 or lowering is _steps.detached))
    op = _ops.get(whole := tuple(key))
    if op is None:
        if len(_ops) >= _MAX_OPS:
            _ops.clear()
        op = _ops[whole] = _new_op(whole, function, [each.kind for each in inputs])
    if isinstance(op, str):
        raise NotOnDaemonError(op)
    # A caller that says whether it tracks may hold values that a step would leave behind.
    needs_update = follows and bool(sources & UNWRITTEN)
    if (needs_update or tracks is None) and _had_to_run(op, inputs, needs_update, are_known):
        return record(lowering, args, options, function, tracks)
    if are_known and op.function and not (follows and has_graph) and not pending.is_tracing:
        return op, _computed_here(op, inputs)
    return op, op(inputs)


def _had_to_run(op: Op, inputs: Sequence[Value], needs_update: bool, are_known: bool) -> bool:
    if pending.is_tracing:
        if needs_update:
            raise untraceable("a parameter is changed, and then used", "Change it between fits.")
        return False
    if needs_update:
        _steps.commit(reads_of(inputs))
        return True
    # At the same operation in each round of a loop, so that its steps are alike.
    is_full = pending.nodes > _MAX_NODES or pending.elements > _MAX_ELEMENTS
    is_due = (is_full and op is pending.first) or pending.nodes > 2 * _MAX_NODES
    if is_due and (reads := reads_of(inputs)):
        _steps.settle_results(reads)
        return True
    pending.nodes += op.nodes
    pending.first = pending.first or (None if are_known else op)
    return False


def _computed_here(op: Op, inputs: Sequence[Value]) -> list[Value]:
    """For results that have come back, such as a loss that is added to a total."""
    assert op.function
    args, options = op.arguments([ordinary(each.known, each.kind) for each in inputs])
    found = op.function(*args, **options)
    values = op(inputs)
    for value, tensor in zip(values, [found] if isinstance(found, torch.Tensor) else found):
        value.known, value.call, value.reads = host_value(tensor).known, None, 0
    return values


def refuse_inside_function() -> None:
    """PyTorch turns both of its modes off there, and would not call the function's `backward`."""
    if not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled():
        raise untraceable(
            "a torch.autograd.Function or a backward hook is given a tensor that is on the daemon, "
            "which would lose its gradient",
            "Give it `tensor.cpu()`, or write it with tensor operations and `detach`.",
        )


def random_step() -> list[Value]:
    """What a random operation's numbers follow from. `torch.manual_seed` decides it."""
    if not pending.is_tracing:
        step = Value(kind_of((), torch.int32))
        step.known = np.array(_drawn.random_().item(), np.int32)
        return [step]
    if not pending.counter:
        raise NotOnDaemonError("it draws random numbers")
    pending.draws += 1
    return [pending.counter.found, host_value(torch.tensor(pending.draws * 0x9E3779B1 % 2**31))]
