"""Decides which daemon new models go to."""

from __future__ import annotations

import numbers
import os
import sys
import threading

from recurd._display.console import say
from recurd._reporting import briefly
from recurd._transport import own_daemon
from recurd._transport.connection import Connection, check_not_forked
from recurd._transport.local_sockets import find_machines_socket, find_own_socket
from recurd._transport.private import PrivateDaemon
from recurd._transport.routes import INSECURE_SCHEME, TLS_SCHEME
from recurd._transport.rpc import TIMEOUT_SECONDS
from recurd._transport.tls import FileName, Tls
from recurd._transport.tokens import Secret, as_pasted, token_from_environment
from recurd.errors import InvalidArgumentError, UnavailableError

_TIMEOUT_SECONDS = 10.0
_LOCAL_DAEMONS = (("your own", find_own_socket), ("this machine's", find_machines_socket))

_lock = threading.RLock()
_current: Connection | None = None
# Of the user's own daemon, once this program has looked there for jobs.
_own_address = ""


@briefly
def connect(
    address: str | None = None,
    token: str | None = None,
    *,
    ca: FileName | bytes | None = None,
    cert: FileName | None = None,
    key: FileName | None = None,
    timeout: float = _TIMEOUT_SECONDS,
    patience: float = TIMEOUT_SECONDS,
    upload: bool = True,
) -> Connection:
    """Chooses the daemon for models that have not yet been used.

    `address` is "HOST:PORT", "tls://HOST:PORT" or "unix:PATH". `ca` is the certificate to trust,
    as a path or as PEM text, and `cert` and `key` are the paths of the client's own; each turns TLS
    on. Those four and `token` default to RECURD_ADDRESS, RECURD_CA and so on. With no address, this
    uses a daemon on this machine, or else starts a private one.

    If RECURD_ADDRESS is set, RECURD_TOKEN goes to no other address. Beyond loopback a token needs
    TLS, unless the address is written "insecure://HOST:PORT".

    The daemon has `timeout` seconds to answer, and `patience` seconds to come back if it is lost
    later. Unless `upload` is false, arrays that would be sent more than once are stored there.
    """
    global _current
    check_not_forked()
    token = as_pasted(token)
    for name, seconds in (("timeout", timeout), ("patience", patience)):
        if not isinstance(seconds, numbers.Real) or not seconds >= 0:
            raise InvalidArgumentError(f"`{name}` is {seconds!r}", "Give a number of seconds.")
    address = (address or os.environ.get("RECURD_ADDRESS", "")).strip()
    tls = _choose_tls(address, ca, cert, key)
    with _lock:
        if address:
            token = token or token_from_environment(address)
            _current = Connection(address, token, timeout, tls=tls, patience=patience)
        else:
            _current = _find_local(token, timeout, patience) or _private(timeout, patience)
        _current.uploads.automatic = upload
        return _current


def current_connection() -> Connection:
    with _lock:
        return _current if _current and _current._usable else connect()


def lasting_connection() -> Connection:
    """As `current_connection`, but the user's own daemon takes the place of a private one.

    New models then go there too. The private one ends when its last model does.
    """
    global _current, _own_address
    with _lock:
        before = _current if _current and _current._usable else None
        if before and not before.is_private:
            # It may have been stopped. The connection finds the new one by itself.
            if before.address == _own_address and not find_own_socket():
                own_daemon.start()
            return before
        if not before and os.environ.get("RECURD_ADDRESS", "").strip():
            return connect()
        check_not_forked()
        timeout = before._timeout if before else _TIMEOUT_SECONDS
        patience = before._patience if before else TIMEOUT_SECONDS
        _current = _find_local(None, timeout, patience) or Connection(
            f"unix:{own_daemon.start()}", None, timeout, patience=patience
        )
        _own_address = f"unix:{find_own_socket()}"
        _current.uploads.automatic = before.uploads.automatic if before else True
        return _current


def connection_with_jobs() -> Connection:
    """Where to look for jobs. The user's own daemon may have exited since it ran them."""
    return lasting_connection() if own_daemon.may_hold_jobs() else current_connection()


def _choose_tls(
    address: str, ca: FileName | bytes | None, cert: FileName | None, key: FileName | None
) -> Tls | None:
    if not address or address.startswith(("unix:", INSECURE_SCHEME)):
        if ca or cert or key:
            raise InvalidArgumentError(
                "TLS is for an address that is written HOST:PORT or tls://HOST:PORT",
                "Give one of those, or leave out `ca`, `cert` and `key`.",
            )
        return None
    ca = os.environ.get("RECURD_CA") if ca is None else ca
    if cert is None:
        cert, key = os.environ.get("RECURD_CERT"), key or os.environ.get("RECURD_KEY")
    elif cert and key is None:
        key = os.environ.get("RECURD_KEY")
    return Tls(ca, cert, key) if ca or cert or key or address.startswith(TLS_SCHEME) else None


def _find_local(token: Secret | None, timeout: float, patience: float) -> Connection | None:
    if not sys.platform.startswith("linux"):
        raise UnavailableError(
            "recurd needs the address of a daemon, since the daemon runs only on Linux",
            'Call recurd.connect("HOST:PORT") first, or set RECURD_ADDRESS.',
        )
    # Otherwise a daemon could be found just as it decides to exit.
    lock = own_daemon.ClientLock()
    try:
        for whose, find in _LOCAL_DAEMONS:
            if path := find():
                connection = Connection(f"unix:{path}", token, timeout, patience=patience)
                say(f"using {whose} daemon at {connection.address}")
                return connection
    finally:
        lock.release()
    return None


def _private(timeout: float, patience: float) -> Connection:
    if _current and _current.is_private and _current._usable:
        return _current
    daemon = PrivateDaemon()
    connection = Connection(daemon.address, None, timeout, daemon, patience=patience)
    say("no daemon is running, so a private one was started; it ends with this program")
    return connection
