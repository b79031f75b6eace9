"""Trains recurrent networks on a recurd daemon: `import recurd as keras`."""

from recurd import (
    activations,
    backend,
    callbacks,
    constraints,
    data,
    datasets,
    initializers,
    layers,
    losses,
    metrics,
    models,
    ops,
    optimizers,
    preprocessing,
    random,
    regularizers,
    saving,
    tune,
    utils,
)
from recurd._jobs.job import Job, job, jobs
from recurd._jobs.status import JobStatus
from recurd._tracer.symbolic import KerasTensor
from recurd._tracer.tape import GradientTape
from recurd._tracer.tensor import Tensor
from recurd._tracer.variable import Variable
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
    NonFiniteError,
    NotFoundError,
    ResourceExhaustedError,
    SecurityWarning,
    UnavailableError,
    UnsupportedError,
    WaitTimeoutError,
)
from recurd.layers import Input, Layer
from recurd.models import Model, Sequential
from recurd.models import _job_models as _job_models
from recurd.saving import from_keras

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
    "Input",
    "InternalError",
    "InvalidArgumentError",
    "Job",
    "JobStatus",
    "KerasTensor",
    "Layer",
    "Model",
    "NonFiniteError",
    "NotFoundError",
    "ResourceExhaustedError",
    "SecurityWarning",
    "Sequential",
    "Tensor",
    "UnavailableError",
    "UnsupportedError",
    "Variable",
    "WaitTimeoutError",
    "__version__",
    "activations",
    "backend",
    "callbacks",
    "connect",
    "constraints",
    "data",
    "datasets",
    "from_keras",
    "initializers",
    "job",
    "jobs",
    "layers",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "preprocessing",
    "random",
    "regularizers",
    "saving",
    "tune",
    "utils",
]
