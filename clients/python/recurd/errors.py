"""What can go wrong. Every error states its cause and a remedy."""

from __future__ import annotations


class Error(Exception):
    """The base of every error that recurd raises."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}".rstrip()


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
