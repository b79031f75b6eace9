"""What Python callers need of a published model beside its signature: compressed JSON, and never
code. A model that another client has published may have none."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from recurd._published.text import TextEncoder
from recurd.errors import Error, UnsupportedError

MAX_PACKED_BYTES = 256 << 10
_MAX_UNPACKED_BYTES = 64 << 20
_FORMAT = b"recurd-model-1\n"


class Description(NamedTuple):
    """Inputs and outputs are known by their places in the graph.

    `inputs` and `outputs` are those places in lists, tuples and dicts, nested as the model takes
    and returns its arrays, with None for an output that is None. By default there is one array, or
    a list of them.
    """

    inputs: Any = None
    outputs: Any = None
    # Those that are bool, which the daemon holds as float32.
    true_or_false_inputs: Sequence[int] = ()
    true_or_false_outputs: Sequence[int] = ()
    # For an input that holds ids, how many there are.
    id_counts: Mapping[int, int] = {}
    texts: Mapping[int, TextEncoder] = {}
    # The batch size that it was traced with, if that was fixed.
    batch_size: int | None = None

    def packed(self) -> bytes:
        contents = self._asdict() | {
            "inputs": _tagged(self.inputs),
            "outputs": _tagged(self.outputs),
            "texts": {place: each.settings() for place, each in self.texts.items()},
        }
        return _FORMAT + zlib.compress(json.dumps(contents, separators=(",", ":")).encode())

    @staticmethod
    def unpacked(title: str, packed: bytes) -> Description:
        """The default one, if those bytes are another client's."""
        if not packed.startswith(_FORMAT.rpartition(b"-")[0]):
            return Description()
        try:
            text = zlib.decompressobj().decompress(
                packed.removeprefix(_FORMAT), _MAX_UNPACKED_BYTES
            )
            stored = json.loads(text)
            return Description(
                _untagged(stored["inputs"]),
                _untagged(stored["outputs"]),
                list(stored["true_or_false_inputs"]),
                list(stored["true_or_false_outputs"]),
                {int(place): int(count) for place, count in stored["id_counts"].items()},
                {int(place): TextEncoder.from_settings(x) for place, x in stored["texts"].items()},
                stored["batch_size"] and int(stored["batch_size"]),
            )
        except (
            zlib.error,
            Error,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
        ):
            raise UnsupportedError(
                f"{title} was published by a later release of recurd's Python client",
                "Upgrade this one.",
            ) from None


def _tagged(nest: Any) -> Any:
    """JSON would make lists of tuples, and text of all keys."""
    if isinstance(nest, Mapping):
        keys = (each if isinstance(each, int) else str(each) for each in nest)
        return ["dict", list(zip(keys, map(_tagged, nest.values())))]
    if isinstance(nest, (list, tuple)):
        return ["list" if isinstance(nest, list) else "tuple", list(map(_tagged, nest))]
    return nest


def _untagged(tagged: Any) -> Any:
    if tagged is None or isinstance(tagged, int):
        return tagged
    kind, parts = tagged
    if kind == "dict":
        return {key: _untagged(each) for key, each in parts}
    return {"list": list, "tuple": tuple}[kind](map(_untagged, parts))
