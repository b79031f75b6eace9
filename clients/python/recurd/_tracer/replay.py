"""Repeats a function's operations, in a fraction of the time that its code takes."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Callable, Hashable, Sequence, Set
from functools import cached_property
from typing import Generic, TypeVar

from recurd._tracer.context import revision
from recurd._tracer.dependencies import Dependencies
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import Node, Tensor, TensorSpec, from_array, in_order
from recurd._tracer.trace import Trace
from recurd._types import Array
from recurd.errors import InvalidArgumentError

_MAX_KINDS_OF_CALL = 64
# An object whose settings keep changing is looked at less and less often, down to this.
_MAX_SKIPPED_CALLS = 64

_Recorded = TypeVar("_Recorded")


class Recordings(Generic[_Recorded]):
    """What was recorded of an object's calls, until something that they may have read changes.

    Nothing is recorded of one that reaches the user's code, which may print, count or draw numbers.
    Nor is what happens only once or twice.
    """

    def __init__(self, ignored: Set[str] = frozenset()) -> None:
        self._ignored = ignored
        # By the kind of call. None is for what cannot be replayed.
        self._recorded: dict[Hashable, _Recorded | None] = {}
        self._seen: set[Hashable] = set()
        self._dependencies: Dependencies | None = None
        self._owner: Callable[[], object] = lambda: None
        self._revision = 0
        self._calls_to_skip: float = 1
        self._next_skip = 0

    def __reduce__(self) -> tuple[object, ...]:
        """A copy of the object has other variables."""
        return Recordings, (self._ignored,)

    def get(
        self, owner: object, kind: Hashable, record: Callable[[], _Recorded | None]
    ) -> _Recorded | None:
        if not self._watches(owner):
            return None
        if kind not in self._seen:
            if len(self._seen) < _MAX_KINDS_OF_CALL:
                self._seen.add(kind)
        elif kind not in self._recorded:
            self._recorded[kind] = record()
        return self._recorded.get(kind)

    def _watches(self, owner: object) -> bool:
        if self._dependencies:
            if self._owner() is not owner:
                return False  # It was given another object's attributes, and with them these.
            if self._revision == revision() and not self._dependencies.have_changed():
                return True
            self._dependencies, self._recorded, self._seen = None, {}, set()
            self._calls_to_skip = self._next_skip
            self._next_skip = min(2 * self._next_skip + 1, _MAX_SKIPPED_CALLS)
        if self._calls_to_skip:
            self._calls_to_skip -= 1
            return False
        self._calls_to_skip = math.inf
        # What it objects to is in the user's code.
        with contextlib.suppress(InvalidArgumentError):
            if not (found := Dependencies([owner], self._ignored)).reach_users_code:
                self._owner = weakref.ref(owner)
                self._dependencies, self._revision = found, revision()
        return self._dependencies is not None


def _is_repeatable(nodes: Sequence[Node]) -> bool:
    """A tensor of an earlier step that has yet to be computed would be computed anew each time."""
    return not any(
        x.deferred or x.custom_gradient or (x.variable and not x.symbolic) for x in nodes
    )


class RecordedUpdates:
    """The updates that `function` makes of inputs like these."""

    def __init__(
        self, function: Callable[[Trace, list[Tensor]], None], like: Sequence[TensorSpec]
    ) -> None:
        with Trace() as trace:
            self._inputs = [trace.input(each) for each in like]
            function(trace, self._inputs)
            self._updates = trace.updates()
        nodes = list(in_order(self._updates))
        self.is_sound = _is_repeatable(nodes)
        self.variables = {each.variable for each in nodes if each.variable is not None}
        # The others are the same at every call, and so are shared.
        self._dependent: list[Node] = []
        reached = {each.node for each in self._inputs}
        for node in nodes:
            if any(each is not None and each.node in reached for each in node.inputs):
                reached.add(node)
                self._dependent.append(node)

    def of(self, inputs: Sequence[Tensor]) -> list[Node]:
        """They read the variables as the step finds them."""
        given = {old.node: new for old, new in zip(self._inputs, inputs)}
        twins: dict[Node, Node] = {}

        def twin(x: Tensor | None) -> Tensor | None:
            if x is None or x.node not in twins:
                return x if x is None else given.get(x.node, x)
            return Tensor(twins[x.node], x.shape, x.dtype, x.index)

        for node in self._dependent:
            twins[node] = node.with_inputs(list(map(twin, node.inputs)))
        return [twins.get(each, each) for each in self._updates]


class Recording:
    """What `function` computes and assigns for inputs like these, which have no masks."""

    def __init__(
        self, function: Callable[[list[Tensor]], list[Tensor]], like: Sequence[TensorSpec]
    ) -> None:
        with Trace() as self._trace:
            self._inputs = [self._trace.input(each) for each in like]
            self.outputs = function(self._inputs)
        self._assigned = self._trace._assigned
        self._masks = [each.mask for each in self.outputs if each.mask is not None]
        logits = [each.logits for each in self.outputs if each.logits is not None]
        results = (*self.outputs, *self._masks, *logits, *self._assigned.values())
        nodes = list(in_order(each.node for each in results))
        # Constants are the same at every call, so their nodes are shared.
        self._nodes = [x for x in nodes if x.symbolic and x.operation != "input"]
        is_padded = any(x.lost_mask or x.valid is not None for x in self.outputs)
        self.is_sound = _is_repeatable(nodes) and not is_padded
        self.casts_to_integers = any(
            x.operation == "cast" and x.attributes.get("dtype") == "int32" for x in nodes
        )

    def replay(self, trace: Trace, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Adds the operations to a trace."""
        # For each recorded node, the one that takes its place and which result is its first.
        places = {old.node: (new.node, new.index) for old, new in zip(self._inputs, inputs)}

        def twin(old: Tensor) -> Tensor:
            if old.node not in places:
                return old
            node, first = places[old.node]
            return Tensor(node, old.shape, old.dtype, first + old.index)

        for old in self._nodes:
            if old.variable is not None:
                value = trace.read(old.variable)
                places[old] = value.node, value.index
            else:
                operands = [None if each is None else twin(each) for each in old.inputs]
                places[old] = old.with_inputs(operands), 0
        for variable, value in self._assigned.items():
            trace.assign(variable, twin(value))
        outputs = [twin(each).with_mask(None) for each in self.outputs]
        for new, recorded in zip(outputs, self.outputs):
            new._keras_mask = None if recorded.mask is None else twin(recorded.mask)
            new.logits = None if recorded.logits is None else twin(recorded.logits)
        return outputs

    def run(self, arrays: Sequence[Array]) -> list[Tensor]:
        """Runs the operations as a step of their own."""
        values = list(map(from_array, self._graph.run(arrays)))
        masks = iter(values[len(self.outputs) :])
        for new, recorded in zip(values, self.outputs):
            if recorded.mask is not None:
                new._keras_mask = next(masks)
        return values[: len(self.outputs)]

    @cached_property
    def _graph(self) -> Graph:
        return self._trace.finish([*self.outputs, *self._masks])
