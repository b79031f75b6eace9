"""Starts a daemon for the benchmark alone."""

import contextlib
import os
import select
import subprocess
import tempfile
from collections.abc import Iterator

# An OpenCL driver may have to compile the kernels first.
START_LIMIT_SECONDS = 300
STOP_LIMIT_SECONDS = 10
ANNOUNCEMENT = "listening on "


class DaemonError(Exception):
    """The daemon did not come up."""


@contextlib.contextmanager
def running_daemon(device: str, *flags: str, tcp: bool = False) -> Iterator[str]:
    """Runs RECURD_BINARY on a unix socket, or on a loopback port, and gives its address."""
    binary = os.environ.get("RECURD_BINARY", "recurd")
    with tempfile.TemporaryDirectory(prefix="recurd-") as directory:
        listen = ["127.0.0.1:0", "--auth", "none"] if tcp else [f"unix:{directory}/socket"]
        command = [binary, "serve", "--device", device, "--state-dir", directory, *flags]
        command += ["--listen", *listen]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                spoke, _, _ = select.select([process.stdout], [], [], START_LIMIT_SECONDS)
                line = process.stdout.readline() if spoke else ""
                if not line.startswith(ANNOUNCEMENT):
                    raise DaemonError(f"{binary} did not start serving on {device}")
                yield line.removeprefix(ANNOUNCEMENT).strip()
            finally:
                process.terminate()
                try:
                    process.wait(STOP_LIMIT_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()
