"""Sequences of unequal length, made into one array."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from recurd._arguments import choose, whole_number
from recurd._integers import converted
from recurd._reporting import checked
from recurd._types import Array
from recurd.errors import InvalidArgumentError

__all__ = ["pad_sequences"]

_AT_FRONT = {"pre": True, "post": False}


@checked
def pad_sequences(
    sequences: Iterable[Any],
    maxlen: int | None = None,
    dtype: npt.DTypeLike = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Array:
    """Pads or cuts each sequence to `maxlen`, or to the longest. Both default to the front."""
    pads_front = choose("padding", padding, _AT_FRONT)
    cuts_front = choose("truncating", truncating, _AT_FRONT)
    rows = list(sequences)
    lengths = [_length(index, row) for index, row in enumerate(rows)]
    width = max(lengths, default=0) if maxlen is None else whole_number("maxlen", maxlen)
    step_shape = next((np.shape(row[:1])[1:] for row in rows if len(row)), ())
    if isinstance(value, str) and np.dtype(dtype).kind not in "OSU":
        raise InvalidArgumentError(
            f"`value` is {value!r}, but `dtype` is {dtype!r}", "For strings give dtype=object."
        )

    padded = np.full((len(rows), width, *step_shape), value, dtype)
    for index, (row, length) in enumerate(zip(rows, lengths)):
        count = min(length, width)
        if count == 0:
            continue
        part = row[-count:] if cuts_front else row[:count]
        is_integer = padded.dtype.kind in "iu"
        kept = np.asarray(part, None if is_integer else dtype)
        kept = converted(f"sequences[{index}]", kept, padded.dtype) if is_integer else kept
        if kept.shape[1:] != step_shape:
            raise InvalidArgumentError(
                f"sequences[{index}] has steps of shape {kept.shape[1:]}, "
                f"but earlier ones have {step_shape}",
                "Only the number of steps may differ.",
            )
        start = width - count if pads_front else 0
        padded[index, start : start + count] = kept
    return padded


def _length(index: int, row: Any) -> int:
    if isinstance(row, (str, bytes)) or not hasattr(row, "__len__"):
        raise InvalidArgumentError(
            f"sequences[{index}] is {row!r:.40}, not a sequence of values",
            "Give a list of lists. For one sequence write [sequence]; tokenize text first.",
        )
    return len(row)
