"""The body of a loop, traced once and made into a `scan` node. See docs/scan.md.

A body runs in the trace that is under way, on arguments that have no values. What depends on those
is inside it. Whatever else it reads is computed before the loop, and captured as a further input.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from recurd._tracer.graph import subgraph
from recurd._tracer.tensor import Node, Tensor, TensorSpec, apply_many, in_order
from recurd._tracer.trace import Term, Trace
from recurd._tracer.variable import Variable


@dataclass
class Effects:
    """What a step has done to its trace."""

    assigned: dict[Variable, Tensor] = field(default_factory=dict)
    terms: list[Term] = field(default_factory=list)

    def commit(self, trace: Trace) -> None:
        trace._assigned.update(self.assigned)
        for term in self.terms:
            trace.add_term(term)


@contextlib.contextmanager
def held_back(trace: Trace, values: dict[Variable, Tensor]) -> Iterator[Effects]:
    """In the block these variables have these values, and its effects are only collected."""
    effects, before = Effects(), (trace._assigned, trace.terms)
    start = trace._assigned | values
    trace._assigned, trace.terms = dict(start), effects.terms
    try:
        yield effects
        effects.assigned = {v: x for v, x in trace._assigned.items() if start.get(v) is not x}
    finally:
        trace._assigned, trace.terms = before


class Body:
    """`states` and `sequences` have what the loop is given for each of the body's arguments."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self.states: dict[Tensor, Tensor] = {}
        self.sequences: dict[Tensor, Tensor] = {}

    def state(self, first: Tensor) -> Tensor:
        argument = Tensor(Node("argument"), first.shape, first.dtype)
        self.states[argument] = first
        return argument

    def element(self, sequence: Tensor) -> Tensor:
        shape = sequence.shape[: self._axis] + sequence.shape[self._axis + 1 :]
        argument = Tensor(Node("argument"), shape, sequence.dtype)
        argument.node.is_mask = sequence.node.is_mask
        self.sequences[argument] = sequence
        return argument

    def close(self) -> None:
        """From now on, a tensor that depends on an argument has escaped."""
        for argument in (*self.states, *self.sequences):
            argument.node.has_escaped = True

    def inside(self, results: Iterable[Tensor]) -> list[Node]:
        """The nodes that must be computed in each step to give these, in order."""
        nodes = list(in_order(each.node for each in results))
        arguments = {each.node for each in (*self.states, *self.sequences)}
        inner = _dependent(nodes, arguments)
        # A gradient needs all the way from its sources to its loss, even what no step changes.
        for node in reversed(nodes):
            if node.operation == "gradient" and node in inner:
                sources = {x.node.variable or x.node for x in _inputs(node)[1:]}
                inner |= _dependent(in_order([node]), sources)
        inner |= _dependent(nodes, arguments | inner)
        return [each for each in nodes if each in inner]

    def loop(
        self,
        count: Tensor,
        results: Sequence[Tensor],
        *,
        reverse: bool,
        guard: Callable[[Tensor], Tensor] | None = None,
    ) -> list[Tensor]:
        """The final states and the stacks, for the next states and a step's outputs in `results`.

        The loop reads `guard(x)` in the place of each tensor x that it is given.
        """
        arguments = self.states | self.sequences
        body, captured = subgraph(list(arguments), self.inside(results), results)
        inputs = [*arguments.values(), *captured]
        steps, axis = None if count.known is None else int(count.known), self._axis
        stacks = [
            TensorSpec((*x.shape[:axis], steps, *x.shape[axis:]), x.dtype)
            for x in results[len(self.states) :]
        ]
        return apply_many(
            "scan",
            [count, *(map(guard, inputs) if guard else inputs)],
            [*(each.spec for each in self.states), *stacks],
            body=body,
            states=len(self.states),
            sequences=len(self.sequences),
            axis=axis or None,
            reverse=1 if reverse else None,
        )


def _inputs(node: Node) -> list[Tensor]:
    return [each for each in node.inputs if each is not None]


def _dependent(nodes: Iterable[Node], origins: Iterable[Node | Variable]) -> set[Node]:
    """Those of the nodes, which are in order, that are computed from any of the origins."""
    start, found = set(origins), set()
    for node in nodes:
        sources = (each.node for each in _inputs(node))
        if any(each in found or (each.variable or each) in start for each in sources):
            found.add(node)
    return found


def differ_in_numbers(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether two steps have the same operations, but other constants, bounds or variables.

    An argument in the second stands for anything in the first.
    """
    pending, seen, differs = list(zip(first, second)), set(), False
    while pending:
        a, b = (each.node for each in pending.pop())
        if a is b or b.operation == "argument" or (a, b) in seen:
            continue
        seen.add((a, b))
        if a.operation != b.operation or len(_inputs(a)) != len(_inputs(b)):
            return False
        if a.operation == "array":
            differs |= a.attributes["value"].tobytes() != b.attributes["value"].tobytes()
        elif a.operation in ("constant", "slice", "variable"):
            differs |= repr(a.attributes) != repr(b.attributes) or a.variable is not b.variable
        pending += zip(_inputs(a), _inputs(b))
    return differs
