"""Keras writes the contents of a file. It takes the place of the old one only when it is whole."""

from __future__ import annotations

import contextlib
import io
import json
from collections.abc import Iterator
from typing import Any

import h5py
from keras.src import models
from keras.src.legacy.saving import legacy_h5_format
from keras.src.saving import saving_api, saving_lib

from keras_recurd.src.patching import replaces
from keras_recurd.src.trainer.job_models import optimizers_of
from keras_recurd.src.variable import holding
from recurd._arguments import refuse_unsupported
from recurd._files.configs import Config
from recurd._files.paths import WEIGHTS, check_path, names_archive, replacing
from recurd._tracer.variable import read_variables
from recurd.errors import InvalidArgumentError


def require_built(model: Any) -> None:
    if not model.built:
        raise InvalidArgumentError(
            f"{model.name} has not yet been built, so it has no weights",
            "Call it on a batch, or give it an Input.",
        )


def _fetched(model: Any) -> contextlib.AbstractContextManager[Any]:
    """Keras asks for one variable at a time, and each would be a call to the daemon."""
    owners = optimizers_of(model).values()
    variables = [*getattr(model, "weights", ()), *(x for each in owners for x in each.variables)]
    stored = [each.storage for each in variables if each.storage is not None]
    return holding(dict(zip(stored, read_variables(stored))))


@replaces("save_model", saving_api)
def _save_model(
    _: Any, model: Any, filepath: Any, overwrite: bool = True, zipped: Any = None, **options: Any
) -> None:
    include_optimizer = options.pop("include_optimizer", True)
    save_format = options.pop("save_format", None)
    refuse_unsupported("save", options | {"zipped": zipped in (None, True)}, zipped=True)
    path = check_path(filepath)
    is_archive = names_archive(path, save_format)
    with _fetched(model), replacing(path, overwrite) as file:
        if is_archive:
            with contextlib.nullcontext() if include_optimizer else _uncompiled(model):
                saving_lib.save_model(model, file)
        else:
            # HDF5 cannot recover from a failed write, so it writes to memory.
            contents = io.BytesIO()
            with h5py.File(contents, "w") as root:
                has_optimizer = include_optimizer and getattr(model, "optimizer", None) is not None
                legacy_h5_format.save_model_to_hdf5(model, root, True, has_optimizer)
                root.attrs["model_config"] = json.dumps(_structure(model))
            file.write(contents.getbuffer())


def _structure(model: Any) -> Config:
    """As in a .keras file. Keras's older form loses shared layers, and how a subclass is built."""
    entry: Config = json.loads(saving_lib._serialize_model_as_json(model)[0])
    # With no module beside it, a class is looked up by the name that it was registered under.
    entry["class_name"] = entry.pop("registered_name") or entry["class_name"]
    for key in ("module", "compile_config"):
        entry.pop(key, None)
    # Keras wires a Sequential from this format only if one of its layers has no module.
    first = entry["config"]["layers"][:1] if isinstance(model, models.Sequential) else []
    if first and first[0]["class_name"] == "InputLayer":
        del first[0]["module"]
    return entry


@contextlib.contextmanager
def _uncompiled(model: Any) -> Iterator[None]:
    """Keras ignores `include_optimizer` for a .keras file."""
    attributes = vars(model)
    hidden = {x: attributes.pop(x) for x in ("optimizer", "_compile_config") if x in attributes}
    try:
        yield
    finally:
        attributes.update(hidden)


@replaces("save_weights", saving_api)
def _save_weights(
    _: Any,
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    max_shard_size: Any = None,
    **options: Any,
) -> None:
    skipped = {id(each) for each in options.pop("objects_to_skip", None) or ()}
    options["max_shard_size"] = max_shard_size
    refuse_unsupported("save_weights", options, max_shard_size=None, save_format="h5")
    path = check_path(filepath, weights_only=True)
    require_built(model)
    contents = io.BytesIO()
    with _fetched(model):
        if path.lower().endswith(WEIGHTS):
            with contextlib.closing(saving_lib.H5IOStore(contents, mode="w")) as store:
                saving_lib._save_state(model, store, None, "", skipped)
        else:
            refuse_unsupported(
                "The older .h5", {"objects_to_skip": bool(skipped)}, objects_to_skip=False
            )
            with h5py.File(contents, "w") as root:
                legacy_h5_format.save_weights_to_hdf5_group(root, model)
    with replacing(path, overwrite) as file:
        file.write(contents.getbuffer())
