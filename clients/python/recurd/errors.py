"""What can go wrong. Every error states its cause and a remedy."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType

from recurd._text import plain


class Error(Exception):
    """The base of every error that recurd raises."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        self.cause, self.remedy = plain(cause), plain(remedy)
        super().__init__(self.cause, self.remedy)

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}".rstrip()

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: its usual traceback, of the user's frames alone."""
        shell = sys.modules["IPython"].get_ipython()
        self.__traceback__ = frames = users_frames(self.__traceback__)
        return list(shell.InteractiveTB.structured_traceback(type(self), self, frames))


class InvalidArgumentError(Error, ValueError):
    """The model, an argument or the data is wrong."""


class UnsupportedError(InvalidArgumentError):
    """Keras may accept this, but recurd does not."""


class UnavailableError(Error, ConnectionError):
    """The daemon cannot be reached or started."""


class AccessError(Error):
    """The daemon refused the token or the certificate, or cannot itself be trusted."""


class NotFoundError(Error):
    """The daemon no longer has the model."""


class FailedPreconditionError(Error):
    """The model or the device is not in a state to do this."""


class AbortedError(Error):
    """The work was cut short, for instance because the device's worker died."""


class InternalError(Error):
    """The daemon's device or disk failed."""


class FileError(Error, OSError):
    """A file on this machine cannot be read or written. It is also the usual kind of OSError."""

    def __reduce__(self) -> tuple[object, ...]:
        facts = {name: getattr(self, name) for name in ("errno", "strerror", "filename")}
        return type(self), (self.cause, self.remedy), facts


class ResourceExhaustedError(Error):
    """The work does not fit. The numbers are 0 when the limit was not one of memory."""

    needed_bytes = 0
    available_bytes = 0
    largest_batch = 0  # That would fit, where a step is too large and a smaller one is not.
    fits_later = False


class NonFiniteError(Error, ArithmeticError):
    """A loss or gradient was NaN or infinite. The model keeps the weights from before `step`."""

    step = 0


class WaitTimeoutError(Error, TimeoutError):
    """A job had not ended in the time given. It goes on."""


class DeviceWarning(RuntimeWarning):
    """The daemon could not use a device, or switched off one of its paths."""


class SecurityWarning(RuntimeWarning):
    """A token crosses the network without TLS."""


# The following are also instances of a built-in type that Python or Keras's users rely on.


class MissingNameError(UnsupportedError, AttributeError):
    """So that `hasattr` works."""


class BadIndexError(InvalidArgumentError, IndexError):
    """So that iteration ends."""


class NoLengthError(InvalidArgumentError, TypeError):
    """So that `list` and NumPy do without one."""


class WrongArgumentError(InvalidArgumentError, TypeError):
    """Python or NumPy refused an argument that no check of ours had looked at."""


class NotCompiledError(FailedPreconditionError, ValueError):
    """As Keras's is."""


class MissingMethodError(UnsupportedError, NotImplementedError):
    """A user's subclass lacks a method."""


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


def is_ours(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("recurd", "keras_recurd", "keras", "torch", "contextlib")


def shows_every_frame() -> bool:
    return bool(os.environ.get("RECURD_TRACEBACK"))


def users_frames(traceback: TracebackType | None) -> TracebackType | None:
    if shows_every_frame():
        return traceback
    kept = []
    while traceback:
        kept += [] if is_ours(traceback.tb_frame) else [traceback]
        traceback = traceback.tb_next
    for each in reversed(kept):
        traceback = TracebackType(traceback, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return traceback
