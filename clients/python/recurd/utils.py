"""Keras's `utils`."""

from __future__ import annotations

import math
import random
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from recurd._arguments import missing_name, whole_number
from recurd._data import as_array
from recurd._random import restart_seeds
from recurd._reporting import checked
from recurd._serialization import (
    custom_object_scope,
    get_custom_objects,
    register_keras_serializable,
)
from recurd._types import Array
from recurd.data import (
    PyDataset,
    one_hot,
    text_dataset_from_directory,
    timeseries_dataset_from_array,
)
from recurd.preprocessing.sequence import pad_sequences

__all__ = [
    "PyDataset",
    "Sequence",
    "custom_object_scope",
    "get_custom_objects",
    "normalize",
    "pad_sequences",
    "register_keras_serializable",
    "set_random_seed",
    "text_dataset_from_directory",
    "timeseries_dataset_from_array",
    "to_categorical",
]

Sequence = PyDataset

_MAX_ONE_HOT_BYTES = 1 << 30


@checked
def set_random_seed(seed: int) -> None:
    """Seeds recurd, and as Keras does, Python's and NumPy's global generators."""
    seed = whole_number("seed", seed, minimum=0)
    restart_seeds(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@checked
def normalize(x: npt.ArrayLike, axis: int = -1, order: float = 2) -> Array:
    """Scales `x` to a norm of 1 along an axis. What is all zeros stays so."""
    values = as_array("x", x)
    norms = np.linalg.norm(values, order, axis, keepdims=True)
    scaled: Array = values / np.where(norms == 0, 1, norms)
    return scaled


@checked
def to_categorical(
    x: npt.ArrayLike, num_classes: int | None = None, dtype: npt.DTypeLike = "float32"
) -> Any:
    """One-hot rows for class numbers. Above 1 GiB they are a `LazyArray`, which `fit` takes."""
    ids = as_array("x", x)
    if ids.size == 0:
        return np.zeros((*ids.shape, num_classes or 0), dtype)
    rows = one_hot(np.atleast_1d(ids), num_classes or None)
    if math.prod(rows.shape) * np.dtype(dtype).itemsize > _MAX_ONE_HOT_BYTES:
        return rows
    return np.asarray(rows if ids.ndim else rows[0], dtype)


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__, "docs/keras.md lists what there is.")
