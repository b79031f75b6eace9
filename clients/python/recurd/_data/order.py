"""The shuffle of docs/protocol.md, which needs no array of all the indices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from recurd._mapped import Rows
from recurd._types import Array

_WORD = np.uint64
_ROUNDS = 6
# Places that are worked out at once, since NumPy's calls cost more than their arithmetic.
_BLOCK = 1 << 14


def _mix(z: Array) -> Array:
    z = (z ^ (z >> _WORD(30))) * _WORD(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _WORD(27))) * _WORD(0x94D049BB133111EB)
    mixed: Array = z ^ (z >> _WORD(31))
    return mixed


def _scramble(half: int, keys: Array, numbers: Array) -> Array:
    shift, mask = _WORD(half), _WORD(2**half - 1)
    words = numbers.astype(_WORD)
    left, right = words >> shift, words & mask
    for key in keys:
        left, right = right, left ^ (_mix(right + key) & mask)
    scrambled: Array = (left << shift | right).astype(np.int64)
    return scrambled


def shuffled(places: Array, count: int, seed: int) -> Array:
    """The samples at some places in the order that `seed` gives to `count` of them."""
    half = max(3, ((count - 1).bit_length() + 1) // 2)
    keys = _mix(_WORD(seed) + np.arange(1, _ROUNDS + 1, dtype=_WORD) * _WORD(0x9E3779B97F4A7C15))
    scramble: Callable[[Array], Array] = partial(_scramble, half, keys)
    if 4**half <= _BLOCK:
        scramble = scramble(np.arange(4**half)).take
    samples = scramble(places)
    outside = np.flatnonzero(samples >= count)
    while outside.size:
        samples[outside] = scramble(samples[outside])
        outside = outside[samples[outside] >= count]
    return samples


class Order:
    """Seed 0 leaves the samples in order."""

    def __init__(self, count: int, seed: int = 0) -> None:
        self.seed = seed
        self._count = count
        self._start = 0
        self._block: Array = np.empty(0, np.int64)

    def rows(self, start: int, length: int) -> Rows:
        if not self.seed:
            return slice(start, start + length)
        if not self._start <= start <= self._start + len(self._block) - length:
            places = np.arange(start, min(start + max(length, _BLOCK), self._count))
            self._start, self._block = start, shuffled(places, self._count, self.seed)
        return self._block[start - self._start :][:length]

    def sample_at(self, place: int) -> int:
        rows = self.rows(place, 1)
        return place if isinstance(rows, slice) else int(rows[0])
