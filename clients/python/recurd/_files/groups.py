"""Finds each layer's variables in Keras 3's weights file."""

from __future__ import annotations

import re

from recurd._files.hdf5 import Reader, Stored, join
from recurd._reporting import warn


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

    def take(self, owner_path: str) -> list[Stored]:
        path = self._paths.get(_modern_path(join(owner_path, "vars")))
        self._taken.add(path)
        names = self._reader.members(path) if path else []
        count = len(names) if "0" in names else 0
        return [self._reader.array(f"{path}/{index}") for index in range(count)]

    def take_named(self, owner_path: str) -> dict[str, Stored]:
        """For a layer that may store its variables under other keys than numbers."""
        path = self._paths.get(_modern_path(join(owner_path, "vars")))
        self._taken.add(path)
        names = self._reader.members(path) if path else []
        return {name: self._reader.array(f"{path}/{name}") for name in names}

    def has(self, owner_path: str) -> bool:
        start = _modern_path(f"{owner_path}/")
        return any(path.startswith(start) for path in self._paths)

    def warn_of_unused(self) -> None:
        others = re.compile("optimizer|metric")
        unused = [
            name.removesuffix("/vars")
            for name, path in self._paths.items()
            if path not in self._taken
            and "0" in self._reader.members(path)
            and not others.search(name)
        ]
        if unused:
            warn(
                f"{self._reader.source.name} has weights that the model lacks: {', '.join(unused)}."
            )


def _modern_path(path: str) -> str:
    """Keras 2.13 had another name for a model's layers, and later ones for attention's parts."""
    path = path.replace("_layer_checkpoint_dependencies", "layers")
    return re.sub(r"/_(query|key|value|output)_dense/", r"/\1_dense/", path)
