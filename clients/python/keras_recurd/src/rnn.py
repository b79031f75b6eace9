"""Recurrence: the daemon's fused operations, and a loop unrolled for any other cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

from keras.src import tree

from recurd import ops
from recurd._tracer.tensor import Tensor, TensorSpec, apply_many
from recurd.ops._core import as_float, fixed_length

# The last output, all outputs, and the final states.
_Result = tuple[Any, Any, Any]

# Keras's functions that the daemon has built in, and its names for them.
_ACTIVATIONS = {"exponential": "exp"} | {
    name: name
    for name in (
        *("linear", "tanh", "sigmoid", "hard_sigmoid", "relu", "relu6", "leaky_relu", "elu"),
        *("selu", "gelu", "silu", "hard_silu", "mish", "softplus", "softsign"),
    )
}


def activation_name(function: Any) -> str:
    """The daemon's name for it. NotImplementedError makes Keras step the cell instead."""
    from keras.src.activations import activations  # It imports this module.

    for name, fused in _ACTIVATIONS.items():
        if function is getattr(activations, name):
            return fused
    raise NotImplementedError(f"The fused recurrent operations lack the activation {function!r}.")


def _first_state(state: Any) -> Tensor | None:
    """None for zeros, which the daemon leaves out of its products."""
    tensor = None if state is None else as_float(state)
    is_zero = tensor is not None and tensor.node.operation == "fill"
    return None if is_zero and tensor.node.attributes["value"] == 0 else tensor  # type: ignore[union-attr]


def fused(
    operation: str,
    inputs: Any,
    weights: Sequence[Any],
    states: Sequence[Any],
    mask: Any,
    return_sequences: bool,
    step: Tensor | None = None,
    **attributes: Any,
) -> _Result:
    """One of docs/recurrent.md. `weights` are the kernel, the recurrent kernel and the bias."""
    x, valid = as_float(inputs), None if mask is None else as_float(ops.cast(mask, "bool"))
    if valid is not None and valid.ndim == 3:
        valid = ops.squeeze(valid, -1)
    given = [None if each is None else as_float(each) for each in weights]
    units = weights[1].shape[0]
    specs = [
        TensorSpec((*x.shape[:2], units)),
        *[TensorSpec((x.shape[0], units))] * (len(states) + 1),
    ]
    operands = [x, *given, *map(_first_state, states), valid, step]
    sequence, *final, last = apply_many(operation, operands, specs, **attributes)
    last = ops.copy(final[0]) if valid is None else last
    return last, sequence if return_sequences else ops.expand_dims(last, 1), final


def _gated(
    operation: str,
    inputs: Any,
    weights: Sequence[Any],
    states: Sequence[Any],
    mask: Any,
    *,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
    zero_output_for_mask: bool | None = None,
    direction: str | None = None,
) -> _Result:
    if mask is not None and return_sequences and zero_output_for_mask is None:
        # Keras does not say what a masked step is to give, and its own loop knows.
        raise NotImplementedError("A masked sequence needs `zero_output_for_mask`.")
    return fused(
        operation,
        inputs,
        weights,
        states,
        mask,
        return_sequences,
        activation=activation_name(activation),
        recurrent_activation=activation_name(recurrent_activation),
        direction=direction or ("backward" if go_backwards else None),
        reset_after=None if reset_after else 0,
        zero_output_for_mask=1 if zero_output_for_mask else None,
    )


def lstm(
    inputs: Any,
    initial_state_h: Any,
    initial_state_c: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    **options: Any,
) -> _Result:
    states = [initial_state_h, initial_state_c]
    return _gated("lstm", inputs, [kernel, recurrent_kernel, bias], states, mask, **options)


def gru(
    inputs: Any,
    initial_state: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    **options: Any,
) -> _Result:
    return _gated("gru", inputs, [kernel, recurrent_kernel, bias], [initial_state], mask, **options)


def _both_ways(
    operation: str, inputs: Any, states: Sequence[Any], mask: Any, options: dict[str, Any]
) -> tuple[_Result, _Result]:
    names, half = ("kernel", "recurrent_kernel", "bias"), len(states) // 2
    forward, backward = ([options.pop(f"{way}_{name}") for name in names] for way in ("fwd", "bwd"))
    # As `Bidirectional` sets it on its layers.
    options["zero_output_for_mask"] = options.get("return_sequences", False)
    aligned = options | {"direction": "backward_aligned"}
    return (
        _gated(operation, inputs, forward, states[:half], mask, **options),
        _gated(operation, inputs, backward, states[half:], mask, **aligned),
    )


def bidirectional_lstm(inputs: Any, *states: Any, mask: Any, **options: Any) -> Any:
    return _both_ways("lstm", inputs, states, mask, options)


def bidirectional_gru(inputs: Any, *states: Any, mask: Any, **options: Any) -> Any:
    return _both_ways("gru", inputs, states, mask, options)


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
    states, outputs = initial_states, []  # type: Any, list[Any]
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
