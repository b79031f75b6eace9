"""A functional model's wiring, as Keras 3 writes it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from recurd import _tree, layers
from recurd._arguments import refuse_unsupported
from recurd._serialization import Config, CustomObjects, deserialize_values, serialize
from recurd._tracer.symbolic import OPERATIONS, Call, KerasTensor, Operation
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.layers import InputLayer
from recurd.models._wiring import Wiring

# Where under keras.src Keras keeps the classes of its operations, if not in ops.numpy.
_MODULES = {
    "activations.activations": "Mish",
    "ops.core": "Cast StopGradient Slice Unstack",
    "ops.linalg": "Norm",
    "ops.math": "Erf Logsumexp Rsqrt TopK",
    "ops.nn": "AveragePool Conv Elu Gelu HardSigmoid HardSilu LeakyRelu LogSigmoid LogSoftmax "
    "MaxPool Moments Normalize OneHot Relu Relu6 Selu Sigmoid Silu Softmax Softplus Softsign",
}
# Keras writes `training=False` for many calls that were given no such thing. This marks the others.
_FIXED = "training_is_fixed"


def describe(wiring: Wiring) -> Config:
    calls: dict[Any, list[Call]] = {source: [] for source in wiring.sources}
    for call in sorted(wiring.calls, key=lambda each: each.serial):
        calls[wiring.calls[call]].append(call)
    names = _unique_names(wiring.sources)

    def history(tensor: KerasTensor) -> list[Any]:
        tensor = wiring.resolved(tensor)
        return [names[tensor.source], calls[tensor.source].index(tensor.call), tensor.position]

    def argument(leaf: Any) -> Any:
        if not isinstance(leaf, KerasTensor):
            return serialize(np.asarray(leaf) if isinstance(leaf, Tensor) else leaf)
        config = {"shape": leaf.shape, "dtype": leaf.dtype, "keras_history": history(leaf)}
        return {"class_name": "__keras_tensor__", "config": config}

    def node(call: Call) -> Config:
        args, kwargs = _tree.map_leaves(argument, (call.args, call.kwargs))
        return {"args": args, "kwargs": kwargs} | ({_FIXED: True} if "training" in kwargs else {})

    def end(tensor: KerasTensor) -> list[Any]:
        name, index, position = history(tensor)
        return [name, index + _is_functional(wiring.resolved(tensor).source), position]

    entries = [
        _entry(source, names[source])
        | {"inbound_nodes": [node(call) for call in calls[source] if call.inputs]}
        for source in wiring.sources
    ]
    ends = (_tree.map_leaves(end, each) for each in (wiring.inputs, wiring.outputs))
    return {"layers": entries, **dict(zip(("input_layers", "output_layers"), ends))}


def _unique_names(sources: list[Any]) -> dict[Any, str]:
    """An operation's automatic name may be one that a user gave to a layer."""
    names = {each: each.name for each in sources if not isinstance(each, Operation)}
    for source in sources:
        name = source.name
        while source not in names and name in names.values():
            name += "_op"
        names[source] = name
    return names


def _is_functional(source: Any) -> bool:
    """Keras counts such a model's own wiring as its first call, in `output_layers` only."""
    return bool(getattr(source, "_is_functional", False))


def _entry(source: Any, name: str) -> Config:
    if not isinstance(source, Operation):
        entry: Config = serialize(source)
        return entry | {"name": name}
    module = next((key for key, titles in _MODULES.items() if source.title in titles.split()), None)
    return {
        "module": f"keras.src.{module or 'ops.numpy'}",
        "class_name": source.title,
        "config": serialize(source.get_config() | {"name": name}),
        "registered_name": source.title,
        "name": name,
    }


class _NotYetMade(Exception):
    """A call needs the result of one that comes later in the configuration."""


def restore(config: Config, custom_objects: CustomObjects | None) -> tuple[Any, Any]:
    """The inputs and outputs of new layers, wired as `config` says."""
    sources = {each["name"]: _source(each, custom_objects) for each in config["layers"]}
    nodes = {each["name"]: list(each["inbound_nodes"]) for each in config["layers"]}
    results: dict[str, list[list[Any]]] = {
        name: [[source.output]] if isinstance(source, InputLayer) else []
        for name, source in sources.items()
    }

    def tensor(name: str, index: int, position: int) -> Any:
        if not 0 <= index < len(results.get(name, ())) or position >= len(results[name][index]):
            raise _NotYetMade
        return results[name][index][position]

    def argument(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(argument, value))
        if not isinstance(value, Mapping):
            return value
        if value.get("class_name") == "__keras_tensor__":
            return tensor(*value["config"]["keras_history"])
        return value if "class_name" in value else {k: argument(v) for k, v in value.items()}

    def end(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: end(each) for key, each in value.items()}
        if not isinstance(value[0], str):
            return type(value)(map(end, value))
        name, index, position = value
        return tensor(name, index - _is_functional(sources.get(name)), position)

    try:
        while any(nodes.values()):
            made = [_make_calls(sources[n], nodes[n], results[n], argument) for n in sources]
            if not any(made):
                raise _NotYetMade
        return end(config["input_layers"]), end(config["output_layers"])
    except _NotYetMade:
        raise InvalidArgumentError(
            "The model's configuration refers to a tensor that none of its layers makes",
            "It is damaged: save the model again.",
        ) from None


def _make_calls(source: Any, nodes: list[Any], results: list[list[Any]], argument: Any) -> bool:
    """Takes from `nodes` the calls that can be made now, and says whether there were any."""
    before = len(results)
    while nodes:
        try:
            args, kwargs = argument(deserialize_values([nodes[0]["args"], nodes[0]["kwargs"]]))
        except _NotYetMade:
            break
        if not nodes.pop(0).get(_FIXED) and not kwargs.get("training"):
            kwargs.pop("training", None)
        given = {name: value for name, value in kwargs.items() if value is not None}
        results.append(_tree.flatten(source(*args, **given)))
    return len(results) > before


def _source(entry: Config, custom_objects: CustomObjects | None) -> Any:
    title = entry["class_name"]
    if not (entry.get("module") or "").startswith(("keras.src.ops", "keras.src.activations")):
        return layers.deserialize(entry, custom_objects)
    title = {"Abs": "Absolute", "Amax": "Max", "Amin": "Min", "TrueDivide": "Divide"}.get(
        title, title
    )
    if title not in OPERATIONS:
        raise UnsupportedError(
            f"The model uses the operation {title}, which recurd.ops does not have",
            "docs/custom.md lists those that it has.",
        )
    settings = deserialize_values(entry["config"])
    known = {"name", *inspect.signature(OPERATIONS[title]).parameters}
    # Keras also writes the arguments that only it has. All of them are off by default.
    refuse_unsupported(
        title, {key: each for key, each in settings.items() if each and key not in known}
    )
    return Operation(title, **{key: each for key, each in settings.items() if key in known})
