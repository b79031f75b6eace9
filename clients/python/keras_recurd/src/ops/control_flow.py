"""Branches, of which the engine computes both, and loops, which become its `scan`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import get_stateless_scope

from keras_recurd.src.ops.conversions import convert_to_numpy, convert_to_tensor
from keras_recurd.src.ops.looping import Nest, common_length, run
from keras_recurd.src.ops.refusals import unsupported
from recurd import _ops as ops
from recurd._ops._associative import combine_prefixes
from recurd._ops._core import as_length, may_equal, refuse
from recurd._ops._loop_masks import following_masks
from recurd._ops._loops import Loop, Tensors
from recurd._tracer.context import context
from recurd._tracer.loops import held_back
from recurd._tracer.tensor import Node, Tensor

_Function = Callable[..., Any]

# While a `while_loop`'s condition has a value, its steps are unrolled. After the first few it
# becomes a scan all the same, unless that would take far more steps than it may need.
_MAX_UNROLLED_STEPS = 4
_MAX_SPARE_STEPS = 10_000


def in_branch() -> bool:
    """Whether the code being traced counts only if a condition holds."""
    return bool(context.trace and context.trace.open_branches)


def _is_symbolic(tensor: Tensor) -> bool:
    return tensor.node.symbolic and tensor.known is None


def _chosen(condition: Tensor, first: Any, second: Any) -> Any:
    if first is second:
        return first
    if first is None or second is None or not may_equal(*(_shape(x) for x in (first, second))):
        raise refuse(
            f"one branch gives {_shape(first)} where the other gives {_shape(second)}",
            "Both branches are traced, so they must return tensors of the same shapes.",
        )
    return ops.where(condition, first, second)


def _shape(value: Any) -> Any:
    return None if value is None else convert_to_tensor(value).shape


def _read_now(function: _Function) -> Any:
    """A variable that a branch returns must be read while its assignments are in force."""
    return tree.map_structure(lambda x: getattr(x, "stand_in", x), function())


def cond(pred: Any, true_fn: _Function, false_fn: _Function) -> Any:
    condition = ops.cast(pred, "bool")
    if not _is_symbolic(condition):
        return true_fn() if convert_to_numpy(condition) else false_fn()
    condition, trace, scope = ops.reshape(condition, ()), context.trace, get_stateless_scope()
    assert trace
    before = dict(scope.state_mapping) if scope else {}
    first, second = trace.either(condition, lambda: _read_now(true_fn), lambda: _read_now(false_fn))
    after = scope.state_mapping if scope and not trace.shapes_only else {}
    if any(before.get(key) is not value for key, value in after.items()):
        raise unsupported(
            "assignments under `keras.ops.cond` in a StatelessScope", "Assign an ops.where."
        )
    return tree.map_structure(functools.partial(_chosen, condition), first, second)


def switch(index: Any, branches: Any, *operands: Any) -> Any:
    """An index outside the branches takes the nearest."""
    first, *others = branches
    if not others:
        return first(*operands)
    position = ops.cast(index, "int32")
    return cond(
        position <= 0, lambda: first(*operands), lambda: switch(position - 1, others, *operands)
    )


def while_loop(
    cond: _Function, body: _Function, loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    is_several = isinstance(loop_vars, (tuple, list))
    nest = Nest()
    values = nest.flatten(tuple(loop_vars) if is_several else (loop_vars,))

    def holds(now: Tensors) -> Tensor:
        return ops.reshape(ops.cast(cond(*nest.pack(now)), "bool"), ())

    def advance(now: Tensors) -> Tensors:
        return Nest().flatten(body(*nest.pack(now)))

    limit = None if maximum_iterations is None else as_length(maximum_iterations)
    final = _counted(holds, advance, values, limit)
    packed = nest.pack(_conditional(holds, advance, values, limit) if final is None else final)
    return packed if is_several else packed[0]


class _NoCounter(Exception):
    pass


def _counted(holds: _Function, advance: _Function, values: Tensors, limit: Any) -> Tensors | None:
    """A loop on `i < n` that adds 1 to i is a `fori_loop`. None for any other."""
    if not (trace := context.trace):
        return None
    arguments = [Tensor(Node("argument"), each.shape, each.dtype) for each in values]
    try:
        with held_back(trace, {}):
            test = holds(arguments).node.inputs[0]
    except Exception:
        return None  # A real fault comes up again.
    if test.node.operation not in ("less", "less_equal"):
        return None
    counter, bound = test.node.inputs
    place = next((i for i, each in enumerate(arguments) if each.node is counter.node), None)
    if place is None or not (values[place].node.is_length and bound.node.is_length):
        return None
    ends = [x if _is_symbolic(x) else int(convert_to_numpy(x)) for x in (values[place], bound)]
    count = ends[1] - ends[0] + (1 if test.node.operation == "less_equal" else 0)
    if limit is not None:
        is_free = ops.is_tensor(count) or ops.is_tensor(limit)
        count = ops.minimum(count, limit) if is_free else min(count, limit)

    def step(_: Any, now: Tensors) -> Tensors:
        following: Tensors = advance(now)
        node = following[place].node
        others = [x for x in node.inputs if x is not None and x.node is not now[place].node]
        is_one = len(others) == 1 and others[0].node.is_length and others[0].known == 1
        if node.operation != "add" or not is_one:
            raise _NoCounter
        return following

    with contextlib.suppress(_NoCounter):
        with held_back(trace, {}) as effects:
            final: Tensors = fori_loop(0, count, step, values)
        effects.commit(trace)
        return final
    return None


def _conditional(holds: _Function, advance: _Function, values: Tensors, limit: Any) -> Tensors:
    done = 0
    while limit is None or _exceeds(limit, done):
        running = holds(values)
        if not _is_symbolic(running) and not convert_to_numpy(running):
            break
        if _is_symbolic(running) and limit is None:
            raise unsupported(
                "a `keras.ops.while_loop` whose length depends on the data",
                "Give `maximum_iterations`. The loop always takes the time of that many steps.",
            )
        is_bounded = isinstance(limit, int) and limit <= _MAX_SPARE_STEPS
        is_long = context.trace and is_bounded and done >= _MAX_UNROLLED_STEPS
        if _is_symbolic(running) or _is_free(limit) or is_long:
            return _while_running(holds, advance, [running, *values], limit - done)
        values, done = advance(values), done + 1
    return values


def _is_free(length: Any) -> bool:
    return isinstance(length, Tensor) and _is_symbolic(length)


def _exceeds(length: Any, number: int) -> bool:
    """Or may do so, if it is free."""
    return _is_free(length) or int(length) > number


def _while_running(holds: _Function, advance: _Function, first: Tensors, count: Any) -> Tensors:
    """The first state says whether the loop still runs.

    After that, a step works on the first values again, which are known to do no harm: the last
    ones may index out of range, or have no finite derivative.
    """
    harmless = [ops.stop_gradient(each) for each in first[1:]]

    def step(states: Tensors, _: Any) -> tuple[Tensors, Tensors]:
        running, *values = states
        if not _is_symbolic(running) and not convert_to_numpy(running):
            return states, []
        given = values
        if _is_symbolic(running):
            given = [_chosen(running, now, other) for now, other in zip(values, harmless)]
        following = cond(running, lambda: advance(given), lambda: values)
        return [running & holds(following), *following], []

    if _is_free(count):
        first, count = [first[0] & (count > 0), *first[1:]], ops.maximum(count, 1)
    loop = Loop(step, _plain(count), only_if=first[0] if _is_symbolic(first[0]) else None)
    return run(loop, first)[0][1:]


def _plain(length: Any) -> Any:
    """A Python number, unless it depends on a free axis."""
    return as_length(length) if _is_free(length) else int(length)


def fori_loop(lower: Any, upper: Any, body_fun: _Function, init_val: Any) -> Any:
    start, stop, nest = _plain(lower), _plain(upper), Nest()

    def step(states: Tensors, index: list[Any]) -> tuple[Tensors, Tensors]:
        return nest.flatten(body_fun(index[0], nest.pack(states))), []

    if not (_is_free(start) or _is_free(stop)):
        if stop <= start:
            return init_val
        loop = Loop(step, stop - start, [range(start, stop)])
        return nest.pack(run(loop, nest.flatten(init_val))[0])
    # The engine's loop takes at least one step.
    runs, count = ops.greater(stop, start), ops.maximum(stop - start, 1)
    loop = Loop(step, count, [ops.arange(count) + start], only_if=runs)
    first = nest.flatten(init_val)
    return nest.pack(cond(runs, lambda: run(loop, first)[0], lambda: first))


def scan(
    f: _Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    carry, inputs, outputs = Nest(), Nest(), Nest()
    sequences = inputs.flatten(xs)

    def step(states: Tensors, elements: Tensors) -> tuple[Tensors, Tensors]:
        following, output = f(carry.pack(states), inputs.pack(elements))
        return carry.flatten(following), outputs.flatten(output)

    loop = Loop(step, common_length(sequences, 0, length), sequences, reverse=reverse)
    final, stacks = run(following_masks(loop), carry.flatten(init))
    return carry.pack(final), outputs.pack(stacks)


def map(f: _Function, xs: Any) -> Any:
    return scan(lambda carry, x: (carry, f(x)), (), xs)[1]


vectorized_map = map


def associative_scan(f: _Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    nest = Nest()
    parts = nest.flatten(elems)
    common_length(parts, axis)

    def combine(earlier: Tensors, later: Tensors) -> Tensors:
        return Nest().flatten(f(nest.pack(earlier), nest.pack(later)))

    return nest.pack(combine_prefixes(combine, parts, axis, reverse))


def remat(f: _Function) -> _Function:
    """The results are the same, and what a step keeps in memory is for the daemon to plan."""
    return f
