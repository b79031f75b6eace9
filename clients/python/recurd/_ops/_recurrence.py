"""A recurrent layer as one of the daemon's operations. See docs/recurrent.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from recurd._ops._core import cast, copy
from recurd._tracer.tensor import Tensor, TensorSpec, apply_many

# The activations that those operations have built in: Keras's name, and the daemon's.
ACTIVATIONS = {"exponential": "exp"} | {
    name: name
    for name in (
        *("linear", "tanh", "sigmoid", "hard_sigmoid", "relu", "relu6", "leaky_relu", "elu"),
        *("selu", "gelu", "silu", "hard_silu", "mish", "softplus", "softsign"),
    )
}


def cell_activations(cell: Any) -> dict[str, Any]:
    names = ("activation", "recurrent_activation")
    return {name: getattr(cell, name) for name in names if hasattr(cell, name)}


def recur(
    operation: str,
    layer: Any,
    x: Tensor,
    states: Sequence[Tensor | None],
    mask: Tensor | None,
    *,
    activation_names: Mapping[Any, str],
    drawn: tuple[Tensor, int] | None,
    in_input_order: bool = False,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The last output, all the outputs, and the final states.

    `layer` and its cell have the attributes of Keras's. A state that is None is zeros. `drawn` is
    the step and seed for dropout, or None for no dropout. `in_input_order` turns the sequence of a
    layer that goes backwards round again.
    """
    cell = layer.cell
    attributes: dict[str, Any] = {
        name: activation_names[function] for name, function in cell_activations(cell).items()
    }
    if layer.go_backwards:
        attributes["direction"] = "backward_aligned" if in_input_order else "backward"
    if mask is not None and layer.zero_output_for_mask:
        attributes["zero_output_for_mask"] = 1
    if not getattr(cell, "reset_after", True):
        attributes["reset_after"] = 0
    step = None
    if drawn:
        step, seed = drawn
        attributes.update(dropout=cell.dropout, recurrent_dropout=cell.recurrent_dropout, seed=seed)
    operands = [x, cell.kernel, cell.recurrent_kernel, cell.bias, *states, mask]
    inputs = [None if each is None else cast(each, "float32") for each in operands]
    row = TensorSpec((x.shape[0], cell.units))
    specs = [TensorSpec((*x.shape[:2], cell.units)), *[row] * (len(states) + 1)]
    sequence, *final, last = apply_many(
        operation, [*inputs, step], specs, _units=cell.units, **attributes
    )
    return copy(final[0]) if mask is None else last, sequence, final
