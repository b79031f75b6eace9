"""The certificates that a connection trusts and presents."""

from __future__ import annotations

import contextlib
import os
import ssl
import stat
import sys
from pathlib import Path
from typing import NoReturn

import grpc

from recurd.errors import AccessError, InvalidArgumentError

FileName = str | os.PathLike[str]

_PEM_MARK = "-----BEGIN "
_MAX_FILE_BYTES = 4 << 20


class Tls:
    """Without `ca` it trusts the system's roots. Without `key`, `cert` holds the key too."""

    def __init__(self, ca: FileName | bytes | None, cert: FileName | None, key: FileName | None):
        if key and not cert:
            raise InvalidArgumentError(
                "`key` was given without `cert`", "Give both, or set RECURD_CERT and RECURD_KEY."
            )
        self.has_own_roots, self.has_certificate = bool(ca), bool(cert)
        # For probes. Unlike gRPC, it says what is wrong with a certificate.
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.context.set_alpn_protocols(["h2"])
        roots = self._trust(ca) if ca else self._trust_the_system()
        identity = self._present(cert, key or cert) if cert else (None, None)
        self.credentials = grpc.ssl_channel_credentials(roots.encode() or None, *identity)

    def _trust(self, ca: FileName | bytes) -> str:
        text = ca.decode("ascii", "replace") if isinstance(ca, bytes) else os.fspath(ca)
        if _PEM_MARK not in text:
            _check_permissions("ca", text)
            text = _read("ca", text).decode("ascii", "replace")
        # As it may be pasted: indented, or on one line with escapes.
        lines = (line.strip() for line in text.replace("\\n", "\n").splitlines())
        pem = "".join(f"{line}\n" for line in lines if line and line.isascii())
        try:
            self.context.load_verify_locations(cadata=pem)
        except (ssl.SSLError, ValueError):
            raise InvalidArgumentError(
                "`ca` (or RECURD_CA) holds no certificate that can be read",
                "Give the daemon's certificate in PEM, from its BEGIN line to its END line.",
            ) from None
        return pem

    def _trust_the_system(self) -> str:
        """Empty where Python finds none, and gRPC then uses those that it comes with."""
        self.context.load_default_certs()
        if bundle := ssl.get_default_verify_paths().cafile:
            return _read("ca", bundle).decode("ascii", "ignore")
        return "".join(map(ssl.DER_cert_to_PEM_cert, self.context.get_ca_certs(binary_form=True)))

    def _present(self, cert: FileName, key: FileName) -> tuple[bytes, bytes]:
        _check_permissions("cert", cert)
        _check_permissions("key", key)
        chain = _read("cert", cert)
        try:
            self.context.load_cert_chain(_found("cert", cert), _found("key", key), _no_password)
        except ssl.SSLError:
            raise InvalidArgumentError(
                f"{cert} and {key} are not a certificate and its key, in PEM",
                "Give the pair that was made together, as `cert` and `key`.",
            ) from None
        except OSError as failure:
            raise _unreadable("key", key, failure) from None
        return _read("key", key), chain


def _no_password() -> NoReturn:
    raise InvalidArgumentError(
        "`key` is encrypted", "Decrypt it with `openssl pkey`, to a file that only you can read."
    )


def _found(argument: str, name: FileName) -> Path:
    # It may be a key, so it is not quoted.
    if "\n" in os.fspath(name) or _PEM_MARK in os.fspath(name):
        remedy = ", or PEM text with its BEGIN line" if argument == "ca" else ""
        raise InvalidArgumentError(f"`{argument}` is not a file's name", f"Give a path{remedy}.")
    return Path(os.path.expanduser(name))


def _check_permissions(argument: str, name: FileName) -> None:
    """By the rules of src/base/permissions.c. Reading it reports any other trouble."""
    path = _found(argument, name)
    with contextlib.suppress(OSError):
        if _others_can_write(path):
            raise AccessError(
                f"Other users can write to {name}", "Check what it holds, and run chmod go-w on it."
            )


def _others_can_write(path: Path) -> bool:
    if sys.platform == "win32":
        return False  # Its modes say nothing of other users.
    import grp  # noqa: PLC0415 - Windows has neither.
    import pwd  # noqa: PLC0415

    found = path.stat()
    if not stat.S_ISREG(found.st_mode) or not found.st_mode & 0o022:
        return False
    if found.st_mode & stat.S_IWOTH:
        return True
    if sys.platform == "linux" and "system.posix_acl_access" in os.listxattr(path):
        return True
    try:
        group = grp.getgrgid(found.st_gid)
    except KeyError:
        return found.st_gid not in (os.getegid(), *os.getgroups())
    trusted = set()
    for user in (found.st_uid, os.geteuid()):
        with contextlib.suppress(KeyError):
            trusted.add(pwd.getpwuid(user).pw_name)
    return not {group.gr_name, *group.gr_mem} <= trusted


def _read(argument: str, name: FileName) -> bytes:
    try:
        with _found(argument, name).open("rb") as file:
            return file.read(_MAX_FILE_BYTES)
    except OSError as failure:
        raise _unreadable(argument, name, failure) from None


def _unreadable(argument: str, name: FileName, failure: OSError) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Cannot read {name}: {failure.strerror}",
        f"Correct `{argument}`, or RECURD_{argument.upper()}.",
    )
