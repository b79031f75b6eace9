"""`tf.train`: checkpoints of models, optimizers and variables, as NumPy's .npz files."""

from __future__ import annotations

import json
import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import Layer, Optimizer
from keras.src.backend import Variable as KerasVariable

from recurd._arguments import local_path
from recurd._files.paths import FilePath, replacing
from recurd._tracer.variable import read_variables, write_variables
from recurd.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    MissingNameError,
    UnsupportedError,
    using_file,
)

_SUFFIX = ".npz"
_LAYOUT = "layout.json"


def _variables_of(name: str, part: Any) -> list[Any]:
    if isinstance(part, KerasVariable):
        return [part]
    if not isinstance(part, (Layer, Optimizer)):
        raise UnsupportedError(
            f"A checkpoint cannot hold `{name}`, which is a {type(part).__name__}",
            "Give it models, layers, optimizers and variables.",
        )
    # A layer's `variables` also has its seeds and its metrics' totals.
    return list(part.weights if isinstance(part, Layer) else part.variables)


class _Restored:
    """Nothing is deferred: whatever did not match has raised an error already."""

    def expect_partial(self) -> _Restored:
        return self

    assert_existing_objects_matched = expect_partial


class Checkpoint:
    def __init__(self, root: Any = None, **parts: Any) -> None:
        self._parts: dict[str, Any] = {}
        self._saves = 0
        for name, part in (parts if root is None else {"root": root, **parts}).items():
            self._add(name, part)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_parts", "_saves"):
            super().__setattr__(name, value)
        else:
            self._add(name, value)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_parts"][name]
        except KeyError:
            raise MissingNameError(
                f"The checkpoint has no `{name}`", "Give it that part."
            ) from None

    def save(self, file_prefix: FilePath) -> str:
        self._saves += 1
        return self.write(f"{local_path(file_prefix)}-{self._saves}")

    def write(self, file_prefix: FilePath) -> str:
        """Atomically, and with one variable in memory at a time."""
        prefix = local_path(file_prefix)
        with replacing(prefix + _SUFFIX, True) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr(_LAYOUT, json.dumps(self._layout()))
            for key, variable in self._variables().items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                    np.lib.format.write_array(entry, read_variables([variable.storage])[0])
        return prefix

    def restore(self, save_path: FilePath | None) -> _Restored:
        """Restores all of its own parts, or changes no value. None restores nothing."""
        if save_path is None:
            return _Restored()
        path = local_path(save_path) + _SUFFIX
        try:
            with using_file("read", path), np.load(path, allow_pickle=False) as stored:
                layout = json.loads(stored[_LAYOUT])
                self._build(layout)
                variables = self._variables()
                targets = [each.storage for each in variables.values()]
                write_variables(targets, [stored[key] for key in variables])
        except (zipfile.BadZipFile, KeyError, EOFError, json.JSONDecodeError) as failure:
            raise InvalidArgumentError(
                f"{path} is damaged, or is not a checkpoint of these parts: {failure}",
                "Restore it into what it was saved from, or use an earlier one.",
            ) from None
        self._saves = layout["saves"]
        return _Restored()

    read = restore

    def _add(self, name: str, part: Any) -> None:
        _variables_of(name, part)
        self._parts[name] = part

    def _variables(self, with_optimizers: bool = True) -> dict[str, Any]:
        return {
            f"{name}/{index}": variable
            for name, part in self._parts.items()
            if with_optimizers or not isinstance(part, Optimizer)
            for index, variable in enumerate(_variables_of(name, part))
        }

    def _layout(self) -> dict[str, Any]:
        """What it takes to build the parts in a program that has not yet called them."""
        keys = {id(variable): key for key, variable in self._variables(False).items()}
        parts: dict[str, Any] = {}
        for name, part in self._parts.items():
            parts[name] = {"count": len(_variables_of(name, part))}
            if isinstance(part, Layer):
                parts[name]["build"] = part.get_build_config()
            elif isinstance(part, Optimizer):
                parts[name]["weights"] = [keys.get(id(x)) for x in part._trainable_variables]
        return {"saves": self._saves, "parts": parts}

    def _build(self, layout: Mapping[str, Any]) -> None:
        described = layout["parts"]
        for name, part in self._parts.items():
            if isinstance(part, Layer) and not part.built:
                part.build_from_config(described[name]["build"])
        weights = self._variables(False)
        for name, part in self._parts.items():
            trained = [weights[x] for x in described[name].get("weights", ()) if x in weights]
            if isinstance(part, Optimizer) and trained and not part.built:
                part.build(trained)
            if (count := len(_variables_of(name, part))) != described[name]["count"]:
                raise FailedPreconditionError(
                    f"`{name}` has {count} variables, and had {described[name]['count']} when it "
                    "was saved",
                    "Build it as it was then: call the model on a batch, and build the optimizer.",
                )


def _numbered(directory: str, name: str | None) -> list[tuple[int, str]]:
    """The checkpoints there, each with its number, in the order in which they were written."""
    pattern = re.compile(rf"{'.+' if name is None else re.escape(name)}-(\d+){re.escape(_SUFFIX)}")
    entries = os.listdir(directory) if os.path.isdir(directory) else []
    found = (match for each in entries if (match := pattern.fullmatch(each)))
    saved = [(int(each[1]), os.path.join(directory, each[0][: -len(_SUFFIX)])) for each in found]
    return sorted(saved, key=lambda each: (os.stat(each[1] + _SUFFIX).st_mtime_ns, each))


def latest_checkpoint(checkpoint_dir: FilePath) -> str | None:
    found = _numbered(local_path(checkpoint_dir), None)
    return found[-1][1] if found else None


class CheckpointManager:
    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: FilePath,
        max_to_keep: int | None,
        checkpoint_name: str = "ckpt",
    ) -> None:
        if max_to_keep is not None and max_to_keep < 1:
            raise InvalidArgumentError(
                f"`max_to_keep` is {max_to_keep}", "Give 1 or more, or None."
            )
        self.checkpoint, self.directory = checkpoint, local_path(directory)
        self._most, self._name = max_to_keep, checkpoint_name

    @property
    def checkpoints(self) -> list[str]:
        return [path for _, path in _numbered(self.directory, self._name)]

    @property
    def latest_checkpoint(self) -> str | None:
        return next(reversed(self.checkpoints), None)

    def save(self, checkpoint_number: Any = None) -> str:
        """Numbers go on from those in the directory, so a new run overwrites nothing."""
        last = max((number for number, _ in _numbered(self.directory, self._name)), default=0)
        number = last + 1 if checkpoint_number is None else int(checkpoint_number)
        path = self.checkpoint.write(os.path.join(self.directory, f"{self._name}-{number}"))
        others = [each for each in self.checkpoints if each != path]
        for old in others[: max(0, len(others) + 1 - self._most)] if self._most else ():
            os.unlink(old + _SUFFIX)
        return path

    def restore_or_initialize(self) -> str | None:
        self.checkpoint.restore(path := self.latest_checkpoint)
        return path
