"""A stateful layer's state can be set, and after a reset it takes batches of another size."""

from __future__ import annotations

from typing import Any

from keras.src import layers, tree

from keras_recurd.src.patching import replaces
from recurd._tracer.context import context, invalidate_graphs, outside_trace
from recurd._tracer.variable import reset_variables, write_variables
from recurd.errors import InvalidArgumentError


def _variables(layer: Any) -> list[Any]:
    return [each.storage for each in tree.flatten(layer.states) if each is not None]


@replaces("reset_state", layers.RNN)
def _reset(original: Any, layer: Any) -> None:
    """Keras would fetch each state to learn its shape."""
    if context.trace and not context.trace.eager:
        original(layer)
    else:
        reset_variables(_variables(layer))


def _set(layer: Any, states: Any = None) -> None:
    """Zeroes the state that a stateful layer carries from batch to batch, or sets it."""
    variables, given = _variables(layer), tree.flatten(states)
    if all(each is None for each in given):
        layer.reset_state()
    elif len(variables) == len(given):
        write_variables(variables, given)
    else:
        raise InvalidArgumentError(
            f"{layer.name} carries {len(variables)} states, but was given {len(given)}",
            "Give an array for each. Only a stateful layer that is built carries any.",
        )


def _resize(layer: Any, rows: int) -> None:
    held = layer._expected_batch_size
    if not layer.stateful or held in (None, rows):
        return
    if not all(each.is_zero for each in _variables(layer)):
        raise InvalidArgumentError(
            f"{layer.name} is stateful, and holds the state of batches of {held}, "
            f"but this batch has {rows}",
            f"Use batch_size={held}, or call reset_states() first.",
        )
    with outside_trace():
        # Without the old ones, so that this makes variables and does not assign to them.
        vars(layer)["states"] = None
        layer._create_state_variables(rows)
        reset_variables(_variables(layer))
    layer._expected_batch_size = rows
    invalidate_graphs()


layers.RNN.reset_states, layers.RNN._resize_states = _set, _resize


@replaces("call", layers.RNN)
def _call(original: Any, layer: Any, sequences: Any, *args: Any, **kwargs: Any) -> Any:
    # The trainer resizes before it looks for a step's graph.
    if layer.stateful and (not context.trace or context.trace.eager):
        _resize(layer, sequences.shape[0])
    return original(layer, sequences, *args, **kwargs)
