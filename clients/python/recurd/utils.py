"""Keras's `utils`."""

from __future__ import annotations

import random

import numpy as np

from recurd._arguments import whole_number
from recurd._random import restart_seeds

__all__ = ["set_random_seed"]


def set_random_seed(seed: int) -> None:
    """Seeds recurd, and as Keras does, Python's and NumPy's global generators."""
    seed = whole_number("seed", seed, minimum=0)
    restart_seeds(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
