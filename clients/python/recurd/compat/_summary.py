"""`tf.summary`: scalars for TensorBoard."""

from __future__ import annotations

import contextlib
import contextvars
import os
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from recurd._display.tensorboard import EventFile, Scalar
from recurd.errors import InvalidArgumentError

_default: contextvars.ContextVar[tuple[EventFile, Any] | None] = contextvars.ContextVar(
    "writer", default=None
)


class SummaryWriter:
    def __init__(self, file: EventFile) -> None:
        self._file = file

    @contextlib.contextmanager
    def as_default(self, step: Any = None) -> Iterator[SummaryWriter]:
        token = _default.set((self._file, step))
        try:
            yield self
        finally:
            _default.reset(token)

    def set_as_default(self, step: Any = None) -> None:
        _default.set((self._file, step))

    def flush(self) -> None:
        """Each scalar is in the file as soon as it is written."""

    close = flush


def create_file_writer(
    logdir: str | os.PathLike[str], filename_suffix: str = ".v2"
) -> SummaryWriter:
    return SummaryWriter(EventFile(logdir, filename_suffix))


def scalar(name: str, data: Any, step: Any = None) -> bool:
    """False, as in TensorFlow, if no writer is the default."""
    writer = _default.get()
    if writer is None:
        return False
    step, value = writer[1] if step is None else step, np.asarray(data, np.float32)
    if step is None or value.size != 1:
        raise InvalidArgumentError(
            f"The summary {name!r} has the step {step} and the shape {value.shape}",
            "Give a `step`, and a single number.",
        )
    writer[0].add(Scalar(name, value.item(), int(step), time.time()))
    return True
