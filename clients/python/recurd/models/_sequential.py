"""A model that is a stack of layers."""

from __future__ import annotations

from collections.abc import Iterable

from recurd._arguments import refuse_unsupported
from recurd._graph import GraphBuilder, Symbol
from recurd._types import Shape
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.layers import InputLayer, Layer
from recurd.layers._base import checked_shape
from recurd.models._model import Model


class Sequential(Model):
    """It is built as soon as its input's shape is known: from its first layer, or from data."""

    def __init__(
        self,
        layers: Iterable[Layer] | None = None,
        trainable: bool = True,
        name: str | None = None,
        **unsupported: object,
    ) -> None:
        refuse_unsupported("Sequential", unsupported)
        super().__init__(name=name, trainable=trainable)
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: Layer) -> None:
        if not isinstance(layer, Layer) or isinstance(layer, Model):
            raise UnsupportedError(
                f"{layer!r} cannot be added to a Sequential", "Add layers from recurd.layers."
            )
        if any(layer.name == other.name for other in self._layers):
            raise InvalidArgumentError(
                f"{self.name} already has a layer named {layer.name}", "Give each its own name."
            )
        is_first = not self.built and not self._layers
        if isinstance(layer, InputLayer) and not is_first:
            raise InvalidArgumentError("An Input comes after another layer", "Put it first.")
        if is_first and layer.declared_shape:
            self.build(layer.declared_shape)
        if isinstance(layer, InputLayer):
            return
        if self.built:
            layer.join(self._workspace, self.output_shape)
        self._layers.append(layer)
        self._workspace.forget_graphs()

    def build(self, input_shape: Shape) -> None:
        """Makes the weights for inputs of this shape, batch axis first."""
        shape = checked_shape("input_shape", input_shape)
        if self.built:
            if shape != self._input_shape:
                raise InvalidArgumentError(
                    f"{self.name} is built for shape {self._input_shape}, not {shape}",
                    "Make a new model.",
                )
            return
        # Every layer is checked before any joins, so that a refused shape leaves no trace.
        shapes = [shape]
        for layer in self._layers:
            layer.build(shapes[-1])
            shapes.append(layer.compute_output_shape(shapes[-1]))
        for layer, layer_input in zip(self._layers, shapes):
            layer.join(self._workspace, layer_input)
        self._input_shape, self.built = shape, True

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        for layer in self._layers:
            input_shape = layer.compute_output_shape(input_shape)
        return input_shape

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        for layer in self._layers:
            with graph.scope(layer.name):
                x = layer.lower(graph, x)
        return x
