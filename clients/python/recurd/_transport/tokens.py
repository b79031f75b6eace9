"""Tokens: where they may be sent, and keeping them out of anything that is printed."""

from __future__ import annotations

import os

from recurd._reporting import warn
from recurd._transport.routes import INSECURE_SCHEME, Route, is_local, is_same_place
from recurd.errors import AccessError, InvalidArgumentError, SecurityWarning


class Secret(str):
    """Tracebacks that list a frame's variables do not show it."""

    def __repr__(self) -> str:
        return "<secret>"


class Metadata(tuple[tuple[str, str], ...]):
    """What every call carries."""

    def __repr__(self) -> str:
        return "<metadata>"


def as_pasted(token: object) -> Secret:
    """Without the spaces, line breaks, quotes or "Bearer" that it may have been copied with."""
    text = token.decode("latin-1") if isinstance(token, bytes) else str(token or "")
    return Secret("".join(text.strip().strip("'\"").removeprefix("Bearer ").split()))


def token_from_environment(address: str) -> Secret:
    """RECURD_TOKEN belongs to RECURD_ADDRESS, if that is set."""
    its_address = os.environ.get("RECURD_ADDRESS", "").strip()
    is_for_it = not its_address or is_same_place(its_address, address.strip())
    return as_pasted(os.environ.get("RECURD_TOKEN") if is_for_it else None)


def _check_exposure(route: Route) -> None:
    if route.tls or is_local(route.address):
        return
    if not route.address.startswith(INSECURE_SCHEME):
        raise AccessError(
            f"The token was not sent to {route.address}: without TLS, the network could read it",
            "Give the daemon's certificate as `ca` or RECURD_CA, or use an SSH tunnel. On a "
            f"network that you trust, write the address as {INSECURE_SCHEME}{route.target}.",
        )
    warn(
        f"The token is sent to {route.target} without TLS, so others on the network can read it.",
        SecurityWarning,
    )


def metadata_for(token: Secret, route: Route) -> Metadata:
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgumentError(
            "The token holds a character that no token has", "Copy it again, as plain text."
        )
    if token:
        _check_exposure(route)
    return Metadata([("authorization", f"Bearer {token}")] if token else [])
