"""Keras's directory of downloaded files."""

from __future__ import annotations

import hashlib
import os
import sys

from recurd.errors import UnavailableError

ORIGIN = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
_TIMEOUT_SECONDS = 60
_MAX_BYTES = 1 << 30
_PIECE_BYTES = 1 << 20


def cached(path: str, name: str, sha256: str | None = None) -> str:
    """Where the file is, given its `path` in the cache and its `name` at the origin."""
    home = os.environ.get("KERAS_HOME") or os.path.join("~", ".keras")
    place = os.path.join(os.path.expanduser(home), "datasets", path)
    if not os.path.exists(place):
        _download(ORIGIN + name, place, sha256)
    return place


def _download(url: str, place: str, sha256: str | None) -> None:
    # They are slow to import, and seldom needed.
    import http.client
    import urllib.request

    from recurd._files.paths import replacing

    print(f"recurd: downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply:
            expected = int(reply.headers.get("Content-Length", -1))
            with replacing(place, True) as file:
                digest = hashlib.sha256()
                while (piece := reply.read(_PIECE_BYTES)) and file.tell() < _MAX_BYTES:
                    digest.update(piece)
                    file.write(piece)
                is_whole = not piece and expected in (-1, file.tell())
                if not is_whole or sha256 not in (None, digest.hexdigest()):
                    raise OSError("it arrived cut short or changed")
    except (OSError, http.client.HTTPException) as failure:
        raise UnavailableError(
            f"Cannot download {url}: {failure}", f"Try again, or put that file at {place}."
        ) from None
