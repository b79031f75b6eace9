"""Layers that step a cell through time."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, ClassVar

from recurd import _tree, activations, ops
from recurd._arguments import choose
from recurd._serialization import Config, CustomObjects
from recurd._tracer.context import context
from recurd._tracer.graph_cache import invalidate_graphs
from recurd._tracer.tensor import Tensor
from recurd._tracer.trace import draw
from recurd._tracer.variable import Variable, reset_variables, write_variables
from recurd._types import Shape
from recurd.errors import InvalidArgumentError
from recurd.layers._base import Layer
from recurd.layers._cells import Cell, GRUCell, LSTMCell, SimpleRNNCell, StackedRNNCells
from recurd.layers._options import imply_input_shape
from recurd.ops._core import fixed_length
from recurd.ops._recurrence import ACTIVATIONS, cell_activations, recur

# What the daemon's recurrent operations have built in. Any other function is stepped from here.
_FUSED_ACTIVATIONS = {getattr(activations, name): each for name, each in ACTIVATIONS.items()}
_SWITCHES = (
    *("return_sequences", "return_state", "go_backwards", "stateful", "unroll"),
    "zero_output_for_mask",
)


class _States(list[Any]):
    """Graphs refer to the variables in it, so an assignment changes only their values."""

    def __setitem__(self, index: Any, values: Any) -> None:
        if isinstance(self[index], Variable) and values is not None:
            self[index].assign(values)
        else:
            set_states("That part of `states`", self[index], values)


def _new_states(rows: int, sizes: Any) -> Any:
    if isinstance(sizes, (list, tuple)):
        return _States(_new_states(rows, each) for each in sizes)
    return _tree.map_leaves(
        lambda size: Variable(None, (rows, size), trainable=False, name="rnn_state"), sizes
    )


def set_states(owner: str, states: Any, values: Any) -> None:
    """None, or None for each, stands for zeros."""
    variables, given = [] if states is None else _tree.flatten(states), _tree.flatten(values)
    if all(each is None for each in given):
        reset_variables(variables)
    elif not variables:
        raise InvalidArgumentError(
            f"{owner} carries no state, because it is not stateful or not yet built",
            "Call it with `initial_state=`, or give it stateful=True and build it first.",
        )
    elif len(variables) == len(given):
        write_variables(variables, given)
    else:
        raise InvalidArgumentError(
            f"{owner} carries {len(variables)} states", "Give an array for each."
        )


class RNN(Layer):
    """Runs a built-in cell as one operation, and any other a step at a time.

    As in Keras 3, a mask that comes with the input reaches the recurrence only if no
    `initial_state` is given; with one, pass `mask` too.
    """

    _config_names: ClassVar[tuple[str, ...]] = (*_SWITCHES, "cell")
    _fixed_arguments: ClassVar[Mapping[str, object]] = {"time_major": False}
    _states: Any = None

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        *,
        input_dim: int | None = None,
        input_length: int | None = None,
        **options: Any,
    ) -> None:
        if input_dim is not None or input_length is not None:
            imply_input_shape(options, input_length, input_dim)
        super().__init__(**options)
        for each in _tree.flatten(cell):
            if not isinstance(each, Layer) or not hasattr(each, "state_size"):
                raise InvalidArgumentError(
                    f"{each!r} is not a cell", "Give a layer with a `state_size`, like LSTMCell."
                )
        self.cell: Any = StackedRNNCells(cell) if isinstance(cell, (list, tuple)) else cell
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.unroll = go_backwards, unroll
        self.stateful = self._mixes_samples = stateful
        self.zero_output_for_mask = zero_output_for_mask
        sizes = self.cell.state_size
        self.state_size = list(sizes) if isinstance(sizes, (list, tuple)) else [sizes]

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        if isinstance(sequences_shape[0], (list, tuple)):
            raise InvalidArgumentError(
                f"{self.name} takes one tensor, but was given several",
                "Give states as `initial_state=`, or join inputs with Concatenate.",
            )
        if len(sequences_shape) < 3 or (len(sequences_shape) > 3 and isinstance(self.cell, Cell)):
            raise InvalidArgumentError(
                f"{self.name} takes (batch, time, features), "
                f"but its input has shape {sequences_shape}",
                "Give a recurrent layer before it return_sequences=True, "
                "or give the data an axis of features with x[..., None].",
            )
        if self.stateful and sequences_shape[0] is None:
            raise InvalidArgumentError(
                f"{self.name} is stateful, so it needs a fixed batch size",
                "Start the model with Input(batch_shape=(batch, time, features)).",
            )
        if not self.cell.built:
            self.cell._build_with({"input_shape": (sequences_shape[0], *sequences_shape[2:])})
        if self.stateful and sequences_shape[0]:
            self._make_states(sequences_shape[0])

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Any = None,
        training: bool = False,
        *,
        in_input_order: bool = False,
    ) -> Any:
        """`in_input_order` turns the sequence of a layer that goes backwards round again."""
        assert context.trace
        carries = self.stateful and not context.trace.shapes_only
        if carries and sequences.shape[0] is not None:
            self.resize_states(sequences.shape[0])
        if initial_state is None and carries:
            initial_state = _tree.map_leaves(ops.convert_to_tensor, self.states)
        mask = _tree.flatten(mask)[0]
        if mask is not None:
            self._expect(mask, *sequences.shape[:2])
        run = self._run_steps if self._why_stepped() else self._run_fused
        output, states = run(sequences, initial_state, mask, training, in_input_order)
        if carries:
            for variable, state in zip(_tree.flatten(self.states), _tree.flatten(states)):
                variable.assign(state)
        return (output, *states) if self.return_state else output

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return _tree.flatten(mask)[0] if self.return_sequences else None

    def get_initial_state(self, batch_size: Any) -> list[Any]:
        if hasattr(self.cell, "get_initial_state"):
            states = self.cell.get_initial_state(batch_size=batch_size)
            return list(states) if isinstance(states, (list, tuple)) else [states]
        return list(_tree.map_leaves(lambda n: ops.zeros((batch_size, n)), self.state_size))

    def reset_states(self, states: Any = None) -> None:
        """Zeroes the state that a stateful layer carries from batch to batch, or sets it."""
        set_states(self.name, self.states, states)

    reset_state = reset_states

    @property
    def states(self) -> Any:
        """A stateful layer's variables, which are not weights. Setting it sets their values."""
        return self._states

    @states.setter
    def states(self, values: Any) -> None:
        set_states(self.name, self.states, values)

    @property
    def state_rows(self) -> int | None:
        return _tree.flatten(self.states)[0].shape[0] if self.states else None

    def resize_states(self, rows: int) -> None:
        """Lets it take batches of another size, if it has nothing to remember."""
        if rows == self.state_rows:
            return
        if not all(each.is_zero for each in _tree.flatten(self.states)):
            raise InvalidArgumentError(
                f"{self.name} is stateful, and holds the state of batches of {self.state_rows}, "
                f"but this batch has {rows}",
                f"Use batch_size={self.state_rows}, or call reset_states() first.",
            )
        self._make_states(rows)
        invalidate_graphs()

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        from recurd.layers import deserialize  # It imports this module.

        cell = {"cell": deserialize(config["cell"], custom_objects)} if "cell" in config else {}
        return cls(**config | cell)

    def _make_states(self, rows: int) -> None:
        with self._name_scope():
            vars(self)["_states"] = _new_states(rows, self.state_size)

    def _why_stepped(self) -> str:
        """With the remedy; empty if it runs as one operation."""
        if type(self.cell) not in (LSTMCell, GRUCell, SimpleRNNCell):
            remedy = "Use LSTM, GRU or SimpleRNN layers where they will do."
            return f"its cell is a {type(self.cell).__name__}. {remedy}"
        if self.cell.activity_regularizer is not None:
            return "its cell has an activity_regularizer. Give that to the layer instead."
        if not all(each in _FUSED_ACTIVATIONS for each in cell_activations(self.cell).values()):
            return 'its activation is not built in. Name one that is, such as "tanh" or "relu".'
        return ""

    def _run_fused(
        self, x: Tensor, states: Any, mask: Tensor | None, training: bool, in_input_order: bool
    ) -> tuple[Tensor, list[Any]]:
        cell, count = self.cell, len(self.state_size)
        self._expect(x, None, None, cell.kernel.shape[0])
        drops = training and (cell.dropout or cell.recurrent_dropout)
        last, sequence, final = recur(
            cell.operation,
            self,
            x,
            [None] * count if states is None else cell.checked_states(states),
            mask,
            activation_names=_FUSED_ACTIVATIONS,
            drawn=draw(cell.seed_generator) if drops else None,
            in_input_order=in_input_order,
        )
        return sequence if self.return_sequences else last, final

    def _run_steps(
        self, x: Tensor, states: Any, mask: Tensor | None, training: bool, in_input_order: bool
    ) -> tuple[Tensor, list[Any]]:
        assert context.trace
        for layer in self.cell._flatten_layers():
            context.trace.memos.pop(layer, None)  # Dropout masks last for one call.
        if states is None:
            states = self.get_initial_state(ops.shape(x)[0])
        states = _tree.pack(self.state_size, _tree.flatten(states))
        outputs: list[Tensor] = []
        for time in range(fixed_length(x, 1))[:: -1 if self.go_backwards else 1]:
            output, new_states = self.cell(x[:, time], states, training=training)
            new_states = _tree.pack(states, _tree.flatten(new_states))
            if mask is not None:
                valid = mask[:, time : time + 1]
                before = outputs[-1] if outputs and not self.zero_output_for_mask else 0.0
                output = ops.where(valid, output, before)
                new_states = _tree.map_leaves(_chooser(valid), new_states, states)
            outputs.append(output)
            states = new_states
        if not self.return_sequences:
            return outputs[-1], states
        return ops.stack(outputs[:: -1 if self.go_backwards and in_input_order else 1], 1), states


def _chooser(valid: Tensor) -> Any:
    return lambda new, old: ops.where(valid, new, old)


class _BuiltInRNN(RNN):
    """Takes its cell's arguments with its own. Which kernels run is for the daemon to choose."""

    _cell_type: ClassVar[type[Cell]]
    _config_names = (*_SWITCHES, "activity_regularizer")

    def __init__(self, *args: Any, use_cudnn: bool | str = "auto", **options: Any) -> None:
        choose("value of `use_cudnn`", str(use_cudnn), dict.fromkeys(["auto", "True", "False"]))
        names = (*self._cell_type._config_names, "implementation")
        settings = {name: options.pop(name) for name in names if name in options}
        cell = self._cell_type(*args, name=f"{self._cell_type.operation}_cell", **settings)
        super().__init__(cell, **options)

    def get_config(self) -> Config:
        return super().get_config() | self._described(self.cell, self._cell_type._config_names)


for _name in {*LSTMCell._config_names, *GRUCell._config_names}:
    setattr(_BuiltInRNN, _name, property(operator.attrgetter(f"cell.{_name}")))


class LSTM(_BuiltInRNN):
    """Takes the arguments of `LSTMCell` and of `RNN`."""

    _cell_type = LSTMCell


class GRU(_BuiltInRNN):
    """Takes the arguments of `GRUCell` and of `RNN`."""

    _cell_type = GRUCell


class SimpleRNN(_BuiltInRNN):
    """Takes the arguments of `SimpleRNNCell` and of `RNN`."""

    _cell_type = SimpleRNNCell
