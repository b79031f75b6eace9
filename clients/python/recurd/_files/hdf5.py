"""HDF5 through h5py. Reading stays inside the one file; writing survives a full disk."""

from __future__ import annotations

import contextlib
import io
import math
import os
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from recurd._files.source import Source
from recurd._transport.interrupts import interrupt_deferred
from recurd._types import Array
from recurd.errors import UnsupportedError

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_MAX_LINKS = 1 << 20
# Loading reads an array three times, and finding a small one takes far longer than copying it.
_MAX_KEPT_ELEMENTS = 1 << 14
_MAX_KEPT_ARRAYS = 128


class Stored(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    read: Callable[[], Array]


def join(*names: str) -> str:
    return "/".join(name for name in names if name)


class Reader:
    def __init__(self, file: IO[bytes], source: Source) -> None:
        self.source = source
        # Keras on Windows once wrote its paths with backslashes.
        self._links: dict[str, bytes] = {"": b"/"}
        self._members: dict[str, list[str]] = {}
        self._claimed_bytes = 0
        self._kept: dict[str, Array] = {}
        with source.parsing():
            self._file = h5py.File(file, "r")
        try:
            self._index()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def has(self, path: str) -> bool:
        return path in self._links

    def members(self, path: str) -> list[str]:
        return self._members.get(path, [])

    def filled_groups(self) -> list[str]:
        return list(self._members)

    def attribute(self, path: str, name: str) -> Any:
        """None if it is absent. Text is decoded."""
        with self.source.parsing():
            attributes = self._node(path).attrs
            # Not `get`, which takes a damaged attribute for an absent one.
            return _decoded(attributes[name]) if name in attributes else None

    def names(self, path: str, attribute: str) -> list[str]:
        pieces = [self.attribute(path, attribute)]
        if pieces[0] is None:
            pieces.clear()
            while (piece := self.attribute(path, f"{attribute}{len(pieces)}")) is not None:
                pieces.append(piece)
        with self.source.parsing():
            return [str(_decoded(name)) for piece in pieces for name in piece]

    def array(self, path: str) -> Stored:
        with self.source.parsing():
            dataset = self._node(path)
            if not isinstance(dataset, h5py.Dataset):
                raise self.source.damaged(f"{path} is not an array")
            self._vet(path, dataset)
            return Stored(tuple(dataset.shape), lambda: self._read(path))

    def _index(self) -> None:
        """Lists every link without following any."""
        refusals: list[str] = []

        def visit(name: bytes, link: Any) -> bool | None:
            path = name.decode(errors="replace").replace("\\", "/")
            if link.type != h5py.h5l.TYPE_HARD:
                kind = "SoftLink" if link.type == h5py.h5l.TYPE_SOFT else "ExternalLink"
                refusals.append(f"{path} is a link ({kind})")
            if len(self._links) > _MAX_LINKS:
                refusals.append(f"it has more than {_MAX_LINKS} entries")
            self._links[path] = name
            group, _, member = path.rpartition("/")
            self._members.setdefault(group, []).append(member)
            return True if refusals else None

        with self.source.parsing():
            self._file.id.links.visit(visit, info=True)
        if refusals:
            raise self.source.unsafe(refusals[0])

    def _node(self, path: str) -> Any:
        if path not in self._links:
            raise self.source.damaged(f"{path} is missing")
        return self._file[self._links[path]]

    def _vet(self, path: str, dataset: Any) -> None:
        layout, z = dataset.id.get_create_plist(), h5py.h5z
        # This comes first: even the shape of a virtual data set may be read from other files.
        if layout.get_layout() == h5py.h5d.VIRTUAL or layout.get_external_count():
            raise self.source.unsafe(f"{path} is kept in another file")
        # For any other filter, HDF5 would look for a plug-in to load.
        built_in = (z.FILTER_DEFLATE, z.FILTER_SHUFFLE, z.FILTER_FLETCHER32, z.FILTER_LZF)
        if any(layout.get_filter(i)[0] not in built_in for i in range(layout.get_nfilters())):
            raise self.source.unsafe(f"{path} needs a plug-in to be read")
        if dataset.dtype.kind not in "fiub":
            raise UnsupportedError(
                f"{path} in {self.source.name} is of type {dataset.dtype}",
                "Save the model with float32 weights.",
            )
        elements = max(math.prod(dataset.shape), math.prod(dataset.chunks or ()))
        self._claimed_bytes += elements * dataset.dtype.itemsize
        self.source.check_size("its arrays", self._claimed_bytes)

    def _read(self, path: str) -> Array:
        if path in self._kept:
            return self._kept[path].copy()
        with self.source.parsing():
            array = np.asarray(self._node(path)[()])
        if array.size <= _MAX_KEPT_ELEMENTS and len(self._kept) < _MAX_KEPT_ARRAYS:
            self._kept[path] = array.copy()
        return array


def _decoded(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class _Forgiving(io.RawIOBase):
    """Hides a failed write from HDF5, which could not then close its file, and might crash."""

    def __init__(self, descriptor: int) -> None:
        self.failure: OSError | None = None
        self._descriptor = descriptor
        self._start = os.lseek(descriptor, 0, os.SEEK_END)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        shift = self._start if whence == os.SEEK_SET else 0
        return os.lseek(self._descriptor, shift + offset, whence) - self._start

    def readinto(self, buffer: Any) -> int:
        with io.FileIO(self._descriptor, closefd=False) as file:
            return file.readinto(buffer) or 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        with self._noting_failure():
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        size = self.tell() if size is None else size
        with self._noting_failure():
            os.ftruncate(self._descriptor, self._start + size)
        return size

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as failure:
            self.failure = self.failure or failure


def write_array(group: Any, name: str | bytes, value: Array) -> None:
    """With a checksum, which every reader of HDF5 verifies. A scalar cannot have one."""
    group.create_dataset(name, data=value, fletcher32=value.ndim > 0 and value.size > 0)


@contextlib.contextmanager
def writing(file: IO[bytes]) -> Iterator[Any]:
    """An h5py.File after what the descriptor has. Ctrl-C waits, as it would be a failed write."""
    disk = _Forgiving(file.fileno())
    try:
        with interrupt_deferred(), h5py.File(disk, "w") as root:
            yield root
    finally:
        if disk.failure:
            raise disk.failure
