"""The elements of a data set: nests of arrays, and their descriptions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recurd._types import Array
from recurd.errors import InvalidArgumentError


@dataclass(frozen=True)
class TensorSpec:
    shape: Sequence[int | None] | None
    dtype: Any = "float32"
    name: str | None = None


@dataclass(frozen=True)
class DatasetSpec:
    """Describes a window, which is itself a data set."""

    element_spec: Any


class HostArray(np.ndarray):
    """A NumPy array that also has a tensor's `numpy()`."""

    def numpy(self) -> Any:
        """As in TensorFlow, text comes as bytes."""
        plain = np.array(self)
        return (map_items(_as_bytes, plain) if is_text(plain) else plain)[()]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """A reduction gives a number, as that of a plain array does."""
        return array.view(HostArray) if array.ndim else array[()]


def _as_bytes(text: Any) -> Any:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text


def host_array(value: Any) -> HostArray:
    return np.asarray(value).view(HostArray)


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OSUT"


def map_items(function: Callable[[Any], Any], array: Array) -> Array:
    results = np.empty(array.size, object)
    results[:] = [function(each) for each in array.ravel().tolist()]
    return results.reshape(array.shape)


def map_parts(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """As in TensorFlow, tuples and dicts are structure, and a list is a value."""
    if isinstance(first, dict):
        return {
            key: map_parts(function, first[key], *(each[key] for each in others)) for key in first
        }
    if isinstance(first, tuple):
        if any(not isinstance(each, (tuple, list)) or len(each) != len(first) for each in others):
            raise InvalidArgumentError(
                f"A data set's elements should each have {len(first)} parts",
                "Yield a tuple of that many, in the order of their types.",
            )
        return tuple(map_parts(function, *parts) for parts in zip(first, *others))
    return function(first, *others)


def leaves(element: Any) -> list[Any]:
    found: list[Any] = []
    map_parts(found.append, element)
    return found


def spec_of(part: Any) -> Any:
    if not isinstance(part, np.ndarray):
        return DatasetSpec(part.element_spec)
    return TensorSpec(part.shape, "string" if is_text(part) else part.dtype)


def common_spec(first: Any, second: Any) -> Any:
    """What describes both: an axis on which they differ is None."""
    if isinstance(first, DatasetSpec):
        return first
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return TensorSpec(None, first.dtype)
    shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape))
    return TensorSpec(shape, first.dtype)


def batched_spec(size: int | None, spec: TensorSpec) -> TensorSpec:
    return TensorSpec(None if spec.shape is None else (size, *spec.shape), spec.dtype)


def enlarged(part: Any, spec: Any) -> Any:
    """Another value that fits `spec`: its free axes are longer, and so is its text."""
    if isinstance(spec, DatasetSpec):
        return part
    shape = (None,) * part.ndim if spec.shape is None else spec.shape
    for axis, length in enumerate(shape):
        if length is None:
            part = np.concatenate([part, part], axis)
    if not is_text(part):
        return part
    return map_items(lambda text: text + (b" " if isinstance(text, bytes) else " ") + text, part)
