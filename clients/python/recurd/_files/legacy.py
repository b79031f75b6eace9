"""Reads the older .h5 file: a group of weights for each layer, and JSON in attributes."""

from __future__ import annotations

from recurd._files.configs import Config
from recurd._files.hdf5 import Reader, Stored, join
from recurd._files.old_configs import layer_name
from recurd._files.old_weights import Owner, modernise
from recurd._files.transfer import Loading
from recurd.errors import InvalidArgumentError

WEIGHTS = "model_weights"
OPTIMIZER = "optimizer_weights"
MODELS_OWN = "top_level_model_weights"


def weights_root(reader: Reader) -> str | None:
    """The group that lists the layers, or None if the file is of another format."""
    for root in ("", WEIGHTS):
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
    return _group(reader, OPTIMIZER) if reader.has(OPTIMIZER) else []


def read_weights(
    loading: Loading, reader: Reader, root: str, model: Owner, layers: list[Owner], by_name: bool
) -> None:
    """`model` has only the weights that are in none of its `layers`."""
    names = reader.names(root, "layer_names")
    groups = {name: each for name in names if (each := _group(reader, join(root, name)))}
    layers = [layer for layer in layers if layer.weights]
    pairs = (_by_name if by_name else _by_position)(reader.source.name, layers, groups)
    for layer, stored in pairs:
        _add(loading, layer, stored)
    own = _group(reader, join(root, MODELS_OWN)) if reader.has(join(root, MODELS_OWN)) else []
    if own or not by_name:
        _add(loading, model, own)


def _add(loading: Loading, layer: Owner, stored: list[Stored]) -> None:
    if len(layer.weights) != len(stored):
        loading.mismatch(
            f"layer {layer.name} has weights of shapes {[each.shape for each in layer.weights]}, "
            f"and the file has {[each.shape for each in stored] or 'none'} for it"
        )
        return
    values = dict(zip(layer.weights, stored))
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


def _by_position(
    file_name: str, layers: list[Owner], groups: dict[str, list[Stored]]
) -> list[tuple[Owner, list[Stored]]]:
    if len(layers) != len(groups):
        raise InvalidArgumentError(
            f"{file_name} does not fit the model: it has weights for {len(groups)} layers "
            f"({', '.join(groups)}), and the model has {len(layers)} with weights "
            f"({', '.join(layer.name for layer in layers)})",
            "Build the model as it was saved, or give by_name=True to load_weights.",
        )
    return list(zip(layers, groups.values()))


def _by_name(
    file_name: str, layers: list[Owner], groups: dict[str, list[Stored]]
) -> list[tuple[Owner, list[Stored]]]:
    named = {layer_name(name): stored for name, stored in groups.items()}
    pairs = [(layer, named[layer.name]) for layer in layers if layer.name in named]
    if not pairs:
        raise InvalidArgumentError(
            f"No layer of the model is named in {file_name}, which has {', '.join(groups)}",
            "Name the layers so, or leave `by_name` out.",
        )
    return pairs
