"""Finds out why gRPC cannot connect, which its own errors do not say."""

from __future__ import annotations

import base64
import contextlib
import socket
import ssl
from typing import NamedTuple

from recurd._transport.routes import Proxy, Route
from recurd.errors import AccessError, Error, UnavailableError

_PROBE_SECONDS = 2.0
_SETTINGS_FRAME = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _SETTINGS_FRAME
_TLS_ALERT = b"\x15\x03"
_MAX_PROXY_ANSWER_BYTES = 16384
# OpenSSL's X509_V_ERR_ numbers.
_NOT_YET_VALID, _EXPIRED, _WRONG_HOST, _WRONG_IP = 9, 10, 62, 64


class Finding(NamedTuple):
    """A daemon that is full accepts a connection, and then leaves it unread or hangs up."""

    may_be_busy: bool = False
    # Why nothing answers, which may change by itself.
    absence: str = ""
    # What will not change until someone acts.
    obstacle: Error | None = None


def probe(route: Route, grpc_said: str = "") -> Finding:
    try:
        (_probe_with_tls if route.tls else _probe_plainly)(route)
    except Error as obstacle:
        return Finding(obstacle=obstacle.with_traceback(None))
    except BlockingIOError:
        pass  # Its backlog is full.
    except (OSError, UnicodeError) as failure:
        return Finding(absence=getattr(failure, "strerror", None) or str(failure))
    if "CERTIFICATE_VERIFY_FAILED" in grpc_said or "not in peer certificate" in grpc_said:
        # The two do not always agree, as where the system's roots are only in a directory.
        cause = f"gRPC does not trust the certificate of {route}: {grpc_said}"
        return Finding(obstacle=AccessError(cause, "Give it as `ca` or RECURD_CA."))
    return Finding(may_be_busy=True)


def _probe_plainly(route: Route) -> None:
    with _connected(route) as link:
        answer = _greet(link)
    if answer is None or _is_http2(answer):
        return
    if route.path is None and _speaks_tls(route):
        raise UnavailableError(
            f"{route} expects TLS, and this connection is plain",
            "Give the daemon's certificate as `ca` or RECURD_CA, or write "
            f"tls://{route.target} if a public authority signed it.",
        )
    if answer and not answer.startswith(_TLS_ALERT):
        raise _not_a_daemon(route)


def _probe_with_tls(route: Route) -> None:
    # Once might be chance.
    if _hangs_up_after_handshake(route) and _hangs_up_after_handshake(route):
        assert route.tls
        raise AccessError(
            f"{route} refused this client's certificate, which has expired or is not from its "
            "--tls-client-ca"
            if route.tls.has_certificate
            else f"{route} asks for a client certificate, and none was given",
            "Get one from its admin, and give `cert` and `key`, or RECURD_CERT and RECURD_KEY.",
        )


def _hangs_up_after_handshake(route: Route) -> bool:
    assert route.tls
    with _connected(route) as link:
        try:
            secured = route.tls.context.wrap_socket(link, server_hostname=route.host)
        except ssl.SSLCertVerificationError as failure:
            raise _bad_certificate(route, failure) from None
        except TimeoutError:
            return False
        except OSError:
            _refuse_if_plain(route)
            return False
    with secured:
        answer = _greet(secured)
    if answer and not _is_http2(answer):
        raise _not_a_daemon(route)
    return answer == b""


def _refuse_if_plain(route: Route) -> None:
    with _connected(route) as link:
        answer = _greet(link)
    if answer and _is_http2(answer):
        raise UnavailableError(
            f"{route} does not speak TLS",
            'Leave out tls://, `ca` and `cert` (ca="" overrides RECURD_CA), or start the daemon '
            "with --tls-cert and --tls-key.",
        )
    if answer and not answer.startswith(_TLS_ALERT):
        raise _not_a_daemon(route)


def _speaks_tls(route: Route) -> bool:
    """Nothing is sent to it, so its certificate does not matter."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with contextlib.suppress(OSError), _connected(route) as link:
        context.wrap_socket(link, server_hostname=route.host).close()
        return True
    return False


def _greet(link: socket.socket) -> bytes | None:
    """Empty if it hung up, and None if it said nothing."""
    try:
        link.sendall(_HTTP2_GREETING)
        return link.recv(len(_SETTINGS_FRAME))
    except TimeoutError:
        return None
    except OSError:
        return b""


def _is_http2(answer: bytes) -> bool:
    return answer[3:4] == _SETTINGS_FRAME[3:4]


def _not_a_daemon(route: Route) -> Error:
    return UnavailableError(
        f"What answers at {route} is not a recurd daemon", "Check the port: it is that of --listen."
    )


def _bad_certificate(route: Route, failure: ssl.SSLCertVerificationError) -> Error:
    subject = f"The certificate of {route}"
    if failure.verify_code in (_EXPIRED, _NOT_YET_VALID):
        state = "has expired" if failure.verify_code == _EXPIRED else "is not valid yet"
        return AccessError(
            f"{subject} {state}",
            "Check this machine's clock, or ask the admin for a new one from `recurd certificate`.",
        )
    if failure.verify_code in (_WRONG_HOST, _WRONG_IP):
        return AccessError(
            f"{subject} is not for the name {route.host}",
            "Use a name that it is for, or ask the admin to add this with `recurd certificate`.",
        )
    assert route.tls
    roots = "`ca` or RECURD_CA" if route.tls.has_own_roots else "the system's roots"
    return AccessError(
        f"{subject} is not trusted by {roots}: {failure.verify_message}",
        "Get the daemon's current certificate from its admin, and give it as `ca` or RECURD_CA.",
    )


def _connected(route: Route) -> socket.socket:
    if route.proxy:
        return _tunnel(route, route.proxy)
    if route.path is None:
        return socket.create_connection((route.host, route.port), _PROBE_SECONDS)
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(_PROBE_SECONDS)
        try:
            link.connect(route.path)
        except PermissionError:
            raise AccessError(
                f"You may not open {route.path}", "Ask the daemon's admin for access to it."
            ) from None
        return link.dup()


def _tunnel(route: Route, proxy: Proxy) -> socket.socket:
    remedy = f"Correct {proxy.variable}, or add {route.host} to no_proxy to go there directly."
    try:
        link = socket.create_connection((proxy.host, proxy.port), _PROBE_SECONDS)
    except OSError as failure:
        raise UnavailableError(
            f"The way to {route.address} is through {proxy}, which cannot be reached: "
            f"{failure.strerror or failure}",
            remedy,
        ) from None
    with link:
        status = _ask_for_tunnel(link, route.target, proxy)
        if status // 100 == 2:
            return link.dup()
    if status // 100 == 5:
        raise OSError(f"the proxy answered {status}")
    cause = {0: "does not speak HTTP", 407: "wants a valid user and password"}.get(
        status, f"refuses with status {status}; many allow only port 443"
    )
    raise UnavailableError(f"The way to {route.address} is through {proxy}, which {cause}", remedy)


def _ask_for_tunnel(link: socket.socket, target: str, proxy: Proxy) -> int:
    """The status of the answer, or 0."""
    lines = [f"CONNECT {target} HTTP/1.0", f"Host: {target}"]
    if proxy.login:
        lines.append(
            f"Proxy-Authorization: Basic {base64.b64encode(proxy.login.encode()).decode()}"
        )
    link.sendall("\r\n".join([*lines, "", ""]).encode())
    answer = b""
    # A byte at a time, since what follows is the daemon's.
    while not answer.endswith(b"\r\n\r\n") and len(answer) < _MAX_PROXY_ANSWER_BYTES:
        if not (byte := link.recv(1)):
            break
        answer += byte
    words = answer.split()
    return int(words[1]) if answer.startswith(b"HTTP/") and words[1:] and words[1].isdigit() else 0
