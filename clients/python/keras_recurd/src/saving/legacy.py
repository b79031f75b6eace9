"""The older .h5 file: a group of weights for each layer, and JSON in attributes."""

from __future__ import annotations

import json
from typing import Any

from keras.src import losses, metrics, models
from keras.src.legacy.saving.legacy_h5_format import save_attributes_to_hdf5_group
from keras.src.saving import serialization_lib
from keras.src.version import __version__ as keras_version

from keras_recurd.src.saving.old_weights import modernise
from keras_recurd.src.trainer.job_models import state_of
from recurd._files.configs import Config
from recurd._files.hdf5 import Reader, Stored, join, write_array
from recurd._files.old_configs import layer_name
from recurd._files.old_training import map_objects
from recurd._files.opening import LEGACY_WEIGHTS
from recurd._files.transfer import Loading
from recurd.errors import InvalidArgumentError

_OPTIMIZER = "optimizer_weights"
_MODELS_OWN = "top_level_model_weights"
# Their meaning depends on the targets, so they stay names.
_VAGUE_NAMES = ("accuracy", "acc", "crossentropy", "ce")


def optimizer_state(reader: Reader) -> list[Stored]:
    return _group(reader, _OPTIMIZER) if reader.has(_OPTIMIZER) else []


def read_weights(loading: Loading, reader: Reader, root: str, model: Any, by_name: bool) -> None:
    names, path = reader.names(root, "layer_names"), join(root, _MODELS_OWN)
    groups = {name: each for name in names if (each := _group(reader, join(root, name)))}
    layers = [layer for layer in model.layers if layer.weights]
    for layer, stored in (_by_name if by_name else _by_position)(
        reader.source.name, layers, groups
    ):
        _add(loading, layer, layer.trainable_weights + layer.non_trainable_weights, stored)
    own = _group(reader, path) if reader.has(path) else []
    if own or not by_name:
        _add(loading, model, own_weights(model), own)


def _add(loading: Loading, layer: Any, weights: list[Any], stored: list[Stored]) -> None:
    if len(weights) != len(stored):
        loading.mismatch(
            f"layer {layer.name} has weights of shapes {[each.shape for each in weights]}, "
            f"and the file has {[each.shape for each in stored] or 'none'} for it"
        )
        return
    values = {weight.storage: each for weight, each in zip(weights, stored)}
    modernise(layer, values, loading.source)
    for weight, each in values.items():
        if weight.shape == each.shape:
            loading.values[weight] = each
        else:
            loading.mismatch(
                f"{weight.name} of layer {layer.name} has shape {weight.shape}, "
                f"and the file has shape {each.shape}"
            )


def _group(reader: Reader, path: str) -> list[Stored]:
    return [reader.array(join(path, name)) for name in reader.names(path, "weight_names")]


def _by_position(file_name: str, layers: list[Any], groups: dict[str, list[Stored]]) -> list[Any]:
    if len(layers) != len(groups):
        raise InvalidArgumentError(
            f"{file_name} does not fit the model: it has weights for {len(groups)} layers "
            f"({', '.join(groups)}), and the model has {len(layers)} with weights "
            f"({', '.join(layer.name for layer in layers)})",
            "Build the model as it was saved, or give by_name=True to load_weights.",
        )
    return list(zip(layers, groups.values()))


def _by_name(file_name: str, layers: list[Any], groups: dict[str, list[Stored]]) -> list[Any]:
    named = {layer_name(name): stored for name, stored in groups.items()}
    pairs = [(layer, named[layer.name]) for layer in layers if layer.name in named]
    if not pairs:
        raise InvalidArgumentError(
            f"No layer of the model is named in {file_name}, which has {', '.join(groups)}",
            "Name the layers so, or leave `by_name` out.",
        )
    return pairs


def write_model(root: Any, model: Any, entry: Config) -> None:
    """The structure is as in a .keras file. Keras's own loses shared layers and input shapes."""
    # With no module beside it, a class is looked up by the name that it was registered under.
    entry["class_name"] = entry.pop("registered_name") or entry["class_name"]
    del entry["module"]
    # Keras wires a Sequential from this format only if one of its layers has no module.
    first = entry["config"]["layers"][:1] if isinstance(model, models.Sequential) else []
    if first and first[0]["class_name"] == "InputLayer":
        del first[0]["module"]
    compiled = entry.pop("compile_config", None)
    root.attrs.update(model_config=json.dumps(entry), keras_version=keras_version, backend="recurd")
    write_weights(root.create_group(LEGACY_WEIGHTS), model)
    if compiled and compiled.get("optimizer"):
        root.attrs["training_config"] = json.dumps(_training_config(compiled))
        _write_group(root, _OPTIMIZER, state_of(model, model.optimizer))


def write_weights(group: Any, model: Any) -> None:
    group.attrs.update(keras_version=keras_version, backend="recurd")
    save_attributes_to_hdf5_group(group, "layer_names", [x.name.encode() for x in model.layers])
    for layer in model.layers:
        _write_group(group, layer.name, layer.trainable_weights + layer.non_trainable_weights)
    _write_group(group, _MODELS_OWN, own_weights(model))


def own_weights(layer: Any) -> list[Any]:
    weights = set(map(id, layer.weights))
    own = layer._trainable_variables + layer._non_trainable_variables
    return [each for each in own if id(each) in weights]


def _write_group(parent: Any, name: str, variables: list[Any]) -> None:
    """They are numbered, since two may have one path."""
    group = parent.create_group(name)
    names = [f"{each.name}:{index}".encode() for index, each in enumerate(variables)]
    save_attributes_to_hdf5_group(group, "weight_names", names)
    for key, each in zip(names, variables):
        write_array(group, key, each.numpy())


def _training_config(compiled: Config) -> Config:
    """Keras cannot read an abbreviation such as "mse" back from this format, so none is written."""
    found = {
        key: map_objects(_spelt_out_metric, compiled.get(key))
        for key in ("metrics", "weighted_metrics")
    }
    return found | {
        "optimizer_config": compiled["optimizer"],
        "loss": map_objects(_spelt_out_loss, compiled.get("loss")),
        "loss_weights": compiled.get("loss_weights"),
    }


def _spelt_out_loss(loss: Any) -> Any:
    if not isinstance(loss, str) or loss in _VAGUE_NAMES:
        return loss
    found = losses.get(loss)
    return getattr(found, "__name__", None) or serialization_lib.serialize_keras_object(found)


def _spelt_out_metric(metric: Any) -> Any:
    if not isinstance(metric, str) or metric in _VAGUE_NAMES:
        return metric
    found = metrics.get(metric)
    if not isinstance(found, metrics.Metric):
        found = metrics.MeanMetricWrapper(found)
    found.name = metric
    return serialization_lib.serialize_keras_object(found)
