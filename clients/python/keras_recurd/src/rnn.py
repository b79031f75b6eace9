"""Recurrence for any cell, unrolled. A layer with a built-in cell is fused by `fusing`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from keras.src import tree

from recurd import _ops as ops
from recurd._ops._core import fixed_length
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


def _where_valid(valid: Tensor, new: Any, old: Any) -> Any:
    def choose(chosen: Any, other: Any) -> Tensor:
        added = range(valid.ndim, ops.ndim(chosen))
        return ops.where(ops.expand_dims(valid, added), chosen, other)

    return tree.pack_sequence_as(new, list(map(choose, tree.flatten(new), tree.flatten(old))))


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
    axis = 0 if time_major else 1
    sequences = tree.map_structure(ops.convert_to_tensor, inputs)
    valid = None if mask is None else ops.cast(mask, "bool")
    states = initial_states
    outputs: list[Any] = []
    for time in range(fixed_length(tree.flatten(sequences)[0], axis))[:: -1 if go_backwards else 1]:
        key = time if time_major else (slice(None), time)
        now = tree.map_structure(lambda x, key=key: x[key], sequences)
        output, new_states = step_function(now, (*states, *(constants or ())))
        new_states = tree.pack_sequence_as(initial_states, tree.flatten(new_states))
        if valid is not None:
            repeats = outputs and not zero_output_for_mask
            before = outputs[-1] if repeats else [0] * len(tree.flatten(output))
            output = _where_valid(valid[key], output, before)
            new_states = _where_valid(valid[key], new_states, states)
        outputs.append(output)
        states = new_states
    kept = outputs if return_all_outputs else outputs[-1:]
    return outputs[-1], tree.map_structure(lambda *steps: ops.stack(steps, axis), *kept), states
