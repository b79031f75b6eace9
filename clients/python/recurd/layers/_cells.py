"""One step of a recurrent layer. A cell holds the weights, and can be stepped from Python."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from recurd import _tree, activations, ops
from recurd._arguments import fraction, whole_number
from recurd._serialization import Config, CustomObjects
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor
from recurd._tracer.trace import draw
from recurd._types import Array, Shape
from recurd.errors import InvalidArgumentError
from recurd.layers._base import Layer, weight_settings
from recurd.layers._regularization import RandomLayer
from recurd.ops._products import dense
from recurd.random import dropout_with

_Step = tuple[Tensor, Any]


class Cell(RandomLayer):
    """Its dropout masks last for all the steps of a batch."""

    operation: ClassVar[str]
    gates: ClassVar[int]
    _config_names: ClassVar[tuple[str, ...]] = (
        *("units", "activation", "use_bias", "dropout", "recurrent_dropout", "seed"),
        *weight_settings("kernel", "recurrent", "bias"),
    )
    supports_masking = False

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        use_bias: bool = True,
        *,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        recurrent_constraint: Any = None,
        bias_constraint: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        # In Keras 2 it chose between two ways to the same numbers.
        if options.get("implementation") in (0, 1, 2):
            del options["implementation"]
        super().__init__(**options)
        self.units = self.output_size = whole_number("units", units)
        self.state_size: Any = self.units
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.dropout = fraction("dropout", dropout)
        self.recurrent_dropout = fraction("recurrent_dropout", recurrent_dropout)
        self._plan_weight("kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        self._plan_weight(
            "recurrent", recurrent_initializer, recurrent_regularizer, recurrent_constraint
        )
        self._plan_weight("bias", bias_initializer, bias_regularizer, bias_constraint)

    def build(self, input_shape: Shape) -> None:
        width = self.gates * self.units
        self.kernel = self._make_weight("kernel", (self._fixed_length(input_shape), width))
        self.recurrent_kernel = self._make_weight(
            "recurrent", (self.units, width), name="recurrent_kernel"
        )
        self.bias = self._make_bias(width) if self.use_bias else None

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        return [ops.zeros((batch_size, size)) for size in _tree.flatten(self.state_size)]

    def reset_dropout_mask(self) -> None:
        self._memo().pop("dropout", None)

    def reset_recurrent_dropout_mask(self) -> None:
        self._memo().pop("recurrent_dropout", None)

    def checked_states(self, states: Any) -> list[Tensor]:
        tensors = [ops.convert_to_tensor(each, "float32") for each in _tree.flatten(states)]
        count = len(_tree.flatten(self.state_size))
        wrong = [each for each in tensors if each.shape[1:] not in ((self.units,), (None,))]
        if len(tensors) != count or wrong:
            raise InvalidArgumentError(
                f"{context.scope[:-1]} needs {count} of shape (batch, {self.units}) as its state, "
                f"but was given shapes {[each.shape for each in tensors]}",
                "An LSTM's state is [h, c], and that of a GRU or SimpleRNN is [h].",
            )
        return tensors

    def _make_bias(self, width: int) -> Any:
        return self._make_weight("bias", (width,))

    def _memo(self) -> dict[str, Any]:
        memo: dict[str, Any] = context.trace.memos.setdefault(self, {}) if context.trace else {}
        return memo

    def _product(
        self, x: Tensor, kernel: Any, bias: Any, role: str | None, gates: Sequence[int] = ()
    ) -> Tensor:
        """`x @ kernel + bias` for some of the gates, or for all, after the dropout in `role`."""
        rate = getattr(self, role) if role else 0
        has_mask_for_each = bool(rate and self.recurrent_dropout) and self.gates > 1
        if has_mask_for_each and len(gates) != 1:
            each = [self._product(x, kernel, bias, role, [g]) for g in gates or range(self.gates)]
            return ops.concatenate(each, -1)
        if gates:
            columns = slice(gates[0] * self.units, (gates[-1] + 1) * self.units)
            kernel, bias = kernel[:, columns], None if bias is None else bias[columns]
        if role and rate:
            drawn, gate = self._memo().setdefault(role, {}), gates[0] if has_mask_for_each else 0
            if gate not in drawn:
                drawn[gate] = draw(self.seed_generator)
            x = dropout_with(ops.cast(x, "float32"), rate, None, drawn[gate])
        return dense(x, kernel, bias)

    @staticmethod
    def _roles(training: bool) -> Sequence[str | None]:
        return ("dropout", "recurrent_dropout") if training else (None, None)

    def _sum_of_products(self, inputs: Tensor, hidden: Tensor, training: bool) -> Tensor:
        first, second = self._roles(training)
        fed = self._product(inputs, self.kernel, self.bias, first)
        return fed + self._product(hidden, self.recurrent_kernel, None, second)


class SimpleRNNCell(Cell):
    operation, gates = "simple_rnn", 1

    def call(self, sequence: Tensor, states: Any, training: bool = False) -> _Step:
        [hidden] = self.checked_states(states)
        hidden = self.activation(self._sum_of_products(sequence, hidden, training))
        return hidden, _tree.pack(states, [hidden])


class GatedCell(Cell):
    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation = activations.get(recurrent_activation)


def _with_open_forget_gate(initializer: Any, shape: tuple[int, ...]) -> Array:
    units = shape[0] // 4
    return np.concatenate([initializer((units,)), np.ones(units), initializer((2 * units,))])


class LSTMCell(GatedCell):
    """Its weights' column blocks are the input, forget, candidate and output gates."""

    operation, gates = "lstm", 4
    _config_names = (*Cell._config_names, "recurrent_activation", "unit_forget_bias")
    bias_initializer: Any

    def __init__(self, *args: Any, unit_forget_bias: bool = True, **options: Any) -> None:
        super().__init__(*args, **options)
        self.unit_forget_bias = unit_forget_bias
        self.state_size = [self.units, self.units]

    def call(self, inputs: Tensor, states: Any, training: bool = False) -> _Step:
        hidden, carry = self.checked_states(states)
        summed = self._sum_of_products(inputs, hidden, training)
        admit, keep, candidate, emit = ops.split(summed, 4, -1)
        gate = self.recurrent_activation
        carry = gate(keep) * carry + gate(admit) * self.activation(candidate)
        hidden = gate(emit) * self.activation(carry)
        return hidden, [hidden, carry]

    def _make_bias(self, width: int) -> Any:
        if not self.unit_forget_bias:
            return super()._make_bias(width)
        opened = partial(_with_open_forget_gate, self.bias_initializer)
        return self._make_weight("bias", (width,), initializer=opened)


class GRUCell(GatedCell):
    """Its weights' column blocks are the update, reset and candidate gates."""

    operation, gates = "gru", 3
    _config_names = (*Cell._config_names, "recurrent_activation", "reset_after")

    def __init__(self, *args: Any, reset_after: bool = True, **options: Any) -> None:
        super().__init__(*args, **options)
        self.reset_after = reset_after

    def call(self, inputs: Tensor, states: Any, training: bool = False) -> _Step:
        [hidden] = self.checked_states(states)
        first, second = self._roles(training)
        has_two = self.reset_after and self.bias is not None
        bias, recurrent_bias = ops.unstack(self.bias) if has_two else (self.bias, None)
        fed, cut = self._product(inputs, self.kernel, bias, first), 2 * self.units
        recur = partial(
            self._product, kernel=self.recurrent_kernel, bias=recurrent_bias, role=second
        )
        recurred = recur(hidden) if self.reset_after else recur(hidden, gates=[0, 1])
        opened = self.recurrent_activation(fed[:, :cut] + recurred[:, :cut])
        keep, reset = ops.split(opened, 2, -1)
        recalled = (
            reset * recurred[:, cut:] if self.reset_after else recur(reset * hidden, gates=[2])
        )
        hidden = keep * hidden + (1 - keep) * self.activation(fed[:, cut:] + recalled)
        return hidden, _tree.pack(states, [hidden])

    def _make_bias(self, width: int) -> Any:
        return self._make_weight("bias", (2, width) if self.reset_after else (width,))


def output_size(cell: Any) -> int:
    size: int = getattr(cell, "output_size", None) or _tree.flatten(cell.state_size)[0]
    return size


class StackedRNNCells(Layer):
    """Several cells as one. Its state has an entry for each."""

    _config_names = ("cells",)

    def __init__(self, cells: Sequence[Any], **options: Any) -> None:
        super().__init__(**options)
        self.cells = list(cells)
        self.state_size = [cell.state_size for cell in cells]
        self.output_size = output_size(cells[-1])

    def build(self, input_shape: Shape) -> None:
        for cell in self.cells:
            cell._build_with({"input_shape": input_shape})
            input_shape = (input_shape[0], output_size(cell))

    def call(self, inputs: Tensor, states: Any) -> _Step:
        new_states = []
        for cell, state in zip(self.cells, states):
            inputs, new_state = cell(inputs, _tree.flatten(state))
            new_states.append(_tree.pack(state, _tree.flatten(new_state)))
        return inputs, new_states

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        from recurd.layers import deserialize  # It imports this module.

        cells = [deserialize(each, custom_objects) for each in config["cells"]]
        return cls(**config | {"cells": cells})
