"""To and from a Keras model in this process, by way of a temporary .keras file."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from recurd._reporting import briefly
from recurd._serialization import CustomObjects
from recurd.errors import FailedPreconditionError, InvalidArgumentError
from recurd.models._model import Model
from recurd.saving._files import load_model, save_model


@briefly
def from_keras(
    model: Any, custom_objects: CustomObjects | None = None, compile: bool = True
) -> Any:
    """A copy of a Keras model: its weights, what it was compiled with, and its optimizer's state.

    `custom_objects` gives recurd's counterparts of its own layers and functions.
    """
    if isinstance(model, Model) or not hasattr(model, "save"):
        raise InvalidArgumentError(
            f"{model!r} is not a Keras model", "Give one, or give a file's name to load_model."
        )
    with _temporary_path() as path:
        model.save(path)
        return load_model(path, custom_objects, compile)


def to_keras(model: Model, custom_objects: CustomObjects | None, compile: bool) -> Any:
    try:
        import keras
    except ImportError as failure:
        raise FailedPreconditionError(
            f"to_keras needs Keras 3, which cannot be imported: {failure}",
            "Install it, or save the model and load it where Keras is.",
        ) from failure
    if keras.__version__.startswith("2."):
        raise FailedPreconditionError(
            f"to_keras needs Keras 3, and this is Keras {keras.__version__}",
            "Build the model in that Keras, and give its set_weights this one's get_weights().",
        )
    with _temporary_path() as path:
        save_model(model, path)
        return keras.saving.load_model(path, custom_objects, compile)


@contextlib.contextmanager
def _temporary_path() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="recurd-") as directory:
        yield os.path.join(directory, "model.keras")
