"""Keras's `utils`."""

from __future__ import annotations

import random

import numpy as np
import numpy.typing as npt

from recurd._arguments import whole_number
from recurd._data import as_array, describe_first
from recurd._random import restart_seeds
from recurd._serialization import (
    custom_object_scope,
    get_custom_objects,
    register_keras_serializable,
)
from recurd._types import Array
from recurd.errors import InvalidArgumentError
from recurd.preprocessing.sequence import pad_sequences

__all__ = [
    "custom_object_scope",
    "get_custom_objects",
    "normalize",
    "pad_sequences",
    "register_keras_serializable",
    "set_random_seed",
    "to_categorical",
]


def set_random_seed(seed: int) -> None:
    """Seeds recurd, and as Keras does, Python's and NumPy's global generators."""
    seed = whole_number("seed", seed, minimum=0)
    restart_seeds(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def normalize(x: npt.ArrayLike, axis: int = -1, order: float = 2) -> Array:
    """Scales `x` to a norm of 1 along an axis. What is all zeros stays so."""
    values = as_array("x", x)
    norms = np.linalg.norm(values, order, axis, keepdims=True)
    scaled: Array = values / np.where(norms == 0, 1, norms)
    return scaled


def to_categorical(
    x: npt.ArrayLike, num_classes: int | None = None, dtype: npt.DTypeLike = "float32"
) -> Array:
    """One-hot rows for class numbers. A last axis of length 1 is replaced."""
    ids = as_array("x", x)
    if ids.ndim > 1 and ids.shape[-1] == 1:
        ids = ids[..., 0]
    limit = whole_number("num_classes", num_classes) if num_classes else 2**31

    def is_bad(part: Array) -> Array:
        good: Array = (part >= 0) & (part < limit)
        return ~(good & (part == part.round()) if part.dtype.kind == "f" else good)

    flaw = describe_first("x", np.atleast_1d(ids), is_bad)
    if flaw:
        raise InvalidArgumentError(
            f"{flaw}, which is not a class number",
            "Use whole numbers from 0" + (f" to {limit - 1}." if num_classes else "."),
        )
    classes = limit if num_classes else int(ids.max(initial=0)) + 1
    rows = np.zeros((*ids.shape, classes), dtype)
    np.put_along_axis(rows, ids[..., None].astype(np.intp), 1, -1)
    return rows
