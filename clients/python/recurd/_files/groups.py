"""Finds each layer's variables in Keras 3's weights file."""

from __future__ import annotations

import re

from recurd._files.hdf5 import Reader, Stored, join


class Groups:
    """The file's lists of variables, by the path that Keras would give their owners today."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._paths = {
            _modern_path(path): path
            for path in reader.filled_groups()
            if path.rpartition("/")[2] == "vars"
        }
        self._taken: set[str | None] = set()

    def take(self, owner_path: str) -> dict[str, Stored]:
        path = self._paths.get(_modern_path(join(owner_path, "vars")))
        self._taken.add(path)
        names = self._reader.members(path) if path else []
        return {name: self._reader.array(f"{path}/{name}") for name in names}

    def has(self, owner_path: str) -> bool:
        start = _modern_path(f"{owner_path}/")
        return any(path.startswith(start) for path in self._paths)

    def unused(self) -> list[str]:
        """The layers whose weights have not been taken."""
        return [
            name.removesuffix("/vars")
            for name, path in self._paths.items()
            if path not in self._taken and self._holds_weights(path)
        ]

    def _holds_weights(self, path: str) -> bool:
        """Keras 2 stored its metrics too. An optimizer's variables begin with its steps."""
        if "0" not in self._reader.members(path) or re.search("(^|/)(optimizer|_?metrics)/", path):
            return False
        first = self._reader.array(f"{path}/0")
        return first.shape != () or first.read().dtype.kind == "f"


def _modern_path(path: str) -> str:
    """Keras 2.13 had another name for a model's layers, and later ones for attention's parts."""
    path = path.replace("_layer_checkpoint_dependencies", "layers")
    return re.sub(r"/_(query|key|value|output)_dense/", r"/\1_dense/", path)
