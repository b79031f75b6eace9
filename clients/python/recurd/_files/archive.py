"""The .keras file: a zip of a configuration, a weights file and vocabularies.

A member's name never leads to a file outside the directory that is given for it.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from recurd._files.configs import Config
from recurd._files.hdf5 import Reader
from recurd._files.source import Source

SIGNATURE = b"PK"

_CONFIG = "config.json"
_METADATA = "metadata.json"
_WEIGHTS = "model.weights.h5"

_BLOCK_BYTES = 1 << 20
_MAX_WEIGHTS_IN_MEMORY_BYTES = 16 << 20


def write_archive(
    file: BinaryIO, config: str, metadata: str, weights: IO[bytes], assets: str
) -> None:
    """`assets` is a directory."""
    entry = zipfile.ZipInfo(_WEIGHTS)
    entry.file_size = weights.seek(0, os.SEEK_END)
    weights.seek(0)
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        archive.writestr(zipfile.ZipInfo(_METADATA), metadata)
        archive.writestr(zipfile.ZipInfo(_CONFIG), config)
        with archive.open(entry, "w") as member:
            shutil.copyfileobj(weights, member, _BLOCK_BYTES)
        for path in filter(Path.is_file, sorted(Path(assets).rglob("*"))):
            archive.write(path, "assets" / path.relative_to(assets))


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
