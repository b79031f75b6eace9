"""What can go wrong. Every error states its cause and a remedy."""

from __future__ import annotations

import os
import sys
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
    """The work does not fit. The figures are 0 when the limit was not one of memory."""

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


def is_ours(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.startswith("recurd.") or module == "contextlib"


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
