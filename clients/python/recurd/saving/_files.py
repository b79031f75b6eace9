"""Saving and loading. A name's ending chooses the format to write, and contents the one to read."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from recurd._arguments import refuse_unsupported
from recurd._files.archive import writing_archive
from recurd._files.hdf5 import Reader, Writer
from recurd._files.legacy import optimizer_state
from recurd._files.old_training import Order, order_of
from recurd._files.opening import configurations, opened
from recurd._files.paths import WEIGHTS, FilePath, check_path, names_archive, replacing
from recurd._files.transfer import Loading
from recurd._reporting import briefly, warn
from recurd._serialization import CustomObjects
from recurd.errors import InvalidArgumentError
from recurd.models._model import Model
from recurd.saving import _legacy, _weights
from recurd.saving._optimizer_state import restore_state
from recurd.saving._structure import compile_model, describe_for_file, make_model


@briefly
def save_model(
    model: Model,
    filepath: FilePath,
    overwrite: bool = True,
    *,
    include_optimizer: bool = True,
    save_format: str | None = None,
    **unsupported: object,
) -> None:
    """Writes its structure, weights and optimizer to a .keras file, or to the older .h5."""
    if unsupported.get("zipped", True) is None:
        del unsupported["zipped"]
    refuse_unsupported("save", unsupported, zipped=True)
    path = check_path(filepath)
    is_archive = names_archive(path, save_format)
    if not _checked(model).built:
        warn(f"{model.name} has no weights yet, so only its structure is saved.")
    entry = describe_for_file(model, include_optimizer)
    with replacing(path, overwrite) as file:
        if is_archive:
            with writing_archive(file, json.dumps(entry)) as writer:
                _weights.write_weights(writer, model, include_optimizer)
        else:
            with contextlib.closing(Writer(file)) as writer:
                _legacy.write_model(writer, model, entry)


def save_weights(
    model: Model, filepath: FilePath, overwrite: bool = True, **unsupported: object
) -> None:
    """Writes a .weights.h5 file, which has the optimizer's state too, or the older .h5."""
    refuse_unsupported("save_weights", unsupported, max_shard_size=None, save_format="h5")
    path = check_path(filepath, weights_only=True)
    _checked(model)._require_built()
    write = _weights.write_weights if path.lower().endswith(WEIGHTS) else _legacy.write_weights
    with replacing(path, overwrite) as file, contextlib.closing(Writer(file)) as writer:
        write(writer, model)


@briefly
def load_model(
    filepath: FilePath,
    custom_objects: CustomObjects | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Any:
    """The model in a .keras or .h5 file. Whatever `safe_mode` says, no code in it is run."""
    with opened(filepath) as (source, reader, archive, legacy_root):
        entry, compiled = configurations(reader, archive)
        model = make_model(entry, source, custom_objects)
        loading = Loading(source)
        if legacy_root is None:
            _weights.read_weights(loading, reader, model)
        else:
            _legacy.read_weights(loading, reader, legacy_root, model)
        if archive:
            _weights.read_vocabularies(reader, archive, model)
        if compile and compiled:
            compile_model(model, compiled, source, custom_objects)
            _read_optimizer(loading, reader, model, order_of(source, compiled), bool(archive))
        loading.apply(is_new=True)
    return model


def load_weights(
    model: Model,
    filepath: FilePath,
    skip_mismatch: bool = False,
    *,
    by_name: bool = False,
    **unsupported: object,
) -> None:
    """Takes the weights from a file of any format. If it is refused, the model is as it was."""
    refuse_unsupported("load_weights", unsupported, objects_to_skip=None)
    _checked(model)._require_built()
    with opened(filepath) as (source, reader, _, legacy_root):
        loading = Loading(source, skip_mismatch)
        if legacy_root is not None:
            _legacy.read_weights(loading, reader, legacy_root, model, by_name)
        elif by_name:
            raise InvalidArgumentError(
                f"`by_name` needs the older .h5 format, and {source.name} is in Keras 3's",
                "Leave it out, or save the weights under a name that ends in plain .h5.",
            )
        else:
            _weights.read_weights(loading, reader, model)
            _weights.read_optimizers(loading, reader, model, "keras 3", is_new=False)
        loading.apply(is_new=False)


def _checked(model: Model) -> Model:
    if not isinstance(model, Model):
        raise InvalidArgumentError(
            f"{model!r} is not a recurd model", "Convert one of Keras's with recurd.from_keras."
        )
    return model


def _read_optimizer(
    loading: Loading, reader: Reader, model: Model, order: Order, is_archive: bool
) -> None:
    if loading.source.has_converted_weights:
        warn(f"The weights in {loading.source.name} were converted, so its optimizer starts anew.")
    elif is_archive:
        _weights.read_optimizers(loading, reader, model, order, is_new=True)
    elif stored := optimizer_state(reader):
        restore_state(loading, model.optimizer, model.trainable_weights, stored, order, is_new=True)
