"""A file being loaded: what is known of it, how it is blamed, and how much may come out of it."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from recurd._files.configs import Config
from recurd.errors import (
    Error,
    FileError,
    InvalidArgumentError,
    UnsupportedError,
    WrongArgumentError,
)

# Weights hardly compress, so no honest file grows by more than this.
_MAX_EXPANSION = 100
_ALWAYS_ALLOWED_BYTES = 64 << 20


class DamagedFileError(FileError, InvalidArgumentError):
    """It is an OSError, as with h5py, so that BackupAndRestore turns to its earlier backup."""


class Source:
    def __init__(self, name: str, size_bytes: int) -> None:
        self.name = name
        self.limit_bytes = max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION * size_bytes)
        # Of the Keras that wrote it.
        self.version = "3"
        # Whether the model that takes its weights was made without its configuration.
        self.lacks_structure = True
        self.has_converted_weights = False

    @property
    def is_from_keras_2(self) -> bool:
        return self.version.startswith("2.")

    @property
    def had_hard_gates_by_default(self) -> bool:
        return bool(re.fullmatch(r"2\.[0-2]\.\d+", self.version))

    def note_version(self, version: object) -> None:
        if not isinstance(version, str) or version.startswith(("0.", "1.")):
            raise UnsupportedError(
                f"{self.name} was written by Keras 1, or does not say by which",
                "Load it in Keras 2, and save it again.",
            )
        self.version = version

    def damaged(self, detail: object) -> InvalidArgumentError:
        return DamagedFileError(
            f"{self.name} is damaged or incomplete: {detail}", "Copy it, or save the model, again."
        )

    def unsafe(self, detail: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self.name} is not safe to load: {detail}", "Use a file as Keras writes them."
        )

    def check_size(self, what: str, size_bytes: int) -> None:
        if size_bytes > self.limit_bytes:
            raise self.unsafe(
                f"{what} would unpack to {size_bytes} bytes, "
                f"and a file of its size may give {self.limit_bytes}"
            )

    @contextlib.contextmanager
    def parsing(self) -> Iterator[None]:
        """Around a library that reads the file, which reports damage by any kind of exception."""
        try:
            yield
        except (Error, MemoryError):
            raise
        except Exception as failure:
            raise self.damaged(failure) from failure

    def json_object(self, text: str | bytes) -> Config:
        with self.parsing():
            found: Any = json.loads(text)
        if not isinstance(found, dict):
            raise self.damaged("its configuration is not a JSON object")
        return found

    @contextlib.contextmanager
    def making(self, what: str) -> Iterator[None]:
        """Around the making of objects from its configuration."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as failure:
            first: BaseException = failure
            # Keras wraps it in a TypeError at each level, with all of that level's configuration.
            while type(first) is TypeError and first.__context__:
                first = first.__context__
            if isinstance(first, Error) and not isinstance(first, WrongArgumentError):
                raise first from None
            raise InvalidArgumentError(
                f"{self.name} does not describe {what} that can be made: {first!r}",
                "If a class of your own failed, make its from_config take what get_config gives.",
            ) from failure
