"""Replaces a file whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from typing import BinaryIO

from recurd.errors import using_file

FilePath = str | os.PathLike[str]

ARCHIVE = ".keras"
WEIGHTS = ".weights.h5"
LEGACY = (".h5", ".hdf5")


@contextlib.contextmanager
def replacing(path: str, overwrite: bool) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, durably, only if the block ends well."""
    with using_file("write", path), _replacing(path, overwrite) as file:
        yield file


@contextlib.contextmanager
def _replacing(path: str, overwrite: bool) -> Iterator[BinaryIO]:
    target = os.path.realpath(path)
    directory, name = os.path.split(target)
    # A name may be as long as the file system allows, so only its start is used.
    temporary = os.path.join(directory, f".{name[:40]}.{secrets.token_hex(8)}.tmp")
    try:
        old = _replaceable(target, overwrite)
        if not os.path.lexists(directory):
            os.makedirs(directory, exist_ok=True)
        with open(temporary, "x+b") as file:
            if old and hasattr(os, "fchown"):
                _inherit(file.fileno(), old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    _sync_directory(directory)


def _replaceable(target: str, overwrite: bool) -> os.stat_result | None:
    """Refuses what writing in place would: a rename heeds only the directory's permissions."""
    try:
        old = os.stat(target)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file")
    if not overwrite:
        raise OSError(errno.EEXIST, "File exists, and `overwrite` is False")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return old


def _inherit(descriptor: int, old: os.stat_result) -> None:
    # Only root may give a file away, and some file systems have no owners or modes.
    for owner in (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync_directory(directory: str) -> None:
    try:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as failure:
        # Not every directory can be opened, or synchronised.
        if failure.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
