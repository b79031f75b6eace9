"""The trial that this process is running. Ray gives each a process of its own."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recurd.errors import FailedPreconditionError


@dataclass
class Attempt:
    """One call of a trial's function, on one daemon."""

    address: str
    release: Callable[[], None]  # of its place and its models; it may be called twice
    has_fitted: bool = False
    has_reported: bool = False
    was_stopped: bool = False


attempt: Attempt | None = None


class ReleasesWhenStopped:
    """Mixed into Tune's class for a trial, whose process ends without waiting for the function."""

    def cleanup(self) -> None:
        try:
            super().cleanup()  # type: ignore[misc]
        finally:
            if last := attempt:
                last.was_stopped = True
                last.release()


def ray_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as failure:
        raise FailedPreconditionError(
            f"recurd.tune needs Ray Tune ({failure})", 'Run: pip install "ray[tune]"'
        ) from None
