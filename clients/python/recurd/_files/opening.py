"""Opens a file of any format, which its contents tell."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from recurd._arguments import local_path
from recurd._files.archive import SIGNATURE as ZIP_SIGNATURE
from recurd._files.archive import Archive
from recurd._files.configs import Config
from recurd._files.hdf5 import SIGNATURE as HDF5_SIGNATURE
from recurd._files.hdf5 import Reader
from recurd._files.paths import FilePath
from recurd._files.source import Source
from recurd.errors import InvalidArgumentError, UnsupportedError, using_file

LEGACY_WEIGHTS = "model_weights"


class Opened(NamedTuple):
    source: Source
    reader: Reader
    archive: Archive | None
    legacy_root: str | None


@contextlib.contextmanager
def opened(filepath: FilePath) -> Iterator[Opened]:
    path = local_path(filepath)
    with using_file("read", path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise UnsupportedError(
            f"{path} is not a file, and a SavedModel or other directory cannot be loaded",
            "Load it in Keras, and save it under a name that ends in .keras or .h5.",
        )
    with using_file("read", path), open(path, "rb") as file, reading(file, path) as contents:
        yield contents


@contextlib.contextmanager
def reading(file: BinaryIO, name: str) -> Iterator[Opened]:
    source = Source(name, file.seek(0, os.SEEK_END))
    file.seek(0)
    start = file.read(len(HDF5_SIGNATURE))
    if start.startswith(ZIP_SIGNATURE):
        archive = Archive(file, source)
        with archive.weights() as reader:
            yield Opened(source, reader, archive, None)
    elif start == HDF5_SIGNATURE:
        with contextlib.closing(Reader(file, source)) as reader:
            yield Opened(source, reader, None, _legacy_root(reader))
    else:
        raise source.damaged(
            f"it begins with {start!r}, like neither a zip nor an HDF5 file"
            if start
            else "it is empty"
        )


def _legacy_root(reader: Reader) -> str | None:
    """The group that lists the layers, or None if the file is of another format."""
    for root in ("", LEGACY_WEIGHTS):
        lists = ("layer_names", "layer_names0")
        if reader.has(root) and any(reader.attribute(root, each) is not None for each in lists):
            reader.source.note_version(
                reader.attribute(root, "keras_version") or reader.attribute("", "keras_version")
            )
            return root
    return None


def configurations(reader: Reader, archive: Archive | None) -> tuple[Config, Config | None]:
    """That of the model, and that of `compile`."""
    if archive:
        whole = archive.config()
        return whole, whole.get("compile_config")
    texts = (reader.attribute("", name) for name in ("model_config", "training_config"))
    entry, training = (None if text is None else reader.source.json_object(text) for text in texts)
    if entry is None:
        raise InvalidArgumentError(
            f"{reader.source.name} holds no model, but at most its weights",
            "Build the model, and call its load_weights.",
        )
    return entry, training and training | {"optimizer": training.get("optimizer_config")}
