"""Recurrence for any cell, as a loop. A layer with a built-in cell is fused by `fusing`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from keras.src import tree

from keras_recurd.src.ops.looping import Nest, common_length, run
from recurd import _ops as ops
from recurd._ops._loops import Loop, Tensors
from recurd._ops._masking import fitted, widened
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Tensor
from recurd.errors import MissingMethodError

# The last output, all outputs, and the final states.
_Result = tuple[Any, Any, Any]


def _declined(*arguments: Any, **options: Any) -> NoReturn:
    """These hooks are told neither what a masked step is to give, nor of recurrent dropout."""
    raise MissingMethodError(
        "recurd does not support this hook, as it fuses whole layers",
        "Use keras.layers.LSTM, GRU or Bidirectional.",
    )


lstm = gru = bidirectional_lstm = bidirectional_gru = _declined


def cudnn_ok(*arguments: Any, **options: Any) -> bool:
    """Which kernels run is for the daemon to choose."""
    return False


def _where_valid(valid: Tensor, new: Tensors, old: list[Any]) -> Tensors:
    return [ops.where(widened(valid, x.ndim), x, other) for x, other in zip(new, old)]


def _tensors(values: Any) -> Tensors:
    return [ops.convert_to_tensor(each) for each in tree.flatten(values)]


def _without_padding(x: Tensor, valid: Tensor, axis: int) -> Tensor:
    """A masked step still runs, so it gets a real step's input, whose gradient is finite."""
    steps = widened(valid, x.ndim)
    first = ops.expand_dims(ops.argmax(ops.cast(steps, "float32"), axis), axis)
    real = ops.take_along_axis(ops.stop_gradient(x), first, axis)
    return ops.where(steps, x, ops.where(ops.any(steps, axis, keepdims=True), real, False))


def _of_valid_rows(loss: Tensor, valid: Tensor, first_serial: int) -> Tensor:
    """A loss that a step has added, with zeros for the masked rows in its sums and means."""
    node, inputs = loss.node, list(loss.node.inputs)
    if loss.ndim or node.serial < first_serial or node.is_length or not inputs:
        return loss
    x = inputs[0]
    if node.operation in ("sum", "mean") and x is not None and x.shape[:1] == valid.shape:
        inputs[0] = ops.where(widened(valid, x.ndim), x, False)
    else:
        inputs = [x if x is None else _of_valid_rows(x, valid, first_serial) for x in inputs]
    return Tensor(node.with_inputs(inputs), (), loss.dtype, loss.index)


class _Steps:
    """A cell as a loop's step. After its states come the outputs that no state already holds."""

    def __init__(self, function: Any, inputs: Any, states: Any, constants: Any) -> None:
        self._function, self._inputs, self._constants = function, inputs, constants or ()
        self._states, self._count = states, len(tree.flatten(states))
        self.is_masked = self.repeats = self.stacks = False
        self.outputs = Nest()
        # Where among the states each of the outputs is.
        self.places: list[int] = []

    def __call__(self, carried: Tensors, now: Tensors) -> tuple[Tensors, Tensors]:
        states, previous = carried[: self._count], carried[self._count :]
        valid = now.pop() if self.is_masked else None
        given = (*tree.pack_sequence_as(self._states, states), *self._constants)
        output, following = self._function(tree.pack_sequence_as(self._inputs, now), given)
        outputs, following = self.outputs.flatten(output), _tensors(following)
        tree.pack_sequence_as(self._states, following)  # It refuses another number of states.
        if valid is not None:
            before = previous if self.repeats and previous else [False] * len(outputs)
            outputs = _where_valid(valid, outputs, before)
            following = _where_valid(valid, following, states)
            if context.trace and (terms := context.trace.terms):
                terms[:] = [
                    each._replace(value=_masked_loss(each.value, valid, now[0])) for each in terms
                ]
        if self.repeats or not self.stacks:
            held = {(each.node, each.index) for each in following}
            following += [each for each in outputs if (each.node, each.index) not in held]
            keys = [(each.node, each.index) for each in following]
            self.places = [keys.index((each.node, each.index)) for each in outputs]
        return following, [each.with_mask(None) for each in outputs if self.stacks]


def _masked_loss(loss: Tensor, valid: Tensor, x: Tensor) -> Tensor:
    return ops.where(ops.any(valid), _of_valid_rows(loss, valid, x.node.serial), 0.0)


@changed(follower=None)
def rnn(
    step_function: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: int | None = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> _Result:
    axis, sequences = 0 if time_major else 1, _tensors(inputs)
    steps = _Steps(step_function, inputs, initial_states, constants)
    steps.stacks = return_all_outputs
    count, batch = common_length(sequences, axis), ops.shape(sequences[0])[1 - axis]
    if mask is not None:
        valid = fitted(ops.cast(mask, "bool"), sequences[0])
        valid = ops.squeeze(valid, -1) if valid.shape[2:] == (1,) else valid
        sequences = [*(_without_padding(each, valid, axis) for each in sequences), valid]
        steps.is_masked, steps.repeats = True, not zero_output_for_mask

    def zeros_like(output: Tensor) -> Tensor:
        """Asking the output for its batch size would keep the rehearsed step in the graph."""
        lengths = [batch if output.shape[0] is None else output.shape[0], *ops.shape(output)[1:]]
        return ops.zeros(lengths, output.dtype)

    first = _tensors(initial_states)
    final, stacks = run(Loop(steps, count, sequences, axis, go_backwards, zeros_like), first)
    if return_all_outputs:
        key = (*[slice(None)] * axis, 0 if go_backwards else -1)
        last = [each[key] for each in stacks]
        stacks = [ops.flip(each, axis) if go_backwards else each for each in stacks]
    else:
        last = [final[place].with_mask(None) for place in steps.places]
        stacks = [ops.expand_dims(each, axis) for each in last]
    return (
        steps.outputs.pack(last),
        steps.outputs.pack(stacks),
        tree.pack_sequence_as(initial_states, final[: len(first)]),
    )
