"""Trains recurrent networks on a recurd daemon: `import recurd as keras`.

Keras itself is imported when one of its names is first used.
"""

import importlib
import sys
from typing import Any

from recurd._aliases import KERAS_NAMES, AliasFinder, look_up
from recurd._jobs.job import Job, job, jobs
from recurd._jobs.status import JobStatus
from recurd._keras import BackendChooser
from recurd._published.model import PublishedModel, model, published_models
from recurd._tape.tape import GradientTape
from recurd._tracer.tensor import Tensor
from recurd._transport.connection import Connection
from recurd._transport.discovery import connect
from recurd._transport.status import DaemonStatus
from recurd._version import __version__
from recurd.errors import (
    AbortedError,
    AccessError,
    DeviceWarning,
    Error,
    FailedPreconditionError,
    FileError,
    InternalError,
    InvalidArgumentError,
    MissingNameError,
    NonFiniteError,
    NotFoundError,
    ResourceExhaustedError,
    SecurityWarning,
    UnavailableError,
    UnsupportedError,
    WaitTimeoutError,
)

__all__ = [
    "AbortedError",
    "AccessError",
    "Connection",
    "DaemonStatus",
    "DeviceWarning",
    "Error",
    "FailedPreconditionError",
    "FileError",
    "GradientTape",
    "InternalError",
    "InvalidArgumentError",
    "Job",
    "JobStatus",
    "NonFiniteError",
    "NotFoundError",
    "PublishedModel",
    "ResourceExhaustedError",
    "SecurityWarning",
    "Tensor",
    "UnavailableError",
    "UnsupportedError",
    "WaitTimeoutError",
    "__version__",
    "connect",
    "job",
    "jobs",
    "model",
    "published_models",
]

_SUBMODULES = ("compat", "data", "torch", "tune")
_REMEDIES = dict.fromkeys(
    ["from_keras", "to_keras"], "Leave the call out: recurd's models are Keras's own."
)

sys.meta_path[:0] = [BackendChooser(), AliasFinder()]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"recurd.{name}")
    if name not in KERAS_NAMES:
        remedy = _REMEDIES.get(name, "It has Keras 3's names, and those in dir(recurd).")
        raise MissingNameError(f"recurd has no `{name}`", remedy)
    return globals().setdefault(name, look_up(name))


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, *KERAS_NAMES]
