"""Makes a user's array read-only while something relies on it, and writable again afterwards."""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter

import numpy as np

from recurd._types import Array

# By the id of the array that owns the memory: how many rely on it, and the arrays to restore.
_holders: Counter[int] = Counter()
_protected: dict[int, list[Array]] = {}


def with_bases(array: Array) -> list[Array]:
    """It and the arrays that it is a view of, ending with the one that owns the memory."""
    chain = [array]
    while isinstance(chain[-1].base, np.ndarray):
        chain.append(chain[-1].base)
    return chain


class ReadOnly:
    """Protects an array and its bases until it is dropped or released.

    NumPy cannot list the other views of the same memory, so those that exist already stay writable.
    """

    def __init__(self, array: Array) -> None:
        chain = with_bases(array)
        owner = id(chain[-1])
        _holders[owner] += 1
        # The finalizer keeps the owner alive, so that its id is not reused.
        self.release = weakref.finalize(self, _release, chain[-1])
        for each in reversed(chain):
            if each.flags.writeable:
                each.flags.writeable = False
                _protected.setdefault(owner, []).append(each)


def _release(owner: Array) -> None:
    _holders[id(owner)] -= 1
    if not _holders[id(owner)]:
        del _holders[id(owner)]
        for each in _protected.pop(id(owner), ()):
            # NumPy refuses if the memory belongs to an object that does not say it is writable.
            with contextlib.suppress(ValueError):
                each.flags.writeable = True
