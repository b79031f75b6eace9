"""Rewrites the wiring of a Keras 2 functional model as Keras 3 would have written it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from recurd._files.configs import Config
from recurd.errors import UnsupportedError

_RECURRENT = ("LSTM", "GRU", "SimpleRNN", "RNN", "Bidirectional")
_OPERATION_LAYERS = ("TFOpLambda", "SlicingOpLambda")

# TensorFlow's functions, by the last part of their names, that have a like operation in Keras 3.
_SAME_NAME = (
    "add subtract multiply maximum minimum negative square sqrt exp log tanh sigmoid relu softmax "
    "matmul expand_dims squeeze stack"
)
_OPERATIONS = {name: name.title().replace("_", "") for name in _SAME_NAME.split()} | {
    "truediv": "Divide",
    "divide": "Divide",
    "pow": "Power",
    "abs": "Absolute",
    "concat": "Concatenate",
    "getitem": "GetItem",
    "reduce_mean": "Mean",
    "reduce_sum": "Sum",
    "reduce_max": "Max",
    "reduce_min": "Min",
}
_SECOND_OPERANDS = ("y", "b", "slice_spec")
# What Keras 2 wrote for a first operand that is not a tensor, in place of a layer's name.
_CONSTANT = "_CONSTANT_VALUE"


def upgraded_wiring(
    config: Config, upgrade_layer: Callable[[Config], Config], rename: Callable[[str], str]
) -> Config:
    # A nested model may count its own wiring as its first call. Each call that is listed leads to
    # an output, so the lowest number in use is that of the first one listed.
    first_call: dict[str, int] = {}
    everything = [config["output_layers"], *(each["inbound_nodes"] for each in config["layers"])]
    for name, index, *_ in references(everything):
        first_call[name] = min(index, first_call.get(name, index))
    nested = {each["name"] for each in config["layers"] if "input_layers" in each["config"]}

    def history(reference: list[Any]) -> list[Any]:
        name, index, position = reference[:3]
        return [rename(name), index - first_call.get(name, 0), position]

    def tensor(reference: list[Any]) -> Any:
        if reference[0] == _CONSTANT:
            return reference[2]
        return {"class_name": "__keras_tensor__", "config": {"keras_history": history(reference)}}

    def end(reference: list[Any]) -> list[Any]:
        name, index, position = history(reference)
        return [name, index + (reference[0] in nested), position]

    def layer(old: Config) -> Config:
        calls = [_call(node, tensor) for node in old["inbound_nodes"]]
        if old["class_name"] in _OPERATION_LAYERS:
            entry = _operation(old, calls)
        else:
            entry = upgrade_layer(old)
            nodes = [_layer_node(entry["class_name"], *call) for call in calls]
            entry["inbound_nodes"] = nodes
        return entry | {"name": rename(old["name"])}

    ends = {key: _single(_replaced(end, config[key])) for key in ("input_layers", "output_layers")}
    return config | ends | {"layers": [layer(each) for each in config["layers"]]}


def _is_reference(value: Any) -> bool:
    """[layer, call, output], and perhaps the keyword arguments of the call that reads it."""
    is_list = isinstance(value, list) and len(value) in (3, 4)
    return is_list and isinstance(value[0], str) and isinstance(value[1], int)


def references(nest: Any) -> Iterator[list[Any]]:
    if _is_reference(nest):
        yield nest
        yield from references(nest[3:])
    elif isinstance(nest, (list, dict)):
        for each in nest.values() if isinstance(nest, dict) else nest:
            yield from references(each)


def _replaced(function: Callable[[list[Any]], Any], nest: Any) -> Any:
    if _is_reference(nest):
        return function(nest)
    if isinstance(nest, dict):
        return {key: _replaced(function, each) for key, each in nest.items()}
    return [_replaced(function, each) for each in nest] if isinstance(nest, list) else nest


def _single(nest: Any) -> Any:
    return nest[0] if isinstance(nest, list) and len(nest) == 1 else nest


def _call(node: Any, tensor: Callable[[list[Any]], Any]) -> tuple[Any, Config]:
    """The first argument and the keyword arguments."""
    first = next(references(node))
    return _single(_replaced(tensor, node)), _replaced(tensor, first[3] if first[3:] else {})


def _layer_node(kind: str, inputs: Any, kwargs: Config) -> Config:
    if kind in _RECURRENT and isinstance(inputs, list):
        inputs, kwargs = inputs[0], kwargs | {"initial_state": inputs[1:]}
    return {"args": [inputs], "kwargs": kwargs}


def _operation(old: Config, calls: list[tuple[Any, Config]]) -> Config:
    function = old["config"]["function"]
    title = _OPERATIONS.get(function.rpartition(".")[2])
    if not title or len(calls) != 1:
        raise UnsupportedError(
            f"The model calls tf.{function} in {old['name']}, which is not supported in a file",
            "Build the model with recurd.ops, and use load_weights.",
        )
    [(first, kwargs)] = calls
    settings = {key: each for key, each in kwargs.items() if key != "name" and each is not None}
    operands = [first, *(settings.pop(key) for key in _SECOND_OPERANDS if key in settings)]
    if title == "GetItem":
        operands[1] = _subscript(operands[1])
    return {
        "module": "keras.src.ops.numpy",
        "class_name": title,
        "config": settings,
        "inbound_nodes": [{"args": operands, "kwargs": {}}],
    }


def _subscript(old: Any) -> Any:
    if isinstance(old, list):
        return tuple(map(_subscript, old))
    is_slice = isinstance(old, dict) and "class_name" not in old
    return {"class_name": "__slice__", "config": old} if is_slice else old
