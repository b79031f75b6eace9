"""The one source of seeds for initial weights, shuffling and dropout."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator


class DrawnSeed(int):
    """A seed that recurd made up. `source` is the program's own that it follows from, if any."""

    source: int | None = None


def _drawn(value: int, source: int | None) -> DrawnSeed:
    seed = DrawnSeed(value)
    seed.source = source
    return seed


def is_by_chance(seed: object) -> bool:
    """Whether another run of the same program would have another."""
    return isinstance(seed, DrawnSeed) and seed.source is None


def shuffling_seeds(seed: int | None) -> Iterator[int]:
    """One for each time through some samples. They count up, as a job's do on the daemon."""
    generator = random.Random(None if seed is None else f"shuffling {seed}")
    source = None if seed is None or is_by_chance(seed) else int(seed)
    return map(_drawn, itertools.count(generator.getrandbits(32) + 1), itertools.repeat(source))


_seeds = random.Random()
_given: int | None = None


def restart_seeds(seed: int) -> None:
    global _given
    _seeds.seed(seed)
    _given = seed


def is_seeded() -> bool:
    return _given is not None


def as_drawn(value: int) -> int:
    """Marks a seed that was made up just now."""
    return _drawn(value, _given)


def draw_seed() -> int:
    return as_drawn(_seeds.getrandbits(32))


def seeds_following(value: int) -> Iterator[int]:
    """Shuffling seeds, from a number that was made up just now."""
    return (_drawn(each, _given) for each in shuffling_seeds(value))
