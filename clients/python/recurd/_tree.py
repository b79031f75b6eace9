"""Nests: lists, tuples and dicts of anything. As in Keras, a dict is read in sorted key order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any


def flatten(nest: Any) -> list[Any]:
    if isinstance(nest, dict):
        return [leaf for key in sorted(nest) for leaf in flatten(nest[key])]
    if isinstance(nest, (list, tuple)):
        return [leaf for each in nest for leaf in flatten(each)]
    return [nest]


def pack(like: Any, leaves: Iterable[Any]) -> Any:
    """Undoes `flatten(like)`, with other leaves."""
    return _pack(like, iter(leaves))


def _pack(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        packed = {key: _pack(like[key], leaves) for key in sorted(like)}
        return {key: packed[key] for key in like}
    if isinstance(like, (list, tuple)):
        items = [_pack(each, leaves) for each in like]
        return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)
    return next(leaves)
