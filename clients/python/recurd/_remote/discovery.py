"""Decides which daemon new models go to."""

from __future__ import annotations

import os
import socket
import stat
import threading

from recurd._remote.connection import Connection
from recurd._remote.patience import say
from recurd._remote.private import PrivateDaemon
from recurd.errors import AccessError, InvalidArgumentError

_lock = threading.RLock()
_current: Connection | None = None


def connect(
    address: str | None = None,
    token: str | None = None,
    *,
    timeout: float = 10.0,
    upload: bool = True,
) -> Connection:
    """Chooses the daemon for models that have not yet been used.

    `address` is "HOST:PORT" or "unix:PATH", by default RECURD_ADDRESS; it has `timeout` seconds to
    answer. With neither, this uses the machine's daemon, or else starts a private one. Unless
    `upload` is false, arrays that would be sent more than once are stored on the daemon's disk.
    """
    global _current
    address = address or os.environ.get("RECURD_ADDRESS")
    token = token or os.environ.get("RECURD_TOKEN")
    if token and not (token.isascii() and token.isprintable()):
        raise InvalidArgumentError(
            "The token holds a character that no token has", "Copy it again, without a line break."
        )
    with _lock:
        if address:
            _current = Connection(_checked(address), token, timeout)
        else:
            _current = _connect_locally(token, timeout)
        _current.uploads.automatic = upload
        return _current


def current_connection() -> Connection:
    with _lock:
        return _current if _current and _current.usable else connect()


def _checked(address: str) -> str:
    host, _, port = address.rpartition(":")
    if address.startswith("unix:") or (host and "/" not in host and port.isdigit()):
        return address
    raise InvalidArgumentError(f"{address!r} is not an address", "Write HOST:PORT or unix:PATH.")


def _connect_locally(token: str | None, timeout: float) -> Connection:
    path = _default_socket()
    if _is_listening(path):
        connection = Connection(f"unix:{path}", token, timeout)
        news = f"using this machine's daemon at {connection.address}"
    elif _current and _current.is_private and _current.usable:
        return _current
    else:
        daemon = PrivateDaemon()
        connection = Connection(daemon.address, None, timeout, daemon)
        news = "no daemon is running, so a private one was started; it ends with this program"
    say(news)
    return connection


def _default_socket() -> str:
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    directory = os.path.join(runtime, "recurd") if runtime else f"/tmp/recurd-{os.getuid()}"
    return os.path.join(directory, "recurd.sock")


def _is_listening(path: str) -> bool:
    directory = os.path.dirname(path)
    try:
        found = os.lstat(directory)
    except OSError:
        return False
    # Anyone can make a directory in /tmp, and would then be sent this user's data and token.
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise AccessError(
            f"{directory} is not a directory that you own and only you can write to",
            "Remove it, or name a daemon with RECURD_ADDRESS.",
        )
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(path)
        except OSError:
            return False
    return True
