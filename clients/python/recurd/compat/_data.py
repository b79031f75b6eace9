"""`tf.data.Dataset`: a pipeline of NumPy values, run in Python each time it is iterated."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Callable

import numpy as np

from recurd._arguments import missing_name, whole_number
from recurd._integers import converted
from recurd._random import draw_seed
from recurd._tracer.tensor import from_array, standard_dtype
from recurd._types import Array
from recurd.compat._functions import TensorSpec
from recurd.errors import InvalidArgumentError, NoLengthError, UnsupportedError

AUTOTUNE = -1


def _map(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """As in TensorFlow, tuples and dicts are structure, and a list is a value."""
    if isinstance(first, dict):
        return {key: _map(function, first[key], *(each[key] for each in others)) for key in first}
    if isinstance(first, tuple):
        if any(not isinstance(each, (tuple, list)) or len(each) != len(first) for each in others):
            raise InvalidArgumentError(
                f"A data set's elements should each have {len(first)} parts",
                "Yield a tuple of that many, in the order of their types.",
            )
        return tuple(_map(function, *parts) for parts in zip(first, *others))
    return function(first, *others)


def _leaves(element: Any) -> list[Any]:
    found: list[Any] = []
    _map(found.append, element)
    return found


def _typed(kind: Any, value: Any) -> Array:
    # A copy, since a generator may fill one buffer again and again.
    dtype = np.dtype(kind.dtype if isinstance(kind, TensorSpec) else kind)
    if dtype.kind in "iu":
        return converted("A data set", np.array(value), dtype)
    return np.array(value, dtype)


def _tensor(array: Array) -> Any:
    """Text stays an array."""
    if array.dtype.kind not in "biuf":
        return array
    narrow = array.astype(standard_dtype(array.dtype))
    if narrow.dtype.kind == "i" and not np.array_equal(narrow, array):
        raise UnsupportedError(
            "A data set holds an integer beyond 32 bits", "Number the values, or make them floats."
        )
    return from_array(narrow)


def _stacked(*rows: Array) -> Array:
    other = next((each for each in rows if each.shape != rows[0].shape), None)
    if other is not None:
        raise InvalidArgumentError(
            f"Elements of shapes {rows[0].shape} and {other.shape} cannot form a batch",
            "Use padded_batch.",
        )
    return np.stack(rows)


def _padded(rows: tuple[Array, ...], shape: Any, fill: Any) -> Array:
    longest = np.max([each.shape for each in rows], axis=0).astype(int).tolist()
    wanted = longest if shape is None else list(shape)
    lengths = [most if n in (None, -1) else n for n, most in zip(wanted, longest)]
    if len(wanted) != len(longest) or any(n < most for n, most in zip(lengths, longest)):
        raise InvalidArgumentError(
            f"Elements of shape up to {tuple(longest)} do not fit `padded_shapes` {tuple(wanted)}",
            "Give None for an axis whose length varies.",
        )
    batch = np.full((len(rows), *lengths), fill, rows[0].dtype)
    for index, row in enumerate(rows):
        corner = [slice(index, index + 1), *(slice(length) for length in row.shape)]
        batch[tuple(corner)] = row
    return batch


def _spread(element: Any, setting: Any) -> list[Any]:
    """One setting for each of the element's leaves, given one for all or a nest of them."""
    if not isinstance(element, (tuple, dict)) or not isinstance(setting, (tuple, list, dict)):
        return [setting] * len(_leaves(element))
    keys = element if isinstance(element, dict) else range(len(element))
    return [each for key in keys for each in _spread(element[key], setting[key])]


def _called(function: Callable[..., Any], element: Any) -> Any:
    given = _map(_tensor, element)
    return function(*given) if isinstance(given, tuple) else function(given)


_missing = missing_name("tf.data.Dataset", "Do that in a generator, and use from_generator.")


class _ExplainsMissingNames(type):
    def __getattr__(cls, name: str) -> Any:
        _missing(name)


class Dataset(metaclass=_ExplainsMissingNames):
    def __init__(self, elements: Callable[[], Iterable[Any]], length: int | None = None) -> None:
        self._elements, self._length = elements, length

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        arrays = _map(np.asarray, tensors)
        lengths = {len(each) if each.ndim else None for each in _leaves(arrays)}
        if len(lengths) != 1 or None in lengths:
            shapes = [each.shape for each in _leaves(arrays)]
            raise InvalidArgumentError(
                f"Arrays of shapes {shapes} cannot be sliced together", "Give them one first axis."
            )
        count = lengths.pop() or 0

        def row(index: int) -> Any:
            return _map(lambda array: np.asarray(array[index]), arrays)

        return Dataset(lambda: map(row, range(count)), count)

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] = (),
        output_signature: Any = None,
    ) -> Dataset:
        """The shapes are those of what it yields; `output_shapes` is not needed to know them."""
        types = output_types if output_signature is None else output_signature
        if not callable(generator) or types is None:
            raise InvalidArgumentError(
                "from_generator takes a function that starts a generator, and the types it yields",
                "Write from_generator(rows, (tf.int64, tf.float32)), without calling rows.",
            )
        return Dataset(lambda: (_map(_typed, types, each) for each in generator(*args)))

    @staticmethod
    def zip(*datasets: Any) -> Dataset:
        """Takes a tuple or dict of data sets, or several. It ends with the shortest."""
        nest = datasets[0] if len(datasets) == 1 else datasets
        members = _leaves(nest)
        if not all(isinstance(each, Dataset) for each in members):
            raise InvalidArgumentError(
                "Dataset.zip was given something that is not a data set",
                "Give it a tuple of data sets, such as those of from_tensor_slices.",
            )

        def nested(parts: Iterable[Any]) -> Any:
            remaining = iter(parts)
            return _map(lambda _: next(remaining), nest)

        lengths = [each._length for each in members]
        return Dataset(
            lambda: map(nested, zip(*(each._elements() for each in members))),
            None if None in lengths else min(lengths),
        )

    @staticmethod
    def range(*limits: int) -> Dataset:
        numbers = range(*limits)
        return Dataset(lambda: map(np.asarray, numbers), len(numbers))

    def __iter__(self) -> Iterator[Any]:
        return (_map(_tensor, each) for each in self._elements())

    def __len__(self) -> int:
        if self._length is None:
            raise NoLengthError(
                "The data set's length is not known before it is iterated", "Count as you iterate."
            )
        return self._length

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        _missing(name)

    def as_numpy_iterator(self) -> Iterator[Any]:
        return iter(self._elements())

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        return self._grouped(batch_size, drop_remainder, lambda rows: _map(_stacked, *rows))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
    ) -> Dataset:
        def join(rows: list[Any]) -> Any:
            fill = 0 if padding_values is None else padding_values
            settings = zip(_spread(rows[0], padded_shapes), _spread(rows[0], fill))
            return _map(lambda *parts: _padded(parts, *next(settings)), *rows)

        return self._grouped(batch_size, drop_remainder, join)

    def map(self, map_func: Callable[..., Any], num_parallel_calls: int | None = None) -> Dataset:
        """The function runs for each element, one at a time: map batches where you can."""

        def changed(element: Any) -> Any:
            return _map(np.asarray, _called(map_func, element))

        return Dataset(lambda: map(changed, self._elements()), self._length)

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        return Dataset(lambda: filter(partial(_called, predicate), self._elements()))

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        size, first = (
            whole_number("buffer_size", buffer_size),
            draw_seed() if seed is None else seed,
        )
        passes = itertools.count(0, int(reshuffle_each_iteration))

        def shuffled() -> Iterator[Any]:
            chooser, source = random.Random(f"{first} {next(passes)}"), iter(self._elements())
            waiting = list(itertools.islice(source, size))
            for arrival in source:
                place = chooser.randrange(size)
                yield waiting[place]
                waiting[place] = arrival
            chooser.shuffle(waiting)
            yield from waiting

        return Dataset(shuffled, self._length)

    def repeat(self, count: int | None = None) -> Dataset:
        forever = count in (None, -1)

        def repeated() -> Iterator[Any]:
            for _ in itertools.count() if forever else range(count or 0):
                was_empty = True
                for element in self._elements():
                    was_empty = False
                    yield element
                if was_empty:
                    return

        known = not forever and self._length is not None
        return Dataset(repeated, len(self) * (count or 0) if known else None)

    def take(self, count: int) -> Dataset:
        return self._part(0, None if count == -1 else count)

    def skip(self, count: int) -> Dataset:
        return self._part(count, None)

    def cache(self) -> Dataset:
        """Keeps the elements in memory, once a pass has reached the end."""
        kept: list[list[Any]] = []

        def remembered() -> Iterator[Any]:
            seen = []
            for element in self._elements():
                seen.append(element)
                yield element
            kept.append(seen)

        return Dataset(lambda: kept[0] if kept else remembered(), self._length)

    def prefetch(self, buffer_size: int) -> Dataset:
        """`fit` already prepares batches while the daemon computes."""
        return self

    def _part(self, start: int, stop: int | None) -> Dataset:
        length = None if self._length is None else len(range(self._length)[start:stop])
        return Dataset(lambda: itertools.islice(self._elements(), start, stop), length)

    def _grouped(self, size: int, drops: bool, join: Callable[[list[Any]], Any]) -> Dataset:
        size = whole_number("batch_size", size)

        def batches() -> Iterator[Any]:
            source = iter(self._elements())
            while (rows := list(itertools.islice(source, size))) and (
                len(rows) == size or not drops
            ):
                yield join(rows)

        if self._length is None:
            return Dataset(batches)
        return Dataset(batches, (self._length + (0 if drops else size - 1)) // size)
