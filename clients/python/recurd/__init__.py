"""Trains recurrent networks on a recurd daemon: `import recurd as keras`."""

from recurd import (
    activations,
    callbacks,
    data,
    initializers,
    layers,
    losses,
    models,
    optimizers,
    utils,
)
from recurd._remote.connection import Connection
from recurd._remote.discovery import connect
from recurd._variable import Variable
from recurd._version import __version__
from recurd.errors import (
    AbortedError,
    AccessError,
    DeviceWarning,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NonFiniteError,
    NotFoundError,
    ResourceExhaustedError,
    UnavailableError,
    UnsupportedError,
)
from recurd.layers import Input
from recurd.models import Model, Sequential

__all__ = [
    "AbortedError",
    "AccessError",
    "Connection",
    "DeviceWarning",
    "Error",
    "FailedPreconditionError",
    "Input",
    "InternalError",
    "InvalidArgumentError",
    "Model",
    "NonFiniteError",
    "NotFoundError",
    "ResourceExhaustedError",
    "Sequential",
    "UnavailableError",
    "UnsupportedError",
    "Variable",
    "__version__",
    "activations",
    "callbacks",
    "connect",
    "data",
    "initializers",
    "layers",
    "losses",
    "models",
    "optimizers",
    "utils",
]
