"""Conversions to an integer type that never wrap around."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from recurd._types import Array
from recurd.errors import InvalidArgumentError


def first_beyond(array: Array, dtype: npt.DTypeLike) -> float | None:
    """An element that an integer type cannot hold even when rounded towards 0, if there is one."""
    is_narrowing = np.dtype(dtype).kind in "iu" and not np.can_cast(array.dtype, dtype)
    if not is_narrowing or array.dtype.kind not in "iuf" or not array.size:
        return None
    limits = np.iinfo(np.dtype(dtype).name)
    # Python compares its integers and floats exactly, and NumPy does not.
    extremes: list[float] = [array.min().item(), array.max().item()]
    return next((each for each in extremes if not limits.min - 1 < each < limits.max + 1), None)


def cannot_hold(name: str, number: float, dtype: npt.DTypeLike) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name} holds {number}, which {np.dtype(dtype).name} cannot hold",
        "Subtract an offset, or use float32 if rounding will do.",
    )


def converted(name: str, array: Array, dtype: npt.DTypeLike) -> Array:
    """As `astype`, without a needless copy."""
    if array.dtype == dtype:
        return array
    number = first_beyond(array, dtype)
    if number is not None:
        raise cannot_hold(name, number, dtype)
    return array.astype(dtype, copy=False)
