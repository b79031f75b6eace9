"""The .keras file: a zip of a configuration, a weights file and vocabularies.

A member's name never leads to a file outside the directory that is given for it.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

from recurd._files.configs import Config
from recurd._files.hdf5 import Reader
from recurd._files.in_place import Rewriting, Window
from recurd._files.source import Source

SIGNATURE = b"PK"

_CONFIG = "config.json"
_METADATA = "metadata.json"
_WEIGHTS = "model.weights.h5"

_BLOCK_BYTES = 1 << 20
_MAX_WEIGHTS_IN_MEMORY_BYTES = 16 << 20
# A member's header, which ends with the lengths of the two fields before its contents.
_HEADER = struct.Struct("<26xHH")


def write_archive(
    file: BinaryIO, config: str, metadata: str, add_weights: Callable[[], None], assets: str
) -> None:
    """`add_weights` appends to the file's descriptor, and fills the directory `assets`.

    HDF5 seeks as it writes, which a member of a zip cannot. So zipfile is shown it afterwards.
    """
    target: Any = Rewriting(file)
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        archive.writestr(zipfile.ZipInfo(_METADATA), metadata)
        archive.writestr(zipfile.ZipInfo(_CONFIG), config)
        with archive.open(zipfile.ZipInfo(_WEIGHTS), "w", force_zip64=True) as member:
            start = file.seek(0, os.SEEK_END)
            add_weights()
            # The first tells Python's buffer that the descriptor has moved.
            file.seek(0, os.SEEK_END)
            file.seek(start)
            target.skips = True
            shutil.copyfileobj(file, member, _BLOCK_BYTES)
            target.skips = False
        for path in filter(Path.is_file, sorted(Path(assets).rglob("*"))):
            archive.write(path, "assets" / path.relative_to(assets))


class Archive:
    def __init__(self, file: BinaryIO, source: Source) -> None:
        self._file, self._source = file, source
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
        with (
            self._checked_weights() as file,
            contextlib.closing(Reader(file, self._source)) as reader,
        ):
            yield reader

    @contextlib.contextmanager
    def _checked_weights(self) -> Iterator[Any]:
        entry = self._entry(_WEIGHTS)
        is_small = entry.file_size <= _MAX_WEIGHTS_IN_MEMORY_BYTES
        is_plain = entry.compress_type == zipfile.ZIP_STORED and hasattr(self._file, "readinto")
        if is_small or not is_plain:
            with io.BytesIO() if is_small else tempfile.TemporaryFile() as copy:
                self._copy(_WEIGHTS, copy)
                yield copy
            return
        size = sum(map(len, self._blocks(_WEIGHTS)))
        with self._source.parsing():
            self._file.seek(entry.header_offset)
            lengths = _HEADER.unpack(self._file.read(_HEADER.size))
        yield Window(self._file, entry.header_offset + _HEADER.size + sum(lengths), size)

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
