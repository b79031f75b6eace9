"""Keras 2's names and arguments of layers."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import layers
from keras.src import tree
from keras.src.utils.tracking import TrackedList

from keras_recurd.src.patching import replaces
from recurd._tracer.context import outside_trace
from recurd._tracer.variable import write_variables
from recurd.errors import InvalidArgumentError, UnsupportedError

_ADD_WEIGHT_ORDER = (
    "name",
    "shape",
    "dtype",
    "initializer",
    "regularizer",
    "trainable",
    "constraint",
)

vars(layers).update(CuDNNLSTM=layers.LSTM, CuDNNGRU=layers.GRU, Recurrent=layers.RNN)


@replaces("__init__", keras.Layer)
def _init(original: Any, layer: Any, /, *args: Any, **options: Any) -> None:
    names = ("batch_input_shape", "input_shape", "input_dim", "batch_size", "weights")
    whole, shape, width, batch_size, weights = (options.pop(name, None) for name in names)
    original(layer, *args, **options)
    if shape is None and width is not None:
        shape = (width,)
    if whole is None and shape is not None:
        whole = (batch_size, *shape)
    elif whole is None and batch_size is not None:
        raise InvalidArgumentError(
            f"{layer.name} has `batch_size` without `input_shape`", "Give both, or neither."
        )
    if whole is not None:
        layer._batch_input_shape = tuple(whole)
    if weights is not None:
        vars(layer)["_first_weights"] = tuple(weights)


def _imply_shape(options: dict[str, Any], *shape: int | None) -> None:
    if any(shape) and options.get("input_shape") is None:
        options["input_shape"] = shape


@replaces("__init__", layers.RNN)
def _init_recurrent(original: Any, layer: Any, /, *args: Any, **options: Any) -> None:
    _imply_shape(options, options.pop("input_length", None), options.pop("input_dim", None))
    original(layer, *args, **options)


@replaces("__init__", layers.Embedding)
def _init_embedding(original: Any, layer: Any, /, *args: Any, **options: Any) -> None:
    _imply_shape(options, options.pop("input_length", None))
    original(layer, *args, **options)


@replaces("__init__", layers.Bidirectional)
def _init_bidirectional(
    original: Any, wrapper: Any, /, layer: Any, *args: Any, **options: Any
) -> None:
    original(wrapper, layer, *args, **options)
    if hasattr(layer, "_batch_input_shape"):
        vars(wrapper).setdefault("_batch_input_shape", layer._batch_input_shape)
    # Keras takes `weights` here, and never uses them.
    halves = (wrapper.forward_layer, wrapper.backward_layer)
    given = tuple(x for half in halves for x in vars(half).pop("initial_weights", ()))
    if weights := given or 2 * getattr(layer, "_first_weights", ()):
        vars(wrapper)["_first_weights"] = weights


@replaces("add", keras.Sequential)
def _add(original: Any, model: Any, layer: Any, *args: Any, **options: Any) -> None:
    if not model._layers and (shape := getattr(layer, "_batch_input_shape", None)):
        dtype = "string" if getattr(layer, "takes_text", False) else None
        original(model, layers.InputLayer(batch_shape=shape, dtype=dtype))
    original(model, layer, *args, **options)


@replaces("_post_build", keras.Layer)
def _set_first_weights(original: Any, layer: Any) -> None:
    original(layer)
    if (values := vars(layer).pop("_first_weights", None)) is None:
        return
    shapes, given = [each.shape for each in layer.weights], [np.shape(each) for each in values]
    if shapes != given:
        raise InvalidArgumentError(
            f"{layer.name} has weights of shapes {shapes}, but `weights` has {given}",
            "Give them in the order and shapes of get_weights().",
        )
    for weight, value in zip(layer.weights, values):
        if weight.storage is None:  # Keras defers those that are made while it finds a shape.
            weight._initializer = lambda *_, value=value, **__: value
        else:
            with outside_trace():
                write_variables([weight.storage], [value])


@replaces("add_weight", keras.Layer)
def _add_weight(original: Any, layer: Any, *args: Any, **options: Any) -> Any:
    if args and isinstance(args[0], str) and len(args) <= len(_ADD_WEIGHT_ORDER):
        return original(layer, **dict(zip(_ADD_WEIGHT_ORDER, args)), **options)
    return original(layer, *args, **options)


def _set_both_halves(layer: Any, states: Any = None) -> None:
    halves = (layer.forward_layer, layer.backward_layer)
    if states is None:
        layer.reset_state()
    else:
        joined = SimpleNamespace(name=layer.name, states=[each.states for each in halves])
        layers.RNN.reset_states(joined, states)


layers.Bidirectional.reset_states = _set_both_halves


@replaces("__setattr__", layers.RNN, layers.Bidirectional)
def _assign_states(original: Any, layer: Any, name: str, value: Any) -> None:
    """`layer.states = [h, c]` sets the values of the variables, which Keras would replace."""
    if name != "states":
        original(layer, name, value)
    elif any(isinstance(x, keras.Variable) for x in tree.flatten(getattr(layer, name, None))):
        layer.reset_states(value)
    elif all(each is None for each in tree.flatten(value)) or layer.stateful:
        original(layer, name, value)
    else:
        raise InvalidArgumentError(
            f"{layer.name} carries no state from batch to batch",
            "Make it stateful, or call it with initial_state=.",
        )


@tree.register_tree_node_class
class _States(TrackedList):
    """`layer.states[0] = h` does so too. What is computed from it is a plain list."""

    def __setitem__(self, place: Any, value: Any) -> None:
        layers.RNN.reset_states(SimpleNamespace(name=f"states[{place}]", states=self[place]), value)

    @classmethod
    def tree_unflatten(cls, _: Any, children: Any) -> list[Any]:
        return list(children)


@replaces("_create_state_variables", layers.RNN)
def _create_states(original: Any, layer: Any, batch_size: int) -> None:
    original(layer, batch_size)
    if isinstance(layer.states, list):
        vars(layer)["states"] = _States(layer.states)


@replaces(
    "get_initial_state",
    *(layers.GRUCell, layers.LSTMCell, layers.SimpleRNNCell, layers.StackedRNNCells),
)
def _initial_state(
    original: Any, cell: Any, batch_size: Any = None, *, inputs: Any = None, dtype: Any = None
) -> Any:
    """Every float is float32 here, whatever `dtype` asks for."""
    return original(cell, batch_size if inputs is None else keras.ops.shape(inputs)[0])


@replaces("_assert_input_compatibility", layers.RNN)
def _refuse_nested(original: Any, layer: Any, inputs: Any) -> None:
    if len(tree.flatten(inputs)) > 1 and type(layer).call.__module__.startswith("keras."):
        raise UnsupportedError(
            f"{layer.name} was given several inputs, which only Keras 2's recurrent layers took",
            "Concatenate the sequences, and give states as initial_state=.",
        )
    original(layer, inputs)
