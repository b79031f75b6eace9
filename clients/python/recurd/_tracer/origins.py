"""Where a variable's value came from.

A program that sets no seed has other weights on every run. What it did to get them is the same
each time, so that is what tells one of its jobs from another.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from recurd._random import is_by_chance, is_seeded
from recurd._types import Array

_SAMPLED_ELEMENTS = 1024


@dataclass
class Origin:
    """`source` is the initializer, or a checksum of the value that the program gave."""

    source: object
    version: int = 0  # The variable's, when it had that value.
    is_random: bool = False
    fits: int = 0  # A checksum of those that have trained it since.

    @staticmethod
    def of_initializer(initializer: object) -> Origin:
        return Origin(initializer, is_random=is_by_chance(getattr(initializer, "seed", None)))


def sampled_checksum(array: Array) -> int:
    """A checksum of some of its elements, which costs the same at any size."""
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return zlib.crc32(elements[:: (array.size // _SAMPLED_ELEMENTS) | 1].tobytes())


def depend_on_chance(origins: Iterable[Origin]) -> bool:
    """Whether training these may end otherwise in another run of the same program."""
    return not is_seeded() or any(each.is_random for each in origins)
