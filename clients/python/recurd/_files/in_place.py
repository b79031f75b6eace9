"""Parts of a file that stand for whole files, so that a zip's member needs no copy."""

from __future__ import annotations

import io
import os
from typing import IO, Any


class Window(io.RawIOBase):
    """So many bytes from `start`, to be read. Others may move the file's position meanwhile."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file: Any = file
        self._start, self._size, self._position = start, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        if not target:
            return 0
        self._file.seek(self._start + self._position)
        count: int = self._file.readinto(target)
        self._position += count
        return count


class Rewriting(io.RawIOBase):
    """A file to write to. While it `skips`, what it is given has just been read from there."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.skips = False

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def write(self, data: Any) -> int:
        return len(data) if self.skips else self._file.write(data)
