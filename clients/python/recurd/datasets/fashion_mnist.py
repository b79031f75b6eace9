"""Fashion-MNIST: 70,000 pictures of clothes, of 28x28 pixels, by Zalando Research."""

from __future__ import annotations

import gzip
import os

import numpy as np

from recurd._types import Array
from recurd.datasets._cache import cached


def _contents(name: str, header_bytes: int) -> Array:
    with gzip.open(cached(os.path.join("fashion-mnist", name), name)) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header_bytes)


def _part(name: str) -> tuple[Array, Array]:
    images = _contents(f"{name}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    return images, _contents(f"{name}-labels-idx1-ubyte.gz", 8)


def load_data() -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The images and labels for training, and those for testing."""
    return _part("train"), _part("t10k")
