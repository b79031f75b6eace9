"""Sequences made into arrays: padded to one length, or cut into windows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from recurd._arguments import choose, whole_number
from recurd._data.datasets import PyDataset
from recurd._integers import converted
from recurd._reporting import checked
from recurd._types import Array
from recurd.errors import BadIndexError, InvalidArgumentError

__all__ = ["TimeseriesGenerator", "pad_sequences"]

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


class TimeseriesGenerator(PyDataset):
    """Batches of the `length` rows before each target. `end_index` is the last target's row.

    With `shuffle`, each batch is drawn anew from all the windows, as in Keras.
    """

    @checked
    def __init__(
        self,
        data: Any,
        targets: Any,
        length: int,
        sampling_rate: int = 1,
        stride: int = 1,
        start_index: int = 0,
        end_index: int | None = None,
        shuffle: bool = False,
        reverse: bool = False,
        batch_size: int = 128,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        for name, rows in (("data", data), ("targets", targets)):
            if isinstance(rows, (str, bytes, dict)) or not hasattr(rows, "__len__"):
                raise InvalidArgumentError(f"`{name}` is {rows!r:.40}", "Give an array or a list.")
        if len(data) != len(targets):
            raise InvalidArgumentError(
                f"data has {len(data)} rows, but targets has {len(targets)}",
                "Give a target for each row.",
            )
        self.data, self.targets, self.shuffle, self.reverse = data, targets, shuffle, reverse
        self.length, self.stride = whole_number("length", length), whole_number("stride", stride)
        self.sampling_rate = whole_number("sampling_rate", sampling_rate)
        self.batch_size = whole_number("batch_size", batch_size)
        self.start_index = whole_number("start_index", start_index, 0) + length
        self.end_index = (
            len(data) - 1 if end_index is None else whole_number("end_index", end_index)
        )
        if not self.start_index <= self.end_index < len(data):
            raise InvalidArgumentError(
                f"data has {len(data)} rows, so it has no targets from row {self.start_index} "
                f"to row {self.end_index}",
                "Give more data, or correct `length`, `start_index` or `end_index`.",
            )

    def __len__(self) -> int:
        return len(range(self.start_index, self.end_index + 1, self.stride * self.batch_size))

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        if not -len(self) <= index < len(self):
            raise BadIndexError(f"There is no batch {index} of {len(self)}", "Count from 0.")
        rows: Any = range(self.start_index, self.end_index + 1, self.stride)
        rows = rows[index % len(self) * self.batch_size :][: self.batch_size]
        if self.shuffle:
            rows = np.random.randint(self.start_index, self.end_index + 1, self.batch_size)
        x = np.array([self.data[row - self.length : row : self.sampling_rate] for row in rows])
        # A slice goes by position, in pandas too.
        y = np.concatenate([np.asarray(self.targets[row : row + 1]) for row in rows])
        return x[:, ::-1] if self.reverse else x, y


def _length(index: int, row: Any) -> int:
    if isinstance(row, (str, bytes)) or not hasattr(row, "__len__"):
        raise InvalidArgumentError(
            f"sequences[{index}] is {row!r:.40}, not a sequence of values",
            "Give a list of lists. For one sequence write [sequence]; tokenize text first.",
        )
    return len(row)
