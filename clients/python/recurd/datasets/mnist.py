"""MNIST: 70,000 handwritten digits of 28x28 pixels, by LeCun, Cortes and Burges."""

from __future__ import annotations

import numpy as np

from recurd._types import Array
from recurd.datasets._cache import cached

SHA256 = "731c5ac602752760c8e48fbffcf8c3b850d9dc2a2aedcf2cc48468fc17b673d1"


def load_data(path: str = "mnist.npz") -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """The images and labels for training, and those for testing."""
    with np.load(cached(path, "mnist.npz", SHA256), allow_pickle=False) as stored:
        return (stored["x_train"], stored["y_train"]), (stored["x_test"], stored["y_test"])
