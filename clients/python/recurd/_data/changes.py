"""Keeps an upload from standing for data that has since been changed."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from recurd._data.tables import Table
from recurd._read_only import ReadOnly, with_bases

# Hashing this much takes about a millisecond.
_ALWAYS_HASHED_BYTES = 1 << 20


def watch_for_changes(table: Table) -> Callable[[], bool]:
    """Gives a test of whether it is as it is now. Any protection lasts as long as that does."""
    # The test must not refer to the table that keeps it, or only the collector would free them.
    table = table.cut(0, table.shape[0])
    source = table.source
    protection = ReadOnly(source) if _can_protect(table) else None
    is_small = table.shape[0] * table.row_size * table.dtype.itemsize <= _ALWAYS_HASHED_BYTES
    is_safe = protection or getattr(getattr(source, "file", None), "mode", None) == "r"  # HDF5
    summarise = partial(_sample if is_safe and not is_small else _digest, table)
    return partial(_is_same, summarise, summarise(), protection)


def _is_same(summarise: Callable[[], Hashable], before: Hashable, protection: object) -> bool:
    return summarise() == before


def _can_protect(table: Table) -> bool:
    """Not if that would also stop writes to other data, or its owner would not be stopped."""
    if not isinstance(table.source, np.ndarray):
        return False
    chain = with_bases(table.source)
    owner = chain[-1]
    is_whole = table.shape[0] * table.row_size * table.dtype.itemsize >= owner.nbytes
    is_read_only = not any(each.flags.writeable for each in chain)
    return (is_whole or is_read_only) and isinstance(owner.base, (type(None), mmap.mmap, bytes))


def _digest(table: Table) -> Hashable:
    digest = hashlib.sha256()
    for block in table.blocks():
        digest.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return digest.digest()


def _sample(table: Table) -> Hashable:
    """It shows a change by a way that protection cannot close: an older view, or a file."""
    source: Any = table.source
    owner = with_bases(source)[-1] if isinstance(source, np.ndarray) else source.file
    path = getattr(owner, "filename", None)
    return table.fingerprint(), os.stat(path).st_mtime_ns if path and os.path.exists(path) else 0
