"""The one source of seeds for initial weights, shuffling and dropout."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator


def shuffling_seeds(seed: int | None) -> Iterator[int]:
    """One for each time through some samples. They count up, as a job's do on the daemon."""
    source = random.Random(None if seed is None else f"shuffling {seed}")
    return itertools.count(source.getrandbits(32) + 1)


_seeds = random.Random()
_shuffles = [shuffling_seeds(None)]


def restart_seeds(seed: int) -> None:
    _seeds.seed(seed)
    _shuffles[0] = shuffling_seeds(seed)


def draw_seed() -> int:
    return _seeds.getrandbits(32)


def shuffling_seed() -> int:
    return next(_shuffles[0])
