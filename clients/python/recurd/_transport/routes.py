"""The way to a daemon: its address, whether TLS is used, and which proxy."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import urllib.parse

from recurd._transport.tls import Tls
from recurd.errors import InvalidArgumentError

TLS_SCHEME = "tls://"
INSECURE_SCHEME = "insecure://"
# In gRPC's order, and then in the capitals that it does not read.
_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY")
_EXCEPTION_VARIABLES = ("no_grpc_proxy", "no_proxy", "NO_PROXY")


def without_scheme(address: str) -> str:
    return address.removeprefix(TLS_SCHEME if address.startswith(TLS_SCHEME) else INSECURE_SCHEME)


def is_same_place(first: str, second: str) -> bool:
    """By their spelling: no name is looked up."""
    if first.startswith("unix:"):
        return first == second
    return without_scheme(first).lower() == without_scheme(second).lower()


def is_local(address: str) -> bool:
    host = without_scheme(address).rpartition(":")[0].strip("[]").lower()
    if address.startswith("unix:") or host.rstrip(".") == "localhost":
        return True
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return False
    return ip.is_loopback or ip.is_unspecified


class Proxy:
    """An HTTP proxy, which is asked to CONNECT. Its text leaves out its password."""

    def __init__(self, variable: str) -> None:
        self.variable = variable
        try:
            self._parse(os.environ[variable].strip())
        except ValueError:
            raise InvalidArgumentError(
                f"{variable} does not name an HTTP proxy, which is the only kind that gRPC can use",
                "Write http://HOST:PORT there, or add the daemon's host to no_proxy.",
            ) from None

    def __str__(self) -> str:
        return f"the proxy {self.host}:{self.port} (from {self.variable})"

    def _parse(self, text: str) -> None:
        parts = urllib.parse.urlsplit(text if "://" in text else f"http://{text}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError
        self.host, self.port = parts.hostname, parts.port or 80
        self.login = urllib.parse.unquote(parts.netloc.rpartition("@")[0])
        self.url = f"http://{parts.netloc.rstrip(':')}{'' if parts.port else ':80'}"


def _target_of(path: str) -> str:
    """gRPC reads it as a URI, and then as a list."""
    if "," in path:
        raise InvalidArgumentError(
            f"gRPC cannot reach {path}, since it holds a comma", "Use a socket with another path."
        )
    path = "/" + path.lstrip("/") if path.startswith("/") else path
    return "unix:" + urllib.parse.quote(os.fsencode(path))


class Route:
    def __init__(self, address: str, tls: Tls | None = None) -> None:
        self.address = address
        self.target = without_scheme(address)
        self.tls = tls
        self.path = address.removeprefix("unix:") if address.startswith("unix:") else None
        host, _, port = self.target.rpartition(":")
        is_tcp = host and "/" not in host and port.isdecimal() and int(port) < 65536
        if self.path is None and not is_tcp:
            # Without a colon it may be a token, given in the wrong place.
            subject = repr(address) if ":" in address else "A text without a port"
            raise InvalidArgumentError(
                f"{subject} is not an address", "Write HOST:PORT, tls://HOST:PORT or unix:PATH."
            )
        if self.path is not None and not hasattr(socket, "AF_UNIX"):
            raise InvalidArgumentError(
                f"{address} is a unix socket, which Python cannot open on this system",
                "Write HOST:PORT. An SSH tunnel can lead from a port to a daemon's socket.",
            )
        if self.path is not None:
            self.target = _target_of(self.path)
        self.host, self.port = (host.strip("[]"), int(port)) if self.path is None else ("", 0)
        self.proxy = None if is_local(address) else self._find_proxy()

    def __str__(self) -> str:
        return f"{self.address}, through {self.proxy}," if self.proxy else self.address

    def proxy_options(self) -> list[tuple[str, object]]:
        if not self.proxy:
            return [("grpc.enable_http_proxy", 0)]
        return [("grpc.enable_http_proxy", 1), ("grpc.http_proxy", self.proxy.url)]

    def _find_proxy(self) -> Proxy | None:
        variable = next((name for name in _PROXY_VARIABLES if os.environ.get(name)), None)
        exceptions = ",".join(os.environ.get(name, "") for name in _EXCEPTION_VARIABLES)
        if not variable or any(map(self._is_covered_by, exceptions.replace(",", " ").split())):
            return None
        return Proxy(variable)

    def _is_covered_by(self, exception: str) -> bool:
        """It is *, a network, or a host or domain with or without a port."""
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self.host) in ipaddress.ip_network(exception, strict=False)
        domain = exception.lower().removesuffix(f":{self.port}").lstrip("*.").strip("[]")
        return exception == "*" or f".{self.host.lower()}".endswith(f".{domain}")
