"""Adds a function's operations to a trace again, in a fraction of the time that its code takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recurd._tracer.tensor import Tensor, in_order
from recurd._tracer.trace import Trace


class Recording:
    """What `function` computes and assigns for inputs like these, which have no masks."""

    def __init__(
        self, function: Callable[[list[Tensor]], list[Tensor]], like: Sequence[Tensor]
    ) -> None:
        with Trace() as trace:
            self._inputs = [trace.input(each.spec) for each in like]
            self.outputs = function(self._inputs)
        self._assigned = trace._assigned
        beside = [x for each in self.outputs for x in (each.mask, each.logits) if x is not None]
        roots = [each.node for each in (*self.outputs, *beside, *self._assigned.values())]
        # Constants are the same at every call, so their nodes are shared.
        self._nodes = [x for x in in_order(roots) if x.symbolic and x.operation != "input"]

    def replay(self, trace: Trace, inputs: Sequence[Tensor]) -> list[Tensor]:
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
