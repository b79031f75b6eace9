"""The .keras file: a zip of a configuration, a weights file and vocabularies.

A member's name never leads to a file outside the directory that is given for it.
"""

from __future__ import annotations

import contextlib
import datetime
import io
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from typing import IO, BinaryIO

from recurd._files.configs import Config
from recurd._files.hdf5 import Reader, Writer
from recurd._files.source import Source
from recurd._version import __version__

SIGNATURE = b"PK"
# The Keras whose formats are written.
KERAS_VERSION = "3.15.1"

_CONFIG = "config.json"
_METADATA = "metadata.json"
_WEIGHTS = "model.weights.h5"

_BLOCK_BYTES = 1 << 20
_MAX_WEIGHTS_IN_MEMORY_BYTES = 16 << 20


@contextlib.contextmanager
def writing_archive(file: BinaryIO, config_json: str) -> Iterator[Writer]:
    """Gives the weights file to fill."""
    now = datetime.datetime.now().strftime("%Y-%m-%d@%H:%M:%S")
    metadata = {"keras_version": KERAS_VERSION, "date_saved": now, "recurd_version": __version__}
    # HDF5 seeks as it writes, which a member of a zip cannot.
    with tempfile.TemporaryFile(dir=os.path.dirname(file.name)) as weights:
        with contextlib.closing(Writer(weights)) as writer:
            yield writer
        entry = zipfile.ZipInfo(_WEIGHTS)
        entry.file_size = weights.seek(0, os.SEEK_END)
        weights.seek(0)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(zipfile.ZipInfo(_METADATA), json.dumps(metadata))
            archive.writestr(zipfile.ZipInfo(_CONFIG), config_json)
            with archive.open(entry, "w") as member:
                shutil.copyfileobj(weights, member, _BLOCK_BYTES)


class Archive:
    def __init__(self, file: BinaryIO, source: Source) -> None:
        self._source = source
        with source.parsing():
            self._zip = zipfile.ZipFile(file)
        self._entries = {each.filename.replace("\\", "/"): each for each in self._zip.infolist()}
        source.check_size("its members", sum(each.file_size for each in self._entries.values()))
        if _METADATA in self._entries:
            source.note_version(source.json_object(self._read(_METADATA)).get("keras_version"))

    def config(self) -> Config:
        return self._source.json_object(self._read(_CONFIG))

    def text(self, name: str) -> str | None:
        with self._source.parsing():
            return self._read(name).decode() if name in self._entries else None

    def copy_assets(self, directory: str) -> bool:
        """Puts the files under assets/ in an empty directory, and says whether there were any."""
        for name in self._entries:
            top, *parts = name.split("/")
            if top != "assets" or not parts or not parts[-1]:
                continue
            if any(part in ("", ".", "..") or ":" in part for part in parts):
                raise self._source.unsafe(f"its member {name!r} leads to another directory")
            path = os.path.join(directory, *parts)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "wb") as file:
                self._copy(name, file)
        return bool(os.listdir(directory))

    @contextlib.contextmanager
    def weights(self) -> Iterator[Reader]:
        """The whole member has passed its checksum before any of it is parsed."""
        is_small = self._entry(_WEIGHTS).file_size <= _MAX_WEIGHTS_IN_MEMORY_BYTES
        with io.BytesIO() if is_small else tempfile.TemporaryFile() as copy:
            self._copy(_WEIGHTS, copy)
            with contextlib.closing(Reader(copy, self._source)) as reader:
                yield reader

    def _entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._entries:
            raise self._source.damaged(f"it has no {name}")
        entry = self._entries[name]
        # With the other methods, zipfile does not limit what one read unpacks.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self._source.unsafe(f"{name} is packed by a method other than deflate")
        return entry

    def _read(self, name: str) -> bytes:
        contents = io.BytesIO()
        self._copy(name, contents)
        return contents.getvalue()

    def _copy(self, name: str, target: IO[bytes]) -> None:
        for block in self._blocks(name):
            target.write(block)

    def _blocks(self, name: str) -> Iterator[bytes]:
        with self._source.parsing(), self._zip.open(self._entry(name)) as member:
            while block := member.read(_BLOCK_BYTES):
                yield block
