"""A recurrent layer with a built-in cell is one operation, and TimeDistributed is one call."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from keras.src import activations, layers, models, ops, tree

from keras_recurd.src.ops.looping import run
from keras_recurd.src.patching import overrides, replaces
from keras_recurd.src.random import draw
from recurd._ops._core import copy, may_equal
from recurd._ops._loops import Loop, Tensors
from recurd._ops._recurrence import ACTIVATIONS, cell_activations, recur
from recurd._tracer.context import changed
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError

_OPERATIONS = {layers.LSTMCell: "lstm", layers.GRUCell: "gru", layers.SimpleRNNCell: "simple_rnn"}
_RECURRENCES = ("scan", *_OPERATIONS.values())
_ACTIVATIONS = {getattr(activations, name): each for name, each in ACTIVATIONS.items()}
# What the fused operation would skip.
_CELL_METHODS = (
    *("__call__", "call", "_compute_carry_and_output", "_compute_carry_and_output_fused"),
    *("get_dropout_mask", "get_recurrent_dropout_mask", "_create_dropout_mask"),
)
# These take a mask of what is inside a sample, and would misread one of whole samples.
_MASKED_WITHIN = (
    *(layers.RNN, layers.Bidirectional, layers.TimeDistributed, layers.GlobalAveragePooling1D),
    *(layers.Softmax, models.Functional, models.Sequential),
)


def _kind(cell: Any) -> Any:
    return next((each for each in _OPERATIONS if isinstance(cell, each)), None)


def _cells(layer: Any) -> list[Any]:
    """Stacked cells give what they would as layers, one after another."""
    cell = layer.cell
    is_stack = isinstance(cell, layers.StackedRNNCells) and cell.activity_regularizer is None
    is_plain = is_stack and not overrides(cell, layers.StackedRNNCells, ["__call__", "call"])
    return list(cell.cells) if is_plain else [cell]


def _is_built_in(cell: Any) -> bool:
    kind = _kind(cell)
    return bool(kind) and not overrides(cell, kind, _CELL_METHODS)


def _is_fused(layer: Any) -> bool:
    return all(_is_built_in(each) and not _why_not_fused(each) for each in _cells(layer))


def _why_looped(layer: Any) -> str:
    """What keeps built-in cells from being fused, with the remedy. Other cells need no reason."""
    cells = _cells(layer)
    reasons = map(_why_not_fused, cells) if all(map(_is_built_in, cells)) else ()
    return next(filter(None, reasons), "")


def _why_not_fused(cell: Any) -> str:
    if cell.activity_regularizer is not None:
        return "its cell has an activity_regularizer. Give that to the layer instead."
    if not all(each in _ACTIVATIONS for each in cell_activations(cell).values()):
        return 'its activation is not built in. Name one that is, such as "tanh" or "relu".'
    if max(cell.dropout, cell.recurrent_dropout) >= 1:
        return "its dropout is 1. Give a rate below that."
    return ""


def _unless_zeros(state: Tensor) -> Tensor | None:
    """The daemon skips the first step's product with a state that is left out."""
    is_zero = state.node.operation == "fill" and not state.node.attributes["value"]
    return None if is_zero else state


def _check(layer: Any, x: Tensor, states: list[Tensor], mask: Tensor | None) -> None:
    cells = _cells(layer)
    wanted: list[Any] = [(None, None, cells[0].kernel.shape[0])]
    wanted += [(x.shape[0], cell.units) for cell in cells for _ in tree.flatten(cell.state_size)]
    given = [each.shape for each in (x, *states)]
    if len(given) != len(wanted) or not all(map(may_equal, given, wanted)):
        raise InvalidArgumentError(
            f"{layer.name} needs an input and states of shapes {wanted}, but was given {given}",
            "An LSTM's state is [h, c], and that of a GRU or SimpleRNN is [h].",
        )
    if mask is not None and not may_equal(mask.shape, x.shape[:2]):
        raise InvalidArgumentError(
            f"{layer.name} was given a mask of shape {mask.shape} for an input of shape {x.shape}",
            "Give a mask of shape (batch, time).",
        )


# Theirs try a narrower hook of Keras's first, and then fall back on the one below.
del layers.LSTM.inner_loop, layers.GRU.inner_loop


@replaces("inner_loop", layers.RNN)
def _inner_loop(
    original: Any, layer: Any, sequences: Any, initial_state: Any, mask: Any, training: Any = False
) -> Any:
    mask = tree.flatten(mask)[0]
    if not _is_fused(layer):
        return original(layer, sequences, initial_state, mask, training)
    x = ops.convert_to_tensor(sequences)
    states = [ops.convert_to_tensor(each) for each in tree.flatten(initial_state)]
    if mask is not None:
        mask = ops.cast(mask, "bool")
        mask = ops.squeeze(mask, -1) if mask.shape[2:] == (1,) else mask
    _check(layer, x, states, mask)
    unused, final = map(_unless_zeros, states), []
    for cell in _cells(layer):
        drops = training and (cell.dropout or cell.recurrent_dropout)
        settings = {name: getattr(layer, name) for name in ("go_backwards", "zero_output_for_mask")}
        last, x, ends = recur(
            _OPERATIONS[_kind(cell)],
            SimpleNamespace(cell=cell, **settings),
            x,
            [next(unused) for _ in tree.flatten(cell.state_size)],
            mask,
            activation_names=_ACTIVATIONS,
            drawn=draw(cell.seed_generator) if drops else None,
            in_input_order=True,
        )
        final += ends
    if isinstance(layer.cell, layers.StackedRNNCells):
        final = tree.pack_sequence_as(initial_state, final)
    return last, ops.flip(x, 1) if layer.go_backwards else x, final


@replaces("flip", ops)
def _flip(original: Any, x: Any, axis: Any = None) -> Any:
    """Bidirectional turns its backward half's outputs round again, so neither turn is needed."""
    if isinstance(x, Tensor) and x.node.operation == "slice" and axis == 1:
        source, *bounds = x.node.inputs
        is_whole = all(each is None for each in bounds)
        is_turn = is_whole and x.node.attributes == {"axis": 1, "step": -1}
        if is_turn and source is not None and source.node.operation in _RECURRENCES:
            return copy(source)
    return original(x, axis)


@replaces("_maybe_config_dropout_masks", layers.RNN)
def _draw_masks(original: Any, layer: Any, *args: Any) -> None:
    """The fused operation draws its own."""
    if not _is_fused(layer) or overrides(layer, layers.RNN, ["inner_loop"]):
        original(layer, *args)


@replaces("call", layers.GRUCell)
def _gru_step(original: Any, cell: Any, inputs: Any, states: Any, training: Any = False) -> Any:
    """Without `reset_after`, Keras's usual form makes an empty tensor. Its other form does not."""
    if cell.reset_after or cell.implementation == 1:
        return original(cell, inputs, states, training)
    if training and 0 < cell.dropout < 1:
        inputs = inputs * cell.get_dropout_mask(inputs)
    usual, vars(cell)["implementation"] = cell.implementation, 1
    try:
        return original(cell, inputs, states, False)
    finally:
        vars(cell)["implementation"] = usual


@replaces("_call_fused_lstm", layers.Bidirectional)
@replaces("_call_fused_gru", layers.Bidirectional)
def _fuse_both_halves(*_: Any) -> None:
    """Each half is fused by itself. Keras's way would skip whatever a subclass overrides."""
    raise NotImplementedError  # Keras then calls the halves.


def _mixes_samples(layer: Any) -> bool:
    return any(
        isinstance(each, layers.BatchNormalization)
        or getattr(each, "stateful", False)
        or getattr(each, "noise_shape", None) is not None
        for each in layer._flatten_layers()
    )


def _merge_time(x: Tensor) -> Any:
    return ops.reshape(x, (-1, *ops.shape(x)[2:]))


@changed(follower=None)
def _call_at_each_step(layer: Any, inputs: Tensor, training: Any, mask: Any) -> Tensor:
    options = {"training": training} if layer._call_has_training_arg else {}
    masks = [ops.convert_to_tensor(mask)] if layer._call_has_mask_arg and mask is not None else []

    def step(_: Tensors, now: Tensors) -> tuple[Tensors, Tensors]:
        output = layer.call(now[0], **options, **({"mask": now[1]} if masks else {}))
        return [], [output.with_mask(None)]

    return run(Loop(step, ops.shape(inputs)[1], [inputs, *masks], axis=1), [])[1][0]


@replaces("call", layers.TimeDistributed)
def _distribute(
    original: Any, wrapper: Any, inputs: Any, training: Any = None, mask: Any = None
) -> Any:
    """The steps become samples, so the graph does not grow with their number."""
    layer = wrapper.layer
    is_wrong = mask is not None and not may_equal(mask.shape[:2], inputs.shape[:2])
    if is_wrong or not isinstance(inputs, Tensor):
        return original(wrapper, inputs, training, mask)
    if _mixes_samples(layer):
        return _call_at_each_step(layer, inputs, training, mask)
    if type(layer) is layers.Dense:
        # Keras loses a softmax's logits here, and so clips the probabilities in a loss.
        return layer.call(inputs).relabelled("float32")
    mask = None if mask is None else _merge_time(mask)
    samples = _merge_time(inputs).with_mask(mask if mask is not None and mask.ndim > 1 else None)
    given = samples.mask if isinstance(layer, _MASKED_WITHIN) else mask
    options = {"mask": given} if layer._call_has_mask_arg and given is not None else {}
    if layer._call_has_training_arg:
        options["training"] = training
    outputs = layer.call(samples, **options)
    inner = outputs.mask
    if inner is None and layer.supports_masking:
        inner = layer.compute_mask(samples, samples.mask)

    def part_time(x: Tensor) -> Any:
        return ops.reshape(x, (*ops.shape(inputs)[:2], *ops.shape(x)[1:]))

    return part_time(outputs).with_mask(None if inner is None else part_time(inner))


# For the trainer, which Keras imports before its layers.
layers.RNN._why_looped = _why_looped
