"""What Keras's loops and its recurrent layers share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import get_stateless_scope

from keras_recurd.src.ops.conversions import convert_to_tensor
from keras_recurd.src.ops.refusals import unsupported
from recurd import _ops as ops
from recurd._ops._core import Length, as_length, refuse
from recurd._ops._loops import Loop, Tensors
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor


class Nest:
    """Remembers how the latest values were nested, and which of them were None."""

    def __init__(self) -> None:
        self._structure: Any = None

    def flatten(self, values: Any) -> Tensors:
        leaves = tree.flatten(values)
        self._structure = tree.pack_sequence_as(values, [x is not None for x in leaves])
        return [convert_to_tensor(each) for each in leaves if each is not None]

    def pack(self, tensors: Sequence[Tensor]) -> Any:
        marks, unused = tree.flatten(self._structure), iter(tensors)
        if sum(marks) != len(tensors):
            raise refuse(
                f"a loop's function returns {len(tensors)} tensors where it is given {sum(marks)}",
                "Return the next value of each one.",
            )
        return tree.pack_sequence_as(self._structure, [next(unused) if x else None for x in marks])


def common_length(tensors: Sequence[Tensor], axis: int, given: Any = None) -> Length:
    """The daemon compares the lengths that are free."""
    lengths = [ops.shape(each)[axis] for each in tensors]
    lengths += [] if given is None else [as_length(given)]
    fixed = {each for each in lengths if not isinstance(each, Tensor)}
    if len(fixed) > 1 or not lengths:
        raise refuse(
            f"a loop cannot run over the shapes {[each.shape for each in tensors]}"
            + ("" if given is None else f" with `length={given}`"),
            "Give one length, and give it to every tensor.",
        )
    if fixed and min(fixed) < 1:
        raise unsupported("a loop of no steps, whose result would be empty", "Leave the loop out.")
    length: Length = fixed.pop() if fixed else lengths[0]
    return length


def run(loop: Loop, states: Tensors) -> tuple[Tensors, Tensors]:
    """A StatelessScope hides assignments from the trace, so a loop that makes any is unrolled."""
    scope, trace = get_stateless_scope(), context.trace
    if not scope:
        return loop.run(states)

    def step(now: Tensors, elements: list[Any]) -> tuple[Tensors, Tensors]:
        before = dict(scope.state_mapping)
        if not any(x.node.operation == "argument" for x in (*now, *elements) if ops.is_tensor(x)):
            return loop.step(now, elements)
        try:
            results = loop.step(now, elements)
            assigns = any(before.get(key) is not x for key, x in scope.state_mapping.items())
        finally:
            scope.state_mapping = before
        if assigns and not (trace and trace.shapes_only):
            raise unsupported(
                "assignments in a long loop in a StatelessScope", "Carry the values as states."
            )
        return results

    return dataclasses.replace(loop, step=step).run(states)
