"""Branches and loops. The engine has neither, so it runs both branches, and loops are unrolled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import get_stateless_scope

from keras_recurd.src.ops.conversions import convert_to_numpy, convert_to_tensor
from keras_recurd.src.ops.refusals import unsupported
from recurd import _ops as ops
from recurd._ops._core import fixed_length, may_equal, refuse
from recurd._ops._shaping import slice_axis
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor

_Function = Callable[..., Any]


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
    values = tuple(tree.map_structure(convert_to_tensor, loop_vars if is_several else [loop_vars]))

    def advance(now: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(tree.pack_sequence_as(now, tree.flatten(body(*now))))

    done, running = 0, None
    while maximum_iterations is None or done < int(maximum_iterations):
        holds = ops.cast(cond(*values), "bool")
        running = holds if running is None or not _is_symbolic(running) else running & holds
        if not _is_symbolic(running) and not convert_to_numpy(running):
            break
        if _is_symbolic(running) and maximum_iterations is None:
            raise unsupported(
                "a `keras.ops.while_loop` whose length depends on the data",
                "Give `maximum_iterations`, and that many are unrolled.",
            )
        values = _cond(
            running, functools.partial(advance, values), functools.partial(tuple, values)
        )
        done += 1
    return values if is_several else values[0]


_cond = cond


def fori_loop(lower: Any, upper: Any, body_fun: _Function, init_val: Any) -> Any:
    value = init_val
    for index in range(int(lower), int(upper)):
        value = body_fun(index, value)
    return value


def _common_length(tensors: list[Tensor], axis: int, given: int | None = None) -> int:
    lengths = {fixed_length(each, axis) for each in tensors} | ({given} - {None})
    if len(lengths) != 1:
        raise refuse(
            f"a loop cannot run over the shapes {[each.shape for each in tensors]}"
            + ("" if given is None else f" with `length={given}`"),
            "Give one length, and give it to every tensor.",
        )
    length = lengths.pop()
    if not length:
        raise unsupported("a loop of no steps, whose result would be empty", "Leave the loop out.")
    return length


def scan(
    f: _Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: Any = 1,
) -> tuple[Any, Any]:
    sequences = [] if xs is None else [convert_to_tensor(each) for each in tree.flatten(xs)]
    order = -1 if reverse else 1
    carry, outputs = tree.map_structure(convert_to_tensor, init), []
    for index in range(_common_length(sequences, 0, length))[::order]:
        now = None if xs is None else tree.pack_sequence_as(xs, [x[index] for x in sequences])
        carry, output = f(carry, now)
        outputs.append(output)
    stacked = tree.map_structure(
        lambda *steps: None if steps[0] is None else ops.stack(steps), *outputs[::order]
    )
    return carry, stacked


def map(f: _Function, xs: Any) -> Any:
    return scan(lambda carry, x: (carry, f(x)), (), xs)[1]


vectorized_map = map


def associative_scan(f: _Function, elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Combines ever more distant parts, so that it calls `f` only about log2(length) times."""
    parts = [convert_to_tensor(each) for each in tree.flatten(elems)]
    length, distance = _common_length(parts, axis), 1
    parts = [ops.flip(each, axis) if reverse else each for each in parts]

    def cut(start: int | None, stop: int | None) -> list[Tensor]:
        return [slice_axis(each, axis % each.ndim, start, stop) for each in parts]

    while distance < length:
        pair = [
            tree.pack_sequence_as(elems, x) for x in (cut(None, -distance), cut(distance, None))
        ]
        joined = zip(cut(None, distance), tree.flatten(f(*pair)))
        parts = [ops.concatenate(each, axis) for each in joined]
        distance *= 2
    return tree.pack_sequence_as(elems, [ops.flip(x, axis) if reverse else x for x in parts])


def remat(f: _Function) -> _Function:
    """The results are the same, and what a step keeps in memory is for the daemon to plan."""
    return f
