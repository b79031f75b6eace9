"""The errors that mean that a workspace may have lost what the client had seen applied."""

from __future__ import annotations

from recurd.errors import AbortedError, Error, InternalError, NotFoundError


def rolled_back(step: int) -> AbortedError:
    return AbortedError(
        "The daemon or its worker crashed, and the model went back to its last snapshot, "
        f"taken at training step {step}",
        "Call its load_weights or set_weights, or its accept_rollback() to go on from that step.",
    )


def is_gone(failure: BaseException) -> bool:
    """The workspace no longer exists, or cannot be read."""
    if isinstance(failure, NotFoundError):
        return "no workspace" in failure.cause or "open the snapshot" in failure.cause
    return (
        isinstance(failure, InternalError)
        and "is damaged" in failure.cause
        and "snapshot" in failure.cause
    )


def gone(failure: Error) -> Error:
    return type(failure)(
        failure.cause, "Call the model's load_weights or set_weights, or build it again."
    )


def is_sign_of_crash(failure: BaseException) -> bool:
    """The position has gone back, or a graph or a variable that the client made is missing."""
    signs = (
        "went back to its last snapshot",
        "workspace has no graph",
        "workspace has no variable",
    )
    return isinstance(failure, Error) and any(each in failure.cause for each in signs)


def nothing_lost() -> AbortedError:
    return AbortedError(
        "The daemon or its worker crashed, which cut the call short",
        "The model has lost no step that was reported. Make the call again.",
    )
