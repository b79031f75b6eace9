"""Errors that Python's own protocols, or Keras's users, also know by a built-in type."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

from recurd.errors import Error, FileError, InvalidArgumentError, UnsupportedError


class MissingNameError(UnsupportedError, AttributeError):
    """So that `hasattr` works."""


class BadIndexError(InvalidArgumentError, IndexError):
    """So that iteration ends."""


class NoLengthError(InvalidArgumentError, TypeError):
    """So that `list` and NumPy do without one."""


class WrongArgumentError(InvalidArgumentError, TypeError):
    """Python or NumPy refused an argument that no check of ours had looked at."""


class MissingMethodError(UnsupportedError, NotImplementedError):
    """A user's subclass lacks a method."""


def must_define(owner: object, method: str) -> MissingMethodError:
    kind = type(owner).__name__
    return MissingMethodError(f"{kind} must define {method}", "Add that method to the class.")


class MissingFileError(FileError, InvalidArgumentError, FileNotFoundError):
    """Nothing is at the path."""


class ExistingFileError(FileError, InvalidArgumentError, FileExistsError):
    """Something is at the path already."""


class DirectoryError(FileError, InvalidArgumentError, IsADirectoryError):
    """The path should be a file's."""


class NoDirectoryError(FileError, InvalidArgumentError, NotADirectoryError):
    """The path leads through a file."""


class ForbiddenFileError(FileError, PermissionError):
    """The file or its directory may not be used."""


_FILE_ERRORS: dict[int, tuple[type[FileError], str]] = {
    errno.ENOENT: (MissingFileError, "Check the path."),
    errno.EEXIST: (ExistingFileError, "Choose another path."),
    errno.EISDIR: (DirectoryError, "Give the path of a file."),
    errno.ENOTDIR: (NoDirectoryError, "Check the path."),
    errno.EACCES: (ForbiddenFileError, "Check its permissions, and its directory's."),
    errno.EPERM: (ForbiddenFileError, "Check its permissions, and its directory's."),
}


@contextlib.contextmanager
def using_file(verb: str, path: str | os.PathLike[str]) -> Iterator[None]:
    """Around code of ours that is to "read" or "write" that file."""
    try:
        yield
    except OSError as failure:
        if isinstance(failure, Error) or failure.errno is None:
            raise
        kind, remedy = _FILE_ERRORS.get(failure.errno, (FileError, "Check the path and the disk."))
        error = kind(f"Cannot {verb} {os.fspath(path)}: {failure.strerror}", remedy)
        error.errno, error.strerror = failure.errno, failure.strerror
        error.filename = os.fspath(path)
        raise error from None
