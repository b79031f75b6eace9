"""Tracing: running Python code once on tensors, to learn the step that it stands for."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from recurd._tracer.context import changed, context, outside_trace
from recurd._tracer.graph import Graph
from recurd._tracer.operators import operations
from recurd._tracer.tensor import (
    Node,
    Tensor,
    TensorSpec,
    apply,
    apply_many,
    from_array,
    in_order,
    placeholder,
)
from recurd._tracer.variable import Variable
from recurd._transport.interrupts import interrupt_deferred
from recurd._types import INT32
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError

MAX_INPUTS = 32

# The seeds in each graph that the program chose, or that follow from one that it did.
chosen_seeds: weakref.WeakKeyDictionary[Graph, list[int]] = weakref.WeakKeyDictionary()


class Term(NamedTuple):
    """A part of a sum, such as a layer's loss. A loop adds up those of its steps for `take`."""

    value: Tensor
    take: Callable[[Tensor], None]


class Trace:
    """Collects what traced code does besides computing its results.

    In an `eager` trace the inputs are values, so any tensor can be computed on demand. One that is
    `shapes_only` will never run.
    """

    def __init__(self, eager: bool = False, shapes_only: bool = False) -> None:
        self.eager = eager
        self.shapes_only = shapes_only
        # Set if some axis was left free that fixed inputs would have fixed.
        self.is_vague = False
        self.chosen_seeds: list[int] = []
        # How many calls of `either` are under way.
        self.open_branches = 0
        # Set in the body of a loop.
        self.terms: list[Term] | None = None
        self._inputs: dict[Node, TensorSpec] = {}
        self._assigned: dict[Variable, Tensor] = {}
        self._updates: list[Node] = []
        # Those whose assignments are training: one value that is not finite stops them all.
        self.trained: set[Variable] = set()
        # Fused updates, each with the assignments that it can stand for.
        self._offers: list[tuple[Node, dict[Variable, Tensor]]] = []
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Trace:
        # Ctrl-C between here and the end of __exit__ could leave the thread tracing for good.
        self._exits.enter_context(interrupt_deferred())
        self._exits.enter_context(changed(trace=self, follower=None))
        return self

    def __exit__(self, *failure: object) -> None:
        self._exits.close()

    def input(self, spec: TensorSpec) -> Tensor:
        tensor = placeholder(spec)
        self._inputs[tensor.node] = spec
        return tensor

    def read(self, variable: Variable) -> Tensor:
        value = self._assigned.get(variable)
        if value is None and self.eager and context.deferred:
            value = context.deferred._assigned.get(variable)
        if value is None:
            return variable._as_found()
        value = apply("stop_gradient", value, shape=variable.shape, dtype=variable.dtype)
        if not variable.trainable or variable.dtype != "float32":
            return value
        # Adds zero, by way of which the gradient reaches the variable.
        found = variable._as_found()
        value += found - apply("stop_gradient", found, shape=variable.shape)
        return value

    def assign(self, variable: Variable, value: Any) -> None:
        tensor = operations["convert_to_tensor"](value, variable.dtype)
        lengths = zip(tensor.shape, variable.shape)
        if tensor.ndim != variable.ndim or any(a not in (b, None) for a, b in lengths):
            raise InvalidArgumentError(
                f"{variable.path} has shape {variable.shape}, but was given shape {tensor.shape}",
                "Give a value of the variable's shape.",
            )
        self._assigned[variable] = tensor

    def add_term(self, term: Term) -> None:
        if self.terms is None:
            term.take(term.value)
        else:
            self.terms.append(term)

    def either(
        self, condition: Tensor, first: Callable[[], Any], second: Callable[[], Any]
    ) -> list[Any]:
        """What both functions return. Only the assignments of the one that is chosen count."""
        before, count, results, assigned = self._assigned, len(self._updates), [], []
        self.open_branches += 1
        try:
            for function in (first, second):
                self._assigned = dict(before)
                results.append(function())
                assigned.append(self._assigned)
        finally:
            self._assigned = before
            self.open_branches -= 1
        if len(self._updates) > count:
            raise UnsupportedError(
                "recurd does not support a fused update that depends on a condition",
                "Apply the gradients outside the branch.",
            )
        for variable in assigned[0] | assigned[1]:
            a, b = (
                each[variable] if variable in each else variable._as_found() for each in assigned
            )
            before[variable] = (
                a
                if a is b
                else apply("where", condition, a, b, shape=variable.shape, dtype=a.dtype)
            )
        return results

    def update(
        self, operation: str, /, *inputs: Tensor | Variable | None, **attributes: Any
    ) -> None:
        """Adds one of the daemon's updates, whose variables are as the step found them."""
        self._updates.append(_update(operation, inputs, attributes))

    def offer_update(
        self,
        written: Iterable[Variable],
        operation: str,
        inputs: Sequence[Tensor | Variable | None],
        **attributes: Any,
    ) -> None:
        """Notes an update that gives `written` the values that they have just been assigned.

        It replaces those assignments if they turn out to be the last. Later reads still see them.
        """
        values = {each: self._assigned[each] for each in written}
        self._offers.append((_update(operation, inputs, attributes), values))

    def discard(self, variable: Variable) -> None:
        """Takes back any assignment to it."""
        self._assigned.pop(variable, None)

    def assigned(self) -> set[Variable]:
        return set(self._assigned)

    def updates(self) -> list[Node]:
        nodes, left = list(self._updates), dict(self._assigned)
        for node, values in self._offers:
            if all(left.get(variable) is value for variable, value in values.items()):
                nodes.append(node)
                for variable in values:
                    del left[variable]
        for variable, value in left.items():
            if variable in self.trained:
                nodes.append(_update("update", [variable, value], {}))
            else:
                nodes.append(_assignment(variable, value))
        return nodes

    def finish(self, outputs: Iterable[Tensor]) -> Graph:
        graph = Graph(self._inputs, list(outputs), self.updates())
        chosen_seeds[graph] = self.chosen_seeds
        return graph


def _update(
    operation: str, inputs: Sequence[Tensor | Variable | None], attributes: dict[str, Any]
) -> Node:
    tensors = [each._as_found() if isinstance(each, Variable) else each for each in inputs]
    given = {name: value for name, value in attributes.items() if value is not None}
    return Node(operation, tensors, given)


def _assignment(variable: Variable, value: Tensor) -> Node:
    if variable.type == (INT32, ()) and value.node.operation == "add":
        old, added = value.node.inputs
        assert old is not None and added is not None
        if old.node.variable is variable and added.node.is_length and added.known == 1:
            return Node("increment", [old])
    return Node("assign", [variable._as_found(), value])


def reached_from(loss: Tensor) -> set[Node]:
    """The nodes to which a gradient passes."""
    reached = {loss.node}
    for node in reversed(list(in_order([loss.node]))):
        if node in reached and node.operation != "stop_gradient":
            inputs = [each for each in node.inputs if each is not None]
            reached.update(each.node for each in inputs if each.dtype == "float32")
    return reached


def gradients(loss: Tensor, sources: Sequence[Variable | Tensor]) -> list[Tensor | None]:
    """The daemon's gradient of a scalar for each source, or None if it does not depend on it."""
    nodes = reached_from(loss)
    reached = {*nodes, *(each.variable for each in nodes)}
    tensors = {
        index: each._as_found() if isinstance(each, Variable) else each
        for index, each in enumerate(sources)
        if (each if isinstance(each, Variable) else each.node) in reached
    }
    specs = [each.spec for each in tensors.values()]
    results = dict(zip(tensors, apply_many("gradient", [loss, *tensors.values()], specs)))
    return [results.get(index) for index in range(len(sources))]


def evaluate(tensors: Iterable[Tensor], updates: Sequence[Node] = ()) -> None:
    """Gives values to tensors that are not symbolic, in one step that also applies `updates`."""
    wanted = [each for each in dict.fromkeys(tensors) if each.known is None]
    roots = [*(each.node for each in wanted), *updates]
    deferred = next((each.deferred for each in roots if each.deferred), None)
    if deferred and updates:
        deferred.run(wanted, updates)
    elif deferred:
        deferred.compute_early(wanted)
    else:
        compute(wanted, updates)
        for tensor in () if context.trace else wanted:
            become_value(tensor)


Tensor.evaluate = staticmethod(evaluate)


def compute(wanted: Sequence[Tensor], updates: Sequence[Node]) -> None:
    if not wanted and not updates:
        return
    # Arrays travel as inputs, so that the same code on other values is the same graph.
    nodes = list(in_order([*(each.node for each in wanted), *updates]))
    for node in nodes:
        if node.operation == "lost":
            raise FailedPreconditionError(
                f"The tensor has no value, because its step failed: {node.attributes['cause']}",
                "Compute it again, or read it before the gradients are applied.",
            )
    leaves = [node for node in nodes if node.operation == "array"][:MAX_INPUTS]
    arrays = [node.attributes["value"] for node in leaves]
    specs = [TensorSpec(each.shape, each.dtype.name, "array") for each in arrays]
    with outside_trace():
        values = Graph(dict(zip(leaves, specs)), wanted, updates).run(arrays)
    for tensor, value in zip(wanted, values):
        tensor.known, tensor.shape = value, value.shape


def become_value(tensor: Tensor) -> None:
    """It no longer depends on variables, which may change, and what it held is freed."""
    assert tensor.known is not None
    node = from_array(tensor.known).node
    node.is_mask = tensor.node.is_mask
    tensor.node, tensor.index, tensor.logits = node, 0, None
