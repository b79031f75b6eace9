"""Repeats a function's operations, in a fraction of the time that its code takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from recurd._tracer.graph import Graph
from recurd._tracer.tensor import Tensor, TensorSpec, from_array, in_order
from recurd._tracer.trace import Trace
from recurd._types import Array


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
        # A tensor of an earlier step that has yet to be computed would be computed anew each time.
        self.is_sound = not any(
            x.deferred or x.custom_gradient or (x.variable and not x.symbolic) for x in nodes
        ) and not any(x.lost_mask or x.valid is not None for x in self.outputs)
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
