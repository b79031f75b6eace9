"""Nests: lists, tuples and dicts of anything. As in Keras, a dict is read in sorted key order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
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


def map_leaves(function: Callable[..., Any], *nests: Any) -> Any:
    return pack(nests[0], [function(*leaves) for leaves in zip(*map(flatten, nests))])


def map_shapes(function: Callable[[Any], Any], shapes: Any) -> Any:
    """Like `map_leaves`, but a sequence of lengths is one leaf, and arrives as a tuple."""
    if isinstance(shapes, dict):
        return {key: map_shapes(function, each) for key, each in shapes.items()}
    if any(isinstance(each, (list, tuple, dict)) for each in shapes):
        return [None if each is None else map_shapes(function, each) for each in shapes]
    return function(tuple(shapes))


def _pack(like: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(like, dict):
        packed = {key: _pack(like[key], leaves) for key in sorted(like)}
        return {key: packed[key] for key in like}
    if isinstance(like, (list, tuple)):
        items = [_pack(each, leaves) for each in like]
        return type(like)(*items) if hasattr(like, "_fields") else type(like)(items)
    return next(leaves)
