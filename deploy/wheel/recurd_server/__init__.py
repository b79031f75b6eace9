"""The daemon that a wheel has brought, and the `recurd` command that runs it."""

from __future__ import annotations

import os
import sys


def program() -> str | None:
    """None where the repository was installed on a system that the daemon is not built for."""
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", "recurd")
    return path if os.path.isfile(path) else None


def environment() -> dict[str, str]:
    """This process's, changed so that the daemon tries this Python's NVIDIA wheels first."""
    directories = [
        directory
        for directory in sys.path
        if os.path.isabs(directory) and os.path.isdir(os.path.join(directory, "nvidia"))
    ]
    if os.environ.get("RECURD_CUDA_PATH") or not directories:
        return dict(os.environ)
    # The colon at the end stands for the usual places.
    return {**os.environ, "RECURD_CUDA_PATH": ":".join(directories) + ":"}


def main() -> None:
    path = program()
    if not path:
        sys.exit(
            "This installation has only recurd's client, since the daemon is built for x86-64 "
            "Linux. Set RECURD_ADDRESS to a daemon on such a machine."
        )
    try:
        os.execve(path, ["recurd", *sys.argv[1:]], environment())
    except OSError as failure:
        sys.exit(f"{path} cannot be run: {failure.strerror}. Install it where programs may run.")
