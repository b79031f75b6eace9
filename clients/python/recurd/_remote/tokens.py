"""Tokens, kept out of anything that is printed."""

from __future__ import annotations

from recurd.errors import InvalidArgumentError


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


def metadata_for(token: Secret) -> Metadata:
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgumentError(
            "The token holds a character that no token has", "Copy it again, as plain text."
        )
    return Metadata([("authorization", f"Bearer {token}")] if token else [])
