"""NumPy arrays, a block at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recurd._mapped import read_rows
from recurd._types import FLOAT32, Array
from recurd.errors import Error, InvalidArgumentError, UnsupportedError

# Small enough to stay in the processor's cache, and as float32 to fit in a message.
BLOCK_ELEMENTS = 120_000


def as_array(name: str, values: Any) -> Array:
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    is_array_like = hasattr(values, "__array__") or isinstance(values, (Sequence, int, float))
    if not is_array_like or isinstance(values, Mapping):
        raise UnsupportedError(
            f"{name} is of type {type(values).__name__}, which is not supported",
            "Give a number, a list of numbers or a NumPy array.",
        )
    try:
        array = np.asarray(values)
        if array.dtype.kind == "O":
            array = np.asarray(array.tolist())
    except Error:
        raise  # A traced tensor's refusal has its own remedy.
    except NotImplementedError as failure:
        if not type(values).__module__.startswith("tensorflow."):
            raise
        raise UnsupportedError(
            f"{name} is a tensor that TensorFlow is tracing, which recurd cannot compute with",
            "In TensorFlow's own tf.data and tf.function, use its functions in place of keras.ops. "
            "Or write `from recurd.compat import tf`, whose data sets take keras.ops.",
        ) from failure
    except ValueError as failure:
        refuse_ragged(name, values)
        raise InvalidArgumentError(
            f"{name} is not an array: {failure}", "Give numbers that np.asarray accepts."
        ) from None
    if array.dtype.kind == "O":
        refuse_ragged(name, values)
        # None becomes NaN, which is then refused with its position.
        with contextlib.suppress(TypeError, ValueError):
            array = array.astype(np.float64)
    require_real(name, array.dtype)
    return array


def require_real(name: str, dtype: Any) -> None:
    kind = getattr(dtype, "kind", "O")
    if kind not in "biuf":
        remedy = "Turn each of its values into a number."
        if kind in "SUT":
            remedy = "Turn words into ids, as TextVectorization does, or digits with astype(float)."
        elif kind == "c":
            remedy = "Give its real and imaginary parts as separate features."
        raise InvalidArgumentError(f"{name} holds {dtype}, not real numbers", remedy)


def _length(value: Any) -> int | None:
    if isinstance(value, (list, tuple)):
        return len(value)
    return next(iter(getattr(value, "shape", ())), None)


def refuse_ragged(name: str, rows: Any) -> None:
    """Names two rows, at whatever depth, whose lengths differ."""
    first_seen: dict[int, tuple[str, int | None]] = {}

    def visit(path: str, depth: int, value: Any) -> None:
        length = _length(value)
        other, expected = first_seen.setdefault(depth, (path, length))
        if length != expected:
            one, two = (
                "is one number" if each is None else f"has length {each}"
                for each in (expected, length)
            )
            raise InvalidArgumentError(
                f"{other} {one}, but {path} {two}",
                "Pad the rows to one length, as utils.pad_sequences does.",
            ) from None
        is_regular = isinstance(value, np.ndarray) and value.dtype.kind != "O"
        for index, row in enumerate(() if length is None else value[:1] if is_regular else value):
            visit(f"{path}[{index}]", depth + 1, row)

    visit(name, 0, rows)


def block_spans(shape: Sequence[int], start: int = 0) -> Iterator[slice]:
    """Cuts the rows into blocks, of one row at least."""
    rows = max(1, BLOCK_ELEMENTS // max(1, math.prod(shape[1:])))
    return (slice(first, min(first + rows, shape[0])) for first in range(start, shape[0], rows))


def converted_blocks(array: Array, dtype: str) -> Iterator[Array]:
    """Its elements in order, in contiguous arrays of another type."""
    array = np.atleast_1d(array)
    for span in block_spans(array.shape):
        yield np.ascontiguousarray(read_rows(array, span), dtype)


def describe_first_in(
    name: str, blocks: Iterable[tuple[int, Array]], is_bad: Callable[[Array], Array]
) -> str | None:
    """`blocks` come with the numbers of their first rows."""
    for start, block in blocks:
        bad = is_bad(block)
        if bad.any():
            row, *rest = np.unravel_index(bad.argmax(), bad.shape)
            return f"{name}[{', '.join(map(str, (start + row, *rest)))}] is {block[(row, *rest)]}"
    return None


def describe_first(name: str, array: Array, is_bad: Callable[[Array], Array]) -> str | None:
    """Names the first element that `is_bad` marks, as in "x[3, 0] is nan"."""
    if array.ndim == 0:
        return f"{name} is {array}" if is_bad(array) else None
    blocks = ((span.start, read_rows(array, span)) for span in block_spans(array.shape))
    return describe_first_in(name, blocks, is_bad)


def is_not_finite(values: Array) -> Array:
    """As float32."""
    with np.errstate(over="ignore"):
        bad: Array = ~np.isfinite(values.astype(FLOAT32, copy=False))
    return bad


def is_all_finite(values: Array) -> bool:
    """In their own type. Counting is quicker than `all`."""
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def describe_non_finite(name: str, array: Array) -> str | None:
    if type(array) is np.ndarray and array.dtype == np.float32:
        if array.size <= BLOCK_ELEMENTS:
            is_finite = is_all_finite(array)
        else:
            is_finite = all(is_all_finite(read_rows(array, x)) for x in block_spans(array.shape))
        if is_finite:
            return None
    return describe_first(name, array, is_not_finite)
