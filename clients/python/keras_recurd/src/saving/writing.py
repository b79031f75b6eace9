"""Saving. A file takes the place of the old one only when it is whole."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

import numpy as np
from keras.src import losses, metrics, models
from keras.src.legacy.saving.legacy_h5_format import save_attributes_to_hdf5_group
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving import saving_api, saving_lib, serialization_lib
from keras.src.version import __version__ as keras_version

from keras_recurd.src.patching import replaces
from keras_recurd.src.saving.describing import describe_for_file
from keras_recurd.src.trainer.job_models import optimizers_of, seeds_of, state_of
from keras_recurd.src.variable import holding
from recurd._arguments import local_path, refuse_unsupported
from recurd._files import hdf5, legacy
from recurd._files.archive import write_archive
from recurd._files.configs import Config, entries
from recurd._files.old_training import map_objects
from recurd._files.paths import ARCHIVE, LEGACY, WEIGHTS, replacing
from recurd._files.transfer import in_groups
from recurd._reporting import warn
from recurd._tracer.variable import Variable, read_variables
from recurd._types import Array
from recurd._version import __version__
from recurd.errors import InvalidArgumentError, UnsupportedError

# The attribute of an HDF5 file that has the states of random numbers. Keras ignores it.
SEEDS = "recurd_seeds"
# Their meaning depends on the targets, so they stay names.
_VAGUE_NAMES = ("accuracy", "acc", "crossentropy", "ce")


def require_built(model: Any) -> None:
    """A model whose own step calls only its parts, as a GAN's does, is never marked as built."""
    if not model.built and not model.weights:
        raise InvalidArgumentError(
            f"{model.name} has not yet been built, so it has no weights",
            "Call it on a batch, or give it an Input.",
        )


class _Fetched(dict[Variable, Any]):
    """Keras asks for one variable at a time. This fetches its whole group, and holds only that."""

    def __init__(self, model: Any) -> None:
        slots = (x for each in optimizers_of(model).values() for x in each.variables)
        stored = [each.storage for each in (*getattr(model, "weights", ()), *slots)]
        variables = [*seeds_of(model).values(), *(x for x in stored if x is not None)]
        super().__init__({each: group for group in in_groups(variables) for each in group})
        self._values: dict[Variable, Array] = {}
        if variables:
            self[variables[0]]  # Now, while one Ctrl-C can end the wait for a busy daemon.

    def __getitem__(self, variable: Variable) -> Array:
        if variable not in self._values:
            group = self.get(variable, [variable])
            self._values.clear()
            self._values.update(zip(group, read_variables(group)))
        return self._values[variable]


@contextlib.contextmanager
def _hdf5_file(file: IO[bytes], model: Any, values: _Fetched) -> Iterator[Any]:
    with holding(values), hdf5.writing(file) as root:
        root.attrs[SEEDS] = np.array([values[each] for each in seeds_of(model).values()], np.int32)
        yield root


class _Store(saving_lib.H5IOStore):
    def __init__(self, root: Any, model: Any, has_optimizers: bool) -> None:
        self.h5_file, self.mode = root, "w"
        self.model, self.has_optimizers = model, has_optimizers


@replaces("save_own_variables", BaseOptimizer)
def _save_optimizer(original: Any, optimizer: Any, store: Any) -> None:
    if not isinstance(store, _Store):
        original(optimizer, store)
    elif store.has_optimizers:
        for index, each in enumerate(state_of(store.model, optimizer)):
            store[str(index)] = each


@replaces("save_model", saving_api)
def _save_model(
    original: Any,
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    zipped: Any = None,
    **options: Any,
) -> None:
    path = local_path(filepath)
    is_legacy = path.lower().endswith(LEGACY)
    is_known = is_legacy or path.lower().endswith(ARCHIVE)
    refuse_unsupported("save", {"zipped": zipped in (None, True)}, zipped=True)
    if not is_known or options.keys() - {"include_optimizer", "save_format"}:
        original(model, path, **options)  # Keras says what is wrong.
    formats = ("h5", "hdf5") if is_legacy else ("keras", "keras_v3")
    if (save_format := options.get("save_format")) not in (None, *formats):
        raise UnsupportedError(
            f"`save_format` is {save_format!r}, which is not the format of {path}",
            "Leave it out: the name's ending chooses the format.",
        )
    if not model.built and not model.weights:
        warn(f"{model.name} has not yet been built, so only its structure is saved.")
    with holding(values := _Fetched(model)):
        entry, has_optimizers = describe_for_file(model), options.get("include_optimizer", True)
    for each in () if has_optimizers else entries(entry):
        each.pop("compile_config", None)
    with replacing(path, overwrite) as file:
        if is_legacy:
            with _hdf5_file(file, model, values) as root:
                _write_legacy_model(root, model, entry)
        else:
            _write_archive(file, model, values, entry, has_optimizers)


def _write_archive(
    file: BinaryIO, model: Any, values: _Fetched, entry: Config, has_optimizers: bool
) -> None:
    now = time.strftime("%Y-%m-%d@%H:%M:%S")
    metadata = {"keras_version": keras_version, "date_saved": now, "recurd_version": __version__}
    # HDF5 seeks as it writes, which a member of a zip cannot.
    with (
        tempfile.TemporaryFile(dir=os.path.dirname(file.name)) as weights,
        tempfile.TemporaryDirectory(prefix="recurd-") as assets,
    ):
        with _hdf5_file(weights, model, values) as root:
            stores = _Store(root, model, has_optimizers), saving_lib.DiskIOStore(assets, mode="r")
            saving_lib._save_state(model, *stores, "", set())
        write_archive(file, json.dumps(entry), json.dumps(metadata), weights, assets)


@replaces("save_weights", saving_api)
def _save_weights(
    original: Any,
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    max_shard_size: Any = None,
    **options: Any,
) -> None:
    skipped = {id(each) for each in options.pop("objects_to_skip", None) or ()}
    options["max_shard_size"] = max_shard_size
    refuse_unsupported("save_weights", options, max_shard_size=None, save_format="h5")
    name = (path := local_path(filepath)).lower()
    if not name.endswith(LEGACY):
        original(model, path)  # Keras says what is wrong.
    is_legacy = not name.endswith(WEIGHTS)
    if is_legacy and skipped:
        raise UnsupportedError("`objects_to_skip` needs Keras 3's format", "Use .weights.h5.")
    require_built(model)
    with replacing(path, overwrite) as file, _hdf5_file(file, model, _Fetched(model)) as root:
        if is_legacy:
            _write_legacy_weights(root, model)
        else:
            saving_lib._save_state(model, _Store(root, model, True), None, "", skipped)


def _write_legacy_model(root: Any, model: Any, entry: Config) -> None:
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
    _write_legacy_weights(root.create_group(legacy.WEIGHTS), model)
    if compiled and compiled.get("optimizer"):
        root.attrs["training_config"] = json.dumps(_training_config(compiled))
        _write_group(root, legacy.OPTIMIZER, state_of(model, model.optimizer))


def _write_legacy_weights(group: Any, model: Any) -> None:
    group.attrs.update(keras_version=keras_version, backend="recurd")
    save_attributes_to_hdf5_group(group, "layer_names", [x.name.encode() for x in model.layers])
    for layer in model.layers:
        _write_group(group, layer.name, layer.trainable_weights + layer.non_trainable_weights)
    _write_group(group, legacy.MODELS_OWN, own_weights(model))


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
        group[key] = each.numpy()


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
