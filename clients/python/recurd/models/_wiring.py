"""The calls that lead from a functional model's inputs to its outputs."""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable

from recurd import _tree, ops
from recurd._tracer.symbolic import Call, KerasTensor
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError
from recurd.layers import Input, InputLayer, Layer
from recurd.layers._calling import shapes_of
from recurd.ops._core import may_equal


class Wiring:
    """`calls` gives the layer or operation of each call, in an order in which they can run."""

    def __init__(self, inputs: Any, outputs: Any) -> None:
        for what, nest in (("inputs", inputs), ("outputs", outputs)):
            leaves = _tree.flatten(nest)
            if not leaves or not all(isinstance(each, KerasTensor) for each in leaves):
                raise InvalidArgumentError(
                    f"`{what}` is {nest!r}",
                    "Give what Input returned, and what layers returned when called on that.",
                )
        # A model may begin in the middle of another. It then has an Input of its own.
        self._starts = {each.key: _as_input(each) for each in _tree.flatten(inputs)}
        if len(self._starts) < len(_tree.flatten(inputs)):
            raise InvalidArgumentError("`inputs` holds a tensor twice", "Give each once.")
        self.inputs = _tree.map_leaves(self.resolved, inputs)
        self.outputs = outputs
        self.calls: dict[Call, Any] = {}
        self.sources = self._sort_by_depth(self._explore())
        self.layers = [each for each in self.sources if isinstance(each, Layer)]
        repeated = [name for name, n in Counter(each.name for each in self.layers).items() if n > 1]
        if repeated:
            raise InvalidArgumentError(
                f"The model has two layers named {repeated[0]}", "Give each its own name."
            )

    def resolved(self, tensor: KerasTensor) -> KerasTensor:
        return self._starts.get(tensor.key, tensor)

    def parents(self, call: Call) -> list[KerasTensor]:
        return [self.resolved(each) for each in call.inputs]

    def run(self, inputs: list[Any], apply: Callable[[Any, Any, Any], Any]) -> Any:
        """Repeats the calls on other inputs, each through `apply(source, args, kwargs)`."""
        values = {start.key: each for start, each in zip(_tree.flatten(self.inputs), inputs)}

        def value_of(leaf: Any) -> Any:
            return values[self.resolved(leaf).key] if isinstance(leaf, KerasTensor) else leaf

        for call, source in self.calls.items():
            if not isinstance(source, InputLayer):
                results = apply(source, *_tree.map_leaves(value_of, (call.args, call.kwargs)))
                values.update(((call, i), each) for i, each in enumerate(_tree.flatten(results)))
        return _tree.map_leaves(value_of, self.outputs)

    def arranged(self, owner: str, given: Any) -> list[Any]:
        """What a model was given, in the order of its inputs. A dict may hold their names."""
        starts = _tree.flatten(self.inputs)
        names = sorted(self.inputs) if isinstance(self.inputs, dict) else [s.name for s in starts]
        by_name = isinstance(given, dict) and set(given) == set(names)
        flat = _tree.flatten([given[name] for name in names] if by_name else given)
        if len(flat) != len(starts) or (isinstance(given, dict) and not by_name):
            raise InvalidArgumentError(
                f"{owner} takes {', '.join(names)}, but was given {shapes_of(given)}",
                "Give a list in that order, or a dict with those keys.",
            )
        return flat

    def _explore(self) -> dict[Any, int]:
        """Fills `calls`, and numbers the sources as they are met going back from the outputs."""
        met: dict[Any, int] = {}
        starts = {each.key for each in _tree.flatten(self.inputs)}
        waiting = [(self.resolved(each), False) for each in reversed(_tree.flatten(self.outputs))]
        while waiting:
            tensor, is_ready = waiting.pop()
            if is_ready or tensor.call in self.calls:
                self.calls[tensor.call] = tensor.source
                continue
            if isinstance(tensor.source, InputLayer) and tensor.key not in starts:
                raise InvalidArgumentError(
                    f"The outputs depend on {tensor.name}, which is not among the model's inputs",
                    "Add it to `inputs`, or call the layers again on a new Input.",
                )
            met.setdefault(tensor.source, len(met))
            waiting.append((tensor, True))
            waiting += [(each, False) for each in reversed(self.parents(tensor.call))]
        for start in _tree.flatten(self.inputs):
            self.calls.setdefault(start.call, start.source)
            met.setdefault(start.source, -1)
        return met

    def _sort_by_depth(self, met: dict[Any, int]) -> list[Any]:
        """Puts the furthest from the outputs first, as Keras does, and returns the sources so.

        That is the order of the weights, and of the updates by a layer that is called twice.
        """
        call_depths: dict[Call, int] = {}
        depths: dict[Any, int] = {}
        for call, source in reversed(self.calls.items()):
            call_depths[call] = depths[source] = max(
                call_depths.get(call, 0), depths.get(source, 0)
            )
            for parent in self.parents(call):
                call_depths[parent.call] = max(call_depths.get(parent.call, 0), depths[source] + 1)
        order = sorted(call_depths, key=lambda call: -call_depths[call])
        self.calls = {call: self.calls[call] for call in order}
        return sorted(depths, key=lambda source: (-depths[source], met[source]))


def _as_input(tensor: KerasTensor) -> KerasTensor:
    if isinstance(tensor.source, InputLayer):
        return tensor
    return Input(batch_shape=tensor.shape, dtype=tensor.dtype)


def conformed(owner: str, given: Any, start: KerasTensor) -> Tensor:
    """`given` as the input `start`. As in Keras, a last axis of length 1 is added or dropped."""
    tensor = ops.convert_to_tensor(given)
    result = ops.cast(tensor, start.dtype)
    if result.ndim == start.ndim + 1 and result.shape[-1] == 1:
        result = ops.squeeze(result, -1)
    elif result.ndim == start.ndim - 1 and start.shape[-1] == 1:
        result = ops.expand_dims(result, -1)
    wanted = (None, *start.shape[1:])
    if not may_equal(result.shape, wanted):
        raise InvalidArgumentError(
            f"{owner} takes inputs of shape {wanted}, but was given shape {tensor.shape}",
            "Reshape the data, or build the model for its shape.",
        )
    return result if result is tensor else result.with_mask(tensor.mask)
