"""The older .h5 file: a group of weights for each of a model's layers, and JSON in attributes."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from recurd import activations
from recurd._files import legacy
from recurd._files.archive import KERAS_VERSION
from recurd._files.hdf5 import Reader, Writer, join
from recurd._files.legacy import MODELS_OWN, OPTIMIZER, WEIGHTS
from recurd._files.old_weights import Cell, Owner
from recurd._files.transfer import Loading, values_of
from recurd._serialization import Config
from recurd._tracer.variable import Variable
from recurd.layers import GRUCell, Layer, LSTMCell
from recurd.models._model import Model
from recurd.saving._optimizer_state import state_of
from recurd.saving._training_config import to_training_config


def _weights_of(layer: Layer) -> list[Variable]:
    return layer.trainable_weights + layer.non_trainable_weights


def write_model(writer: Writer, model: Model, entry: Config) -> None:
    _put_version(writer, "")
    # With no module beside it, a class is looked up by the name that it was registered under.
    structure = {key: each for key, each in entry.items() if key != "compile_config"}
    structure["class_name"] = structure.pop("registered_name") or structure["class_name"]
    del structure["module"]
    writer.put_attribute("", "model_config", json.dumps(structure))
    groups = _layer_groups(writer, WEIGHTS, model)
    if entry.get("compile_config"):
        training = to_training_config(entry["compile_config"])
        writer.put_attribute("", "training_config", json.dumps(training))
        groups[OPTIMIZER] = state_of(model.optimizer, model.trainable_weights)
    _put_groups(writer, groups)


def write_weights(writer: Writer, model: Model) -> None:
    _put_groups(writer, _layer_groups(writer, "", model))


def _put_version(writer: Writer, path: str) -> None:
    writer.put_attribute(path, "keras_version", KERAS_VERSION)
    writer.put_attribute(path, "backend", "tensorflow")


def _layer_groups(writer: Writer, root: str, model: Model) -> dict[str, list[Variable]]:
    names = _distinct([MODELS_OWN, *(layer.name for layer in model.layers)])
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


def owner_of(layer: Layer, weights: list[Variable]) -> Owner:
    cells: list[Any] = [x for x in layer._flatten_layers() if isinstance(x, (LSTMCell, GRUCell))]
    hard = activations.get("hard_sigmoid")
    return Owner(
        layer.name,
        weights,
        [
            Cell(x.weights, getattr(x, "reset_after", True), x.recurrent_activation is hard)
            for x in cells
        ],
    )


def read_weights(
    loading: Loading, reader: Reader, root: str, model: Model, by_name: bool = False
) -> None:
    layers = [owner_of(each, _weights_of(each)) for each in model.layers]
    legacy.read_weights(
        loading, reader, root, owner_of(model, model._own_weights()), layers, by_name
    )
