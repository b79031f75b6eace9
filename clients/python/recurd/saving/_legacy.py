"""The older .h5 file: a group of weights for each of a model's layers, and JSON in attributes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

from recurd._serialization import Config
from recurd._tracer.variable import Variable
from recurd.errors import InvalidArgumentError
from recurd.layers import Layer
from recurd.models._model import Model
from recurd.saving._archive import KERAS_VERSION
from recurd.saving._hdf5 import Reader, Stored, Writer, join
from recurd.saving._old_configs import layer_name
from recurd.saving._old_weights import modernise
from recurd.saving._optimizer_state import state_of
from recurd.saving._training_config import to_training_config
from recurd.saving._transfer import Loading, values_of

_WEIGHTS = "model_weights"
_OPTIMIZER = "optimizer_weights"
_MODELS_OWN = "top_level_model_weights"


def _weights_of(layer: Layer) -> list[Variable]:
    return layer.trainable_weights + layer.non_trainable_weights


def write_model(writer: Writer, model: Model, entry: Config) -> None:
    _put_version(writer, "")
    # With no module beside it, a class is looked up by the name that it was registered under.
    structure = {key: each for key, each in entry.items() if key != "compile_config"}
    structure["class_name"] = structure.pop("registered_name") or structure["class_name"]
    del structure["module"]
    writer.put_attribute("", "model_config", json.dumps(structure))
    groups = _layer_groups(writer, _WEIGHTS, model)
    if entry.get("compile_config"):
        training = to_training_config(entry["compile_config"])
        writer.put_attribute("", "training_config", json.dumps(training))
        groups[_OPTIMIZER] = state_of(model.optimizer, model.trainable_weights)
    _put_groups(writer, groups)


def write_weights(writer: Writer, model: Model) -> None:
    _put_groups(writer, _layer_groups(writer, "", model))


def _put_version(writer: Writer, path: str) -> None:
    writer.put_attribute(path, "keras_version", KERAS_VERSION)
    writer.put_attribute(path, "backend", "tensorflow")


def _layer_groups(writer: Writer, root: str, model: Model) -> dict[str, list[Variable]]:
    names = _distinct([_MODELS_OWN, *(layer.name for layer in model.layers)])
    _put_version(writer, root)
    writer.put_names(root, "layer_names", names[1:])
    weights = [model._own_weights(), *map(_weights_of, model.layers)]
    return {join(root, name): each for name, each in zip(names, weights)}


def _put_groups(writer: Writer, groups: dict[str, list[Variable]]) -> None:
    variables: dict[str, Variable] = {}
    for group, members in groups.items():
        owners = (["model", *each.path.split("/")][-2] for each in members)
        names = _distinct([f"{owner}/{each.name}" for owner, each in zip(owners, members)])
        writer.put_names(group, "weight_names", names)
        variables |= {join(group, name): each for name, each in zip(names, members)}
    for path, value in zip(variables, values_of(list(variables.values()))):
        writer.put_array(path, value)


def _distinct(names: Sequence[str]) -> list[str]:
    uses: Counter[str] = Counter()
    found = []
    for name in names:
        found.append(f"{name}:{uses[name]}" if uses[name] else name)  # No name has a colon.
        uses[name] += 1
    return found


def weights_root(reader: Reader) -> str | None:
    """The group that lists the layers, or None if the file is of another format."""
    for root in ("", _WEIGHTS):
        lists = ("layer_names", "layer_names0")
        if reader.has(root) and any(reader.attribute(root, each) is not None for each in lists):
            reader.source.note_version(
                reader.attribute(root, "keras_version") or reader.attribute("", "keras_version")
            )
            return root
    return None


def configuration(reader: Reader, name: str) -> Config | None:
    text = reader.attribute("", name)
    return None if text is None else reader.source.json_object(text)


def optimizer_state(reader: Reader) -> list[Stored]:
    return _group(reader, _OPTIMIZER) if reader.has(_OPTIMIZER) else []


def read_weights(
    loading: Loading, reader: Reader, root: str, model: Model, by_name: bool = False
) -> None:
    names = reader.names(root, "layer_names")
    groups = {name: each for name in names if (each := _group(reader, join(root, name)))}
    layers = [layer for layer in model.layers if layer.weights]
    pairs = (_by_name if by_name else _by_position)(reader.source.name, layers, groups)
    for layer, stored in pairs:
        _add(loading, layer, _weights_of(layer), stored)
    own = _group(reader, join(root, _MODELS_OWN)) if reader.has(join(root, _MODELS_OWN)) else []
    if own or not by_name:
        _add(loading, model, model._own_weights(), own)


def _add(loading: Loading, layer: Layer, weights: list[Variable], stored: list[Stored]) -> None:
    if loading.counts_agree(layer.name, weights, stored):
        values = dict(zip(weights, stored))
        modernise(layer, values, loading.source)
        # For this format, Keras skips a weight that does not fit, and not its whole layer.
        for weight, each in values.items():
            loading.add(layer.name, {weight: each})


def _group(reader: Reader, path: str) -> list[Stored]:
    return [reader.array(join(path, name)) for name in reader.names(path, "weight_names")]


def _by_position(
    file_name: str, layers: list[Layer], groups: dict[str, list[Stored]]
) -> list[tuple[Layer, list[Stored]]]:
    if len(layers) != len(groups):
        raise InvalidArgumentError(
            f"{file_name} does not fit the model: it has weights for {len(groups)} layers "
            f"({', '.join(groups)}), and the model has {len(layers)} with weights "
            f"({', '.join(layer.name for layer in layers)})",
            "Build the model as it was saved, or give by_name=True to load_weights.",
        )
    return list(zip(layers, groups.values()))


def _by_name(
    file_name: str, layers: list[Layer], groups: dict[str, list[Stored]]
) -> list[tuple[Layer, list[Stored]]]:
    named = {layer_name(name): stored for name, stored in groups.items()}
    pairs = [(layer, named[layer.name]) for layer in layers if layer.name in named]
    if not pairs:
        raise InvalidArgumentError(
            f"No layer of the model is named in {file_name}, which has {', '.join(groups)}",
            "Name the layers so, or leave `by_name` out.",
        )
    return pairs
