"""A daemon that belongs to this process and ends with it."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import tempfile

from recurd._transport.program import find_program
from recurd.errors import UnavailableError

_MAX_SOCKET_DIRECTORY_BYTES = 64  # A socket's whole path must fit in 107.
_EXIT_SECONDS = 10.0

# Python warns if a process that it has not seen end is dropped.
_exiting: list[subprocess.Popen[bytes]] = []


def _is_in_memory(directory: str) -> bool:
    """Whether its files are on tmpfs or ramfs."""
    device = os.stat(directory).st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", errors="replace") as mounts:
        for line in mounts:
            if line.split()[2] == number:
                return line.partition(" - ")[2].split()[0] in ("tmpfs", "ramfs")
    return False


def _state_parent() -> str:
    """Data sets and parked models go there, and on tmpfs they would take memory."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usable = [
        directory
        for directory in (tempfile.gettempdir(), "/var/tmp", cache, "/tmp")
        if len(os.fsencode(directory)) <= _MAX_SOCKET_DIRECTORY_BYTES
        and "," not in directory
        and os.path.isdir(directory)
        and os.access(directory, os.W_OK | os.X_OK)
    ]
    return min(usable, key=_is_in_memory, default="/tmp")


class PrivateDaemon:
    """It watches its standard input, which closes however this process ends."""

    def __init__(self) -> None:
        binary, environment = find_program()
        self._directory = tempfile.mkdtemp(prefix="recurd-private-", dir=_state_parent())
        self.address = f"unix:{self._directory}/recurd.sock"
        command = [binary, "serve", "--private", "--listen", self.address]
        command += ["--state-dir", self._directory]
        with tempfile.TemporaryFile() as log:
            try:
                # In its own session, Ctrl-C interrupts the fit and not the daemon.
                self._process = subprocess.Popen(
                    command,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as failure:
                os.rmdir(self._directory)
                raise UnavailableError(
                    f"{binary} cannot be run: {failure.strerror}", "Set RECURD_BINARY to recurd."
                ) from None
            assert self._process.stdout
            if not self._process.stdout.readline().startswith(b"listening on "):
                self.stop()
                log.seek(0)
                said = log.read().decode(errors="replace").strip() or "it gave no reason"
                raise UnavailableError(
                    f"The private daemon, {binary}, did not start: {said}",
                    "Or set RECURD_ADDRESS to a running daemon.",
                )

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop_without_waiting(self) -> None:
        """A finalizer may call this at any point. The daemon removes its own directory."""
        if self._process.stdin and not self._process.stdin.closed:
            self._process.stdin.close()
            _exiting.append(self._process)

    def stop(self) -> None:
        if self._process.stdin and self._process.stdin.closed:
            return
        # Closes its input and waits. A forked child may still hold the pipe open, hence the signal.
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._directory, ignore_errors=True)
