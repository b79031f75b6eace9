"""Starts the user's own daemon, for jobs, which a private daemon would lose with its program.

It is what `recurd serve` starts, with the default socket and state directory, so later programs
find it. It exits by itself once it has no job to run and no program holds a `ClientLock`. Its jobs
stay in the state directory, and the next program that asks for one starts it again.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import weakref
from typing import BinaryIO

from recurd._display.console import say
from recurd._transport.local_sockets import find_own_socket
from recurd._transport.program import find_program
from recurd.errors import UnavailableError

with contextlib.suppress(ImportError):  # Windows lacks it, and has no daemon either.
    import fcntl

# The daemon knows the first two by the same names.
_DATABASE, _CLIENT_LOCK, _LOG = "recurd.db", "clients.lock", "daemon.log"
_MAX_OLD_LOG_BYTES = 1 << 20
# They would move its socket, or are meant for the service that this program is part of.
_NOT_INHERITED = ("RECURD_LISTEN", "RECURD_SOCKET_MODE", "NOTIFY_SOCKET", "WATCHDOG_USEC")
_REMEDY = (
    "Set RECURD_ADDRESS to a daemon that is running, or RECURD_STATE_DIR to a directory that you "
    "can write to and no daemon is using."
)


def state_directory() -> str:
    parent = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.environ.get("RECURD_STATE_DIR") or os.path.join(parent, "recurd"))


def may_hold_jobs() -> bool:
    return os.path.exists(os.path.join(state_directory(), _DATABASE))


class ClientLock:
    """While a program has one, a daemon that `start` started stays. If that is already on its way
    out, making one waits until it has gone."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self.release = weakref.finalize(self, _close_all, self._descriptors)
        # Without the file, no such daemon has ever run.
        with contextlib.suppress(OSError):
            path = os.path.join(state_directory(), _CLIENT_LOCK)
            self._descriptors.append(os.open(path, os.O_RDONLY))
            fcntl.flock(self._descriptors[0], fcntl.LOCK_SH)


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def start() -> str:
    """The path of its socket. Of programs that call this together, only one starts a daemon."""
    binary, environment = find_program()
    directory = state_directory()
    path = os.path.join(directory, _LOG)
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        _open_private(os.path.join(directory, _CLIENT_LOCK)).close()
        # Opened twice, since the daemon would share a lock on the one that it inherits.
        with _open_private(path) as turn, _open_private(path) as log:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if found := find_own_socket():
                return found
            failure = _launch(binary, environment, directory, log)
    except OSError as refusal:
        failure = f"{refusal.filename or directory}: {refusal.strerror}"
    found = None if failure else find_own_socket()
    if not found:
        raise UnavailableError(
            "Jobs need a daemon that outlasts this program, and one cannot be started: "
            + (failure or "its config file has it listen where this program does not look"),
            _REMEDY,
        )
    say(f"started your own daemon, for jobs; it exits when it is not needed, and logs to {path}")
    return found


def _open_private(path: str) -> BinaryIO:
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def _launch(binary: str, environment: dict[str, str], directory: str, log: BinaryIO) -> str:
    """Why it did not start, or nothing."""
    if log.seek(0, os.SEEK_END) > _MAX_OLD_LOG_BYTES:
        log.truncate(0)
    earlier = log.seek(0, os.SEEK_END)
    command = [binary, "serve", "--exit-when-unused", "--state-dir", directory]
    # The shell exits at once, so the daemon is no child of ours, and what ends this program's
    # process tree, as Jupyter does with a kernel's, does not reach it.
    with subprocess.Popen(
        ["/bin/sh", "-c", '"$@" &', "sh", *command, "--http-listen", "none"],
        env={name: value for name, value in environment.items() if name not in _NOT_INHERITED},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=log,
        start_new_session=True,
    ) as shell:
        assert shell.stdout
        if shell.stdout.readline().startswith(b"listening on "):
            return ""
    log.seek(earlier)
    return log.read().decode(errors="replace").strip() or "it gave no reason"
