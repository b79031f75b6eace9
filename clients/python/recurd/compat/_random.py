"""`tf.random`. A `seed` starts a sequence, so that each call or step still gets new numbers."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from keras import random
from keras.utils import set_random_seed

from recurd._tracer.context import outside_trace


@functools.lru_cache(maxsize=256)
def _sequence(seed: int | None) -> Any:
    with outside_trace():
        return None if seed is None else random.SeedGenerator(seed)


def normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Any:
    return random.normal(shape, mean, stddev, dtype, _sequence(seed))


def truncated_normal(
    shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: int | None = None
) -> Any:
    return random.truncated_normal(shape, mean, stddev, dtype, _sequence(seed))


def uniform(
    shape: Any, minval: Any = 0, maxval: Any = None, dtype: Any = "float32", seed: int | None = None
) -> Any:
    if np.dtype(dtype).kind in "iu":
        return random.randint(shape, minval, maxval, "int32", _sequence(seed))
    return random.uniform(shape, minval, 1.0 if maxval is None else maxval, dtype, _sequence(seed))


def categorical(logits: Any, num_samples: int, dtype: Any = None, seed: int | None = None) -> Any:
    return random.categorical(logits, num_samples, "int32", _sequence(seed))


def set_seed(seed: int) -> None:
    set_random_seed(seed)
    _sequence.cache_clear()
