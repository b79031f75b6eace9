"""Finds the daemon's program, for the client to start."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys

from recurd.errors import UnavailableError


def find_program() -> tuple[str, dict[str, str]]:
    """The program, and the environment to run it in."""
    binary, environment = _find_binary()
    # The daemon looks for NVIDIA's wheels in the environments on PATH, and a notebook's own
    # environment is often not there.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    return binary, {**environment, "PATH": path}


def _find_binary() -> tuple[str, dict[str, str]]:
    named = os.environ.get("RECURD_BINARY")
    # A notebook's own environment is often not on PATH.
    with contextlib.suppress(ImportError):
        import recurd_server  # noqa: PLC0415 - It is optional.

        if not named and (binary := recurd_server.program()):
            return binary, recurd_server.environment()
    if binary := shutil.which(named or "recurd"):
        return binary, dict(os.environ)
    if named:
        raise UnavailableError(
            f"RECURD_BINARY names {named}, which is not a program", "Correct it, or unset it."
        )
    raise UnavailableError(
        "No daemon is running on this machine, and there is no `recurd` on PATH to start",
        "Install the recurd-server wheel, or set RECURD_BINARY to the program, or RECURD_ADDRESS "
        "to a running daemon.",
    )
