"""The one source of seeds for initial weights, shuffling and dropout."""

from __future__ import annotations

import random

_seeds = random.Random()


def restart_seeds(seed: int) -> None:
    _seeds.seed(seed)


def draw_seed() -> int:
    return _seeds.getrandbits(32)
