"""LSTM and GRU."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from recurd import activations, initializers
from recurd._arguments import refuse_unsupported, whole_number
from recurd._graph import GraphBuilder, Symbol
from recurd._types import Array, Shape
from recurd._variable import Variable
from recurd.activations import ActivationFunction
from recurd.errors import InvalidArgumentError
from recurd.initializers import Initializer
from recurd.layers._base import Layer


class _Recurrent(Layer):
    _operation: str
    _gates: int
    _state_names: tuple[str, ...]
    _fixed_arguments: tuple[tuple[str, object], ...] = (
        ("use_bias", True),
        ("kernel_regularizer", None),
        ("recurrent_regularizer", None),
        ("bias_regularizer", None),
        ("kernel_constraint", None),
        ("recurrent_constraint", None),
        ("bias_constraint", None),
        ("dropout", 0.0),
        ("recurrent_dropout", 0.0),
        ("seed", None),
        ("return_state", False),
        ("go_backwards", False),
        ("unroll", False),
        ("use_cudnn", "auto"),
    )

    def __init__(
        self,
        units: int,
        activation: str | ActivationFunction | None = "tanh",
        recurrent_activation: str | ActivationFunction | None = "sigmoid",
        *,
        kernel_initializer: str | Initializer = "glorot_uniform",
        recurrent_initializer: str | Initializer = "orthogonal",
        bias_initializer: str | Initializer = "zeros",
        return_sequences: bool = False,
        stateful: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        functions = {
            "activation": activations.get(activation).name,
            "recurrent_activation": activations.get(recurrent_activation).name,
        }
        refuse_unsupported(
            type(self).__name__, functions, activation="tanh", recurrent_activation="sigmoid"
        )
        self.units = whole_number("units", units)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.return_sequences = return_sequences
        self.stateful = stateful

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 3:
            raise InvalidArgumentError(
                f"{self.name} takes (batch, time, features), but its input has shape {input_shape}",
                "Give a recurrent layer before it return_sequences=True, "
                "or give the data an axis of features with x[..., None].",
            )
        features, width = self._feature_count(input_shape), self._gates * self.units
        self._add_weight("kernel", (features, width), self.kernel_initializer)
        self._add_weight("recurrent_kernel", (self.units, width), self.recurrent_initializer)
        self._add_bias(width)
        if not self.stateful:
            return
        if input_shape[0] is None:
            raise InvalidArgumentError(
                f"{self.name} is stateful, so it needs a fixed batch size",
                "Start the model with Input(batch_shape=(batch, time, features)).",
            )
        shape = (input_shape[0], self.units)
        self.states = [Variable(f"{self.name}/{name}", shape) for name in self._state_names]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[: 2 if self.return_sequences else 1], self.units)

    def lower(self, graph: GraphBuilder, x: Symbol) -> Symbol:
        sequence = graph.apply(self._operation, x, *self.weights, *self.states)
        for index, state in enumerate(self.states, start=1):
            graph.apply("assign", state, sequence.result(index))
        return sequence if self.return_sequences else sequence.result(1)

    def reset_states(self) -> None:
        """Zeroes the state that a stateful layer carries from batch to batch."""
        if self._workspace:
            self._workspace.reset(state.path for state in self.states)

    reset_state = reset_states

    def _add_bias(self, width: int) -> None:
        raise NotImplementedError


def _bias_with_open_forget_gate(initializer: Initializer, shape: tuple[int, ...]) -> Array:
    units = shape[0] // 4
    return np.concatenate([initializer((units,)), np.ones(units), initializer((2 * units,))])


class LSTM(_Recurrent):
    """Its weights' column blocks are the input, forget, candidate and output gates."""

    _operation = "lstm"
    _gates = 4
    _state_names = ("hidden_state", "cell_state")

    def __init__(
        self,
        units: int,
        activation: str | ActivationFunction | None = "tanh",
        recurrent_activation: str | ActivationFunction | None = "sigmoid",
        *,
        unit_forget_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, recurrent_activation, **options)
        self.unit_forget_bias = unit_forget_bias

    def _add_bias(self, width: int) -> None:
        opened = partial(_bias_with_open_forget_gate, self.bias_initializer)
        self._add_weight(
            "bias", (width,), opened if self.unit_forget_bias else self.bias_initializer
        )


class GRU(_Recurrent):
    """Its weights' column blocks are the update, reset and candidate gates."""

    _operation = "gru"
    _gates = 3
    _state_names = ("hidden_state",)
    _fixed_arguments = (*_Recurrent._fixed_arguments, ("reset_after", True))

    def _add_bias(self, width: int) -> None:
        self._add_weight("bias", (2, width), self.bias_initializer)
