"""What all arrangements of layers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._graph import GraphBuilder, Symbol
from recurd._remote.workspace import Workspace
from recurd._types import FLOAT32, Shape
from recurd._variable import Variable
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.layers import Layer
from recurd.models._interface import Spec, SummaryRow
from recurd.models._trainer import Trainer


class Model(Trainer, Layer):
    """The base of `Sequential`. A subclass supplies `build`, `compute_output_shape` and `lower`."""

    _workspace: Workspace
    _takes_one_input = True

    def __init__(self, *inputs_and_outputs: object, **options: Any) -> None:
        if type(self).lower is Layer.lower or inputs_and_outputs:
            raise UnsupportedError(
                "Functional and subclassed models are not supported", "Use Sequential."
            )
        Layer.__init__(self, **options)
        Trainer.__init__(self)
        self._workspace = Workspace()
        self._layers: list[Layer] = []
        self._input_shape: Shape = ()

    @property
    def layers(self) -> list[Layer]:
        return list(self._layers)

    @property
    def weights(self) -> list[Variable]:
        return [weight for layer in self._layers for weight in layer.weights]

    @property
    def trainable_weights(self) -> list[Variable]:
        layers = self._layers if self.trainable else []
        return [weight for layer in layers for weight in layer.trainable_weights]

    @property
    def input_shape(self) -> Shape:
        self._require_built()
        return self._input_shape

    @property
    def output_shape(self) -> Shape:
        return self.compute_output_shape(self.input_shape)

    def reset_states(self) -> None:
        """Zeroes the state of every stateful layer. Nothing else ever does, as in Keras."""
        self._workspace.reset(state.path for state in self._all_states())

    def _all_states(self) -> list[Variable]:
        return [state for layer in self._layers for state in layer.states]

    def _build_for(self, input_shapes: Any, dtypes: Any = None) -> None:
        stateful = any(getattr(layer, "stateful", False) for layer in self._layers)
        self.build(input_shapes if stateful else (None, *input_shapes[1:]))

    def _input_specs(self) -> list[Spec]:
        return [Spec("x", FLOAT32, self.input_shape)]

    def _output_names(self) -> list[str]:
        return [layer.name for layer in self._layers[-1:]]

    def _output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        return [self.compute_output_shape(input_shapes[0])]

    def _pack_outputs(self, outputs: Sequence[Any]) -> Any:
        return outputs[0]

    def _lower_outputs(self, graph: GraphBuilder, inputs: Sequence[Symbol]) -> list[Symbol]:
        return [self.lower(graph, inputs[0])]

    def _state_rows(self) -> int | None:
        return self._input_shape[0] if self._all_states() else None

    def _resize_states(self, rows: int) -> None:
        built = self._state_rows()
        raise InvalidArgumentError(
            f"The model is stateful with batches of {built}, but batch_size is {rows}",
            f"Use batch_size={built}, or build the model for {rows}.",
        )

    def _summary_rows(self) -> list[SummaryRow]:
        rows, shape = [], self.input_shape
        for layer in self._layers:
            shape = layer.compute_output_shape(shape)
            title = f"{layer.name} ({type(layer).__name__})"
            rows.append(SummaryRow(title, shape, layer.count_params()))
        return rows
