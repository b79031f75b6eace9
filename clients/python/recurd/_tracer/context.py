"""What the running thread is in the middle of: a trace, a layer's scope, a training step."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from typing import TYPE_CHECKING

from recurd.errors import InvalidArgumentError

if TYPE_CHECKING:
    from recurd._ops._following import MaskFollower
    from recurd._tape.deferred_step import DeferredStep
    from recurd._tracer.trace import Trace


class _Context(threading.local):
    trace: Trace | None = None
    # The step that tapes have recorded. Inside a tape's block it is also the trace.
    deferred: DeferredStep | None = None
    # The names of the layers being called or built, each followed by a slash.
    scope = ""
    # What products may round their factors to. None leaves that to the daemon.
    precision: str | None = None
    # The same, for the layers that are called from here and have no mixed policy.
    unmixed_precision: str | None = None
    # Set in code that does not say what becomes of its inputs' masks.
    follower: MaskFollower | None = None


context = _Context()

_LIBRARIES = ("recurd", "numpy", "keras", "keras_recurd", "torch")

_revision = 0


def invalidate_graphs() -> None:
    """Has every model traced again, after a change that traced code may depend on."""
    global _revision
    _revision += 1


def revision() -> int:
    return _revision


class changed(contextlib.ContextDecorator):
    """Sets some of the context's attributes for a while."""

    def __init__(self, **values: object) -> None:
        self._values = values

    def _recreate_cm(self) -> changed:
        return changed(**self._values)

    def __enter__(self) -> None:
        self._before = {name: getattr(context, name) for name in self._values}
        vars(context).update(self._values)

    def __exit__(self, *failure: object) -> None:
        vars(context).update(self._before)


def outside_trace() -> contextlib.AbstractContextManager[None]:
    """For code that runs once, on real values, though a trace set it off."""
    return changed(trace=None, follower=None)


def untraceable(what: str, remedy: str) -> InvalidArgumentError:
    """An error that quotes the innermost line of the user's own code."""
    paths = (getattr(sys.modules.get(name), "__file__", None) for name in _LIBRARIES)
    folders = tuple(os.path.dirname(path) + os.sep for path in paths if path)
    frames = [each for each in traceback.extract_stack() if not each.filename.startswith(folders)]
    if not frames:
        return InvalidArgumentError(what, remedy)
    frame = frames[-1]
    quote = f", `{frame.line}`" if frame.line else ""
    return InvalidArgumentError(f"{frame.filename}, line {frame.lineno}{quote}: {what}", remedy)
