"""Finds the sockets of daemons on this machine, by the rules of src/base/own_socket.c."""

from __future__ import annotations

import contextlib
import os
import socket
import stat
import struct

from recurd._display.console import say
from recurd.errors import AccessError

_MACHINE_SOCKET = "/run/recurd/recurd.sock"
_CREDENTIALS = struct.Struct("iII")


def find_machines_socket() -> str | None:
    path = os.environ.get("RECURD_MACHINE_SOCKET") or _MACHINE_SOCKET
    return None if _listener(path, None) is None else path


def find_own_socket() -> str | None:
    """Of a daemon's two sockets, the one that will outlast a logout."""
    runtime, lasting, user = os.environ.get("XDG_RUNTIME_DIR"), lasting_socket(), os.getuid()
    if not runtime:
        return None if _listener(lasting, user) is None else lasting
    first = _runtime_socket(runtime)
    process = _listener(first, user)
    # Anyone can make that directory in /tmp, which must not stop this user's work.
    with contextlib.suppress(AccessError):
        other = _listener(lasting, user)
        if other is not None and process in (None, other):
            return lasting
    return None if process is None else first


def is_own_socket(path: str) -> bool:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    return path == lasting_socket() or bool(runtime and path == _runtime_socket(runtime))


def _runtime_socket(runtime: str) -> str:
    return os.path.join(runtime, "recurd", "recurd.sock")


def lasting_socket() -> str:
    runtime, user = os.environ.get("XDG_RUNTIME_DIR"), os.getuid()
    name = f"-{_fnv1a(runtime):08x}" if runtime and runtime != f"/run/user/{user}" else ""
    return f"/tmp/recurd-{user}/recurd{name}.sock"


def _fnv1a(text: str) -> int:
    value = 0x811C9DC5
    for byte in os.fsencode(text):
        value = (value ^ byte) * 0x01000193 % 2**32
    return value


def _listener(path: str, owner: int | None) -> int | None:
    """The process that listens there: 0 if it cannot be told, and None if there is none."""
    directory = os.path.dirname(path)
    try:
        found = os.lstat(directory)
    except OSError:
        return None
    # Whoever can put a socket there would be sent this user's data.
    if (
        not stat.S_ISDIR(found.st_mode)
        or owner not in (None, found.st_uid)
        or found.st_mode & 0o022
    ):
        whose = "only its owner" if owner is None else "you own and only you"
        raise AccessError(
            f"{directory} is not a directory that {whose} can write to",
            "Correct or remove it, or name a daemon with RECURD_ADDRESS.",
        )
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except BlockingIOError:
            return 0  # Its backlog is full.
        except PermissionError:
            say(f"you may not open {path}; ask its admin if you are meant to use that daemon")
            return None
        except OSError:
            return None
        peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(peer)[0])
