"""Saving. A file takes the place of the old one only when it is whole."""

from __future__ import annotations

import contextlib
import functools
import json
import tempfile
import time
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

import numpy as np
from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving import saving_api, saving_lib
from keras.src.version import __version__ as keras_version

from keras_recurd.src.ops.conversions import convert_to_numpy
from keras_recurd.src.patching import replaces
from keras_recurd.src.saving import legacy
from keras_recurd.src.saving.describing import describe_for_file
from keras_recurd.src.trainer.job_models import optimizers_of, seeds_of, state_of
from keras_recurd.src.variable import holding
from recurd._arguments import local_path, refuse_unsupported
from recurd._files import hdf5
from recurd._files.archive import write_archive
from recurd._files.configs import Config, entries
from recurd._files.paths import ARCHIVE, LEGACY, WEIGHTS, replacing
from recurd._files.transfer import in_groups
from recurd._reporting import warn
from recurd._tracer.variable import Variable, read_variables
from recurd._types import Array
from recurd._version import __version__
from recurd.errors import InvalidArgumentError, UnsupportedError

# The attribute of an HDF5 file that has the states of random numbers. Keras ignores it.
SEEDS = "recurd_seeds"


def require_built(model: Any) -> None:
    """A model whose own step calls only its parts, as a GAN's does, is never marked as built."""
    if not model.built and not model.weights:
        raise InvalidArgumentError(
            f"{model.name} has not yet been built, so it has no weights",
            "Call it on a batch, or give it an Input.",
        )


# Keras keeps these names under one key and looks for them under another, and so builds a layer or
# a metric to list them for each object that it saves or loads.
saving_lib.get_attr_skipset = functools.cache(saving_lib.get_attr_skipset)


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


class _CheckedStore(_Store):
    """For a file that is not inside a zip, which has checksums of its own."""

    def __setitem__(self, key: str, value: Any) -> None:
        if not self._h5_entry_initialized:
            self._create_h5_group(self._h5_entry_path)
        hdf5.write_array(self._h5_entry_group, key, convert_to_numpy(value))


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
                legacy.write_model(root, model, entry)
        else:
            _write_archive(file, model, values, entry, has_optimizers)


def _write_archive(
    file: BinaryIO, model: Any, values: _Fetched, entry: Config, has_optimizers: bool
) -> None:
    now = time.strftime("%Y-%m-%d@%H:%M:%S")
    metadata = {"keras_version": keras_version, "date_saved": now, "recurd_version": __version__}

    def add_weights() -> None:
        with _hdf5_file(file, model, values) as root:
            stores = _Store(root, model, has_optimizers), saving_lib.DiskIOStore(assets, mode="r")
            saving_lib._save_state(model, *stores, "", set())

    with tempfile.TemporaryDirectory(prefix="recurd-") as assets:
        write_archive(file, json.dumps(entry), json.dumps(metadata), add_weights, assets)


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
            legacy.write_weights(root, model)
        else:
            saving_lib._save_state(model, _CheckedStore(root, model, True), None, "", skipped)
