"""A model that is a stack of layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from recurd import _tree, layers
from recurd._reporting import checked
from recurd._serialization import Config, CustomObjects, serialize
from recurd._tracer.context import outside_trace
from recurd._tracer.graph_cache import invalidate_graphs
from recurd._tracer.symbolic import KerasTensor
from recurd._tracer.tensor import TensorSpec
from recurd.errors import InvalidArgumentError
from recurd.layers import Input, InputLayer, Layer
from recurd.layers._calling import has_tensor
from recurd.layers._input import Encoder
from recurd.layers._options import checked_shape
from recurd.models._interface import SummaryRow
from recurd.models._model import Model
from recurd.models._wiring import Wiring


class Sequential(Model):
    """It is built as soon as its input's shape is known: from its first layer, or from data."""

    _config_names = ()
    _takes_one_input = True

    def __init__(
        self,
        layers: Iterable[Layer | KerasTensor] | None = None,
        trainable: bool = True,
        name: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name=name, trainable=trainable, **options)
        self._stack: list[Layer] = []
        for layer in layers or ():
            self.add(layer)

    @property
    def layers(self) -> list[Layer]:
        return list(self._stack)

    @checked
    def add(self, layer: Layer | KerasTensor) -> None:
        added = layer.source if isinstance(layer, KerasTensor) else layer
        is_input = isinstance(added, InputLayer)
        if not isinstance(added, Layer) or (added is not layer and not is_input):
            raise InvalidArgumentError(
                f"{layer!r} cannot be added to a Sequential", "Add layers from recurd.layers."
            )
        if any(added.name == other.name and added is not other for other in self._stack):
            raise InvalidArgumentError(
                f"{self.name} already has a layer named {added.name}", "Give each its own name."
            )
        is_first = not self._wiring and not self._stack
        if is_input and not is_first:
            raise InvalidArgumentError("An Input comes after another layer", "Put it first.")
        start = (
            self._wiring.inputs if self._wiring else _declared_input(added) if is_first else None
        )
        if start is not None:
            end = self._wiring.outputs if self._wiring else start
            self._wire(start, end, [] if is_input else [added])
        if not is_input:
            self._adopt([added])
            self._stack.append(added)

    def pop(self) -> Layer:
        """Removes the last layer, and returns it."""
        if not self._stack:
            raise InvalidArgumentError(f"{self.name} has no layers", "Add one first.")
        layer = self._stack.pop()
        if self._wiring:
            self._wire(self._wiring.inputs, self._wiring.inputs, self._stack)
        invalidate_graphs()
        return layer

    def build(self, input_shape: Any = None) -> None:
        """Makes the weights for inputs of this shape, batch axis first."""
        if isinstance(_tree.map_shapes(TensorSpec, input_shape or ()), TensorSpec):
            start = Input(batch_shape=checked_shape("input_shape", input_shape))
            self._wire(start, start, self._stack)
        else:
            self._build_by_calling(input_shape)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if self._wiring and not self.graphs.learns_shapes:
            [inputs] = self._conformed(inputs, mask)
        elif has_tensor(mask):
            inputs = _tree.map_leaves(lambda x, each: x.with_mask(each), inputs, mask)
        for layer in self._stack:
            inputs = layer(inputs, training=training)
        return inputs

    def get_config(self) -> Config:
        first = [self._wiring.inputs.source] if self._wiring else []
        config = super().get_config() | {"layers": serialize([*first, *self._stack])}
        return config | ({"build_input_shape": self.input_shape} if self._wiring else {})

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        stack = [layers.deserialize(each, custom_objects) for each in config["layers"]]
        model = cls(stack, name=config.get("name"))
        model._trainable = config.get("trainable", True)
        if config.get("build_input_shape"):
            model.build(config["build_input_shape"])
        return model

    def _build_with(self, shapes: dict[str, Any]) -> None:
        """Builds it for its first data, whose lengths bind only the layers that need them."""
        is_stateful = self.stateful
        specs = _tree.map_shapes(
            lambda shape: TensorSpec((shape[0] if is_stateful else None, *shape[1:])),
            next(iter(shapes.values())),
        )
        self.build(_tree.map_leaves(lambda spec: spec.shape, specs))
        self._take_inputs_from(specs)

    def _wire(self, start: KerasTensor, end: Any, stack: Iterable[Layer]) -> None:
        with self._unbuilt_on_failure(), outside_trace(), self._name_scope():
            for layer in stack:
                end = layer(end)
        self._wiring = Wiring(start, end)
        self._finish_build({"input_shape": start.shape})
        invalidate_graphs()

    def _sublayers(self) -> list[Layer]:
        return list(dict.fromkeys(self._stack))

    def _summary_rows(self) -> list[SummaryRow]:
        return [row._replace(sources=()) for row in super()._summary_rows()]


def _declared_input(first: Layer) -> KerasTensor | None:
    """The input that a first layer gives a shape to, if it does."""
    if isinstance(first, InputLayer):
        tensor: KerasTensor = first.output
        return tensor
    if isinstance(first, Encoder):
        return Input(batch_shape=first._declared_shape or (None,), dtype="string")
    if isinstance(first, Model) and first._wiring and not first.graphs.learns_shapes:
        [start, *others] = first.inputs
        return None if others else Input(batch_shape=start.shape, dtype=start.dtype)
    return Input(batch_shape=first._declared_shape) if first._declared_shape else None
