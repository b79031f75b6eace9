"""`tf.data.Dataset`: a pipeline of NumPy values, run in Python each time it is iterated."""

from __future__ import annotations

import itertools
import numbers
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from recurd._arguments import missing_name, whole_number
from recurd._data.elements import (
    DatasetSpec,
    HostArray,
    TensorSpec,
    batched_spec,
    common_spec,
    enlarged,
    host_array,
    is_text,
    leaves,
    map_parts,
    spec_of,
)
from recurd._integers import converted
from recurd._random import draw_seed
from recurd._tracer.tensor import from_array, standard_dtype
from recurd._types import Array
from recurd.errors import InvalidArgumentError, NoLengthError, UnsupportedError

AUTOTUNE = -1


def _typed(kind: Any, value: Any) -> Array:
    # A copy, since a generator may fill one buffer again and again.
    given = kind.dtype if isinstance(kind, TensorSpec) else kind
    dtype = np.dtype(object if str(given) == "string" else given)
    if dtype.kind in "iu":
        return converted("A data set", np.array(value), dtype)
    return np.array(value, dtype)


def _shape(given: Any) -> tuple[int | None, ...] | None:
    """A whole number is the length of a single axis, and -1 is any length."""
    if given is None:
        return None
    lengths = [given] if isinstance(given, numbers.Integral) else given
    return tuple(None if each in (None, -1) else int(each) for each in lengths)


def _declared(kind: Any, shape: Any) -> TensorSpec:
    if isinstance(kind, TensorSpec):
        return TensorSpec(_shape(kind.shape), kind.dtype, kind.name)
    return TensorSpec(_shape(shape), kind)


def _tensor(array: Any) -> Any:
    """Text stays an array, and a window a data set."""
    if isinstance(array, Dataset):
        return array
    if array.dtype.kind not in "biuf":
        return host_array(array)
    narrow = array.astype(standard_dtype(array.dtype))
    if narrow.dtype.kind == "i" and not np.array_equal(narrow, array):
        raise UnsupportedError(
            "A data set holds an integer beyond 32 bits", "Number the values, or make them floats."
        )
    return from_array(narrow)


def _given_out(part: Any) -> Any:
    return part if isinstance(part, HostArray) else _tensor(part)


def _stored(part: Any) -> Any:
    return part if isinstance(part, Dataset) else np.asarray(part)


def _data_set(what: str, given: Any) -> Dataset:
    if not isinstance(given, Dataset):
        raise InvalidArgumentError(
            f"{what} is a {type(given).__name__}, not a data set",
            "Make one with Dataset.from_tensor_slices.",
        )
    return given


def _stacked(*rows: Array) -> Array:
    if isinstance(rows[0], Dataset):
        raise InvalidArgumentError(
            "Windows are data sets, so they cannot form a batch",
            "First use flat_map(lambda window: window.batch(size)).",
        )
    other = next((each for each in rows if each.shape != rows[0].shape), None)
    if other is not None:
        raise InvalidArgumentError(
            f"Elements of shapes {rows[0].shape} and {other.shape} cannot form a batch",
            "Use padded_batch.",
        )
    return np.stack(rows)


def _padded(rows: tuple[Array, ...], shape: Any, fill: Any) -> Array:
    longest = np.max([each.shape for each in rows], axis=0).astype(int).tolist()
    wanted = longest if shape is None else list(_shape(shape) or ())
    lengths = [most if n in (None, -1) else n for n, most in zip(wanted, longest)]
    if len(wanted) != len(longest) or any(n < most for n, most in zip(lengths, longest)):
        raise InvalidArgumentError(
            f"Elements of shape up to {tuple(longest)} do not fit `padded_shapes` {tuple(wanted)}",
            "Give None for an axis whose length varies.",
        )
    if is_text(rows[0]):
        batch = np.full((len(rows), *lengths), fill or "", object)
    else:
        batch = np.full((len(rows), *lengths), fill, rows[0].dtype)
    for index, row in enumerate(rows):
        corner = [slice(index, index + 1), *(slice(length) for length in row.shape)]
        batch[tuple(corner)] = row
    return batch


def _spread(element: Any, setting: Any) -> list[Any]:
    """One setting for each of the element's leaves, given one for all or a nest of them."""
    if not isinstance(element, (tuple, dict)) or not isinstance(setting, (tuple, list, dict)):
        return [setting] * len(leaves(element))
    keys = element if isinstance(element, dict) else range(len(element))
    return [each for key in keys for each in _spread(element[key], setting[key])]


def _called(function: Callable[..., Any], element: Any) -> Any:
    given = map_parts(_tensor, element)
    return function(*given) if isinstance(given, tuple) else function(given)


_missing = missing_name("tf.data.Dataset", "Do that in a generator, and use from_generator.")


class _ExplainsMissingNames(type):
    def __getattr__(cls, name: str) -> Any:
        _missing(name)


class Dataset(metaclass=_ExplainsMissingNames):
    """`elements` starts a pass, and `spec` works out `element_spec` if that is asked for."""

    def __init__(
        self, elements: Callable[[], Iterable[Any]], length: int | None, spec: Callable[[], Any]
    ) -> None:
        self._elements, self._length, self._spec = elements, length, spec

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        arrays = map_parts(np.asarray, tensors)
        lengths = {len(each) if each.ndim else None for each in leaves(arrays)}
        if len(lengths) != 1 or None in lengths:
            shapes = [each.shape for each in leaves(arrays)]
            raise InvalidArgumentError(
                f"Arrays of shapes {shapes} cannot be sliced together", "Give them one first axis."
            )
        count = lengths.pop() or 0

        def row(index: int) -> Any:
            return map_parts(lambda array: np.asarray(array[index]), arrays)

        def row_spec(array: Array) -> TensorSpec:
            return TensorSpec(array.shape[1:], spec_of(array).dtype)

        return Dataset(lambda: map(row, range(count)), count, lambda: map_parts(row_spec, arrays))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Iterable[Any] = (),
        output_signature: Any = None,
    ) -> Dataset:
        """The shapes are those of what it yields. Only `element_spec` reads `output_shapes`."""
        types = output_types if output_signature is None else output_signature
        if not callable(generator) or types is None:
            raise InvalidArgumentError(
                "from_generator takes a function that starts a generator, and the types it yields",
                "Write from_generator(rows, (tf.int64, tf.float32)), without calling rows.",
            )

        def spec() -> Any:
            shapes = iter(_spread(types, output_shapes))
            return map_parts(lambda kind: _declared(kind, next(shapes)), types)

        return Dataset(
            lambda: (map_parts(_typed, types, each) for each in generator(*args)), None, spec
        )

    @staticmethod
    def zip(*datasets: Any) -> Dataset:
        """Takes a tuple or dict of data sets, or several. It ends with the shortest."""
        nest = datasets[0] if len(datasets) == 1 else datasets
        members = leaves(nest)
        if not all(isinstance(each, Dataset) for each in members):
            raise InvalidArgumentError(
                "Dataset.zip was given something that is not a data set",
                "Give it a tuple of data sets, such as those of from_tensor_slices.",
            )

        def nested(parts: Iterable[Any]) -> Any:
            remaining = iter(parts)
            return map_parts(lambda _: next(remaining), nest)

        lengths = [each._length for each in members]
        return Dataset(
            lambda: map(nested, zip(*(each._elements() for each in members))),
            None if None in lengths else min(lengths),
            lambda: nested(each.element_spec for each in members),
        )

    @staticmethod
    def range(*limits: int) -> Dataset:
        values = range(*limits)
        spec = TensorSpec((), np.dtype("int64"))
        return Dataset(lambda: map(np.asarray, values), len(values), lambda: spec)

    @property
    def element_spec(self) -> Any:
        """After `map` or `flat_map`, it calls the function on the first element."""
        return self._spec()

    def __iter__(self) -> Iterator[Any]:
        return (map_parts(_given_out, each) for each in self._elements())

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
        return (map_parts(_stored, each) for each in self._elements())

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        return self._grouped(
            batch_size, drop_remainder, lambda rows: map_parts(_stacked, *rows), self._spec
        )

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
            return map_parts(lambda *parts: _padded(parts, *next(settings)), *rows)

        def row_spec() -> Any:
            specs = self.element_spec
            shapes = map(_shape, _spread(specs, padded_shapes))
            return map_parts(lambda each: TensorSpec(next(shapes) or each.shape, each.dtype), specs)

        return self._grouped(batch_size, drop_remainder, join, row_spec)

    def map(self, map_func: Callable[..., Any], num_parallel_calls: int | None = None) -> Dataset:
        """The function runs for each element, one at a time: map batches where you can."""

        def changed(element: Any) -> Any:
            return map_parts(_stored, _called(map_func, element))

        def spec() -> Any:
            first = self._first()
            probes = (first, map_parts(enlarged, first, self.element_spec))
            return map_parts(common_spec, *(map_parts(spec_of, changed(each)) for each in probes))

        return Dataset(lambda: map(changed, self._elements()), self._length, spec)

    def flat_map(self, map_func: Callable[..., Any]) -> Dataset:
        """The function gives a data set for each element, and those are read in turn."""

        def inner(element: Any) -> Dataset:
            return _data_set("What flat_map's function gave", _called(map_func, element))

        return Dataset(
            lambda: (each for outer in self._elements() for each in inner(outer)._elements()),
            None,
            lambda: inner(self._first()).element_spec,
        )

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        keeps = partial(_called, predicate)
        return Dataset(lambda: filter(keeps, self._elements()), None, self._spec)

    def concatenate(self, dataset: Dataset) -> Dataset:
        other = _data_set("What is to be concatenated", dataset)
        is_known = self._length is not None and other._length is not None
        return Dataset(
            lambda: (each for part in (self, other) for each in part._elements()),
            len(self) + len(other) if is_known else None,
            lambda: map_parts(common_spec, self.element_spec, other.element_spec),
        )

    def window(
        self, size: int, shift: int | None = None, stride: int = 1, drop_remainder: bool = False
    ) -> Dataset:
        """A window is a data set, or a tuple or dict of them if the elements are."""
        span = (whole_number("size", size) - 1) * whole_number("stride", stride) + 1
        step = size if shift is None else whole_number("shift", shift)

        def part(index: int, rows: tuple[Any, ...]) -> Dataset:
            return Dataset(lambda: rows, len(rows), lambda: leaves(self.element_spec)[index])

        def window_of(rows: list[Any]) -> Any:
            places = itertools.count()
            return map_parts(lambda *column: part(next(places), column), *rows)

        def windows() -> Iterator[Any]:
            source = iter(self._elements())
            held = deque(itertools.islice(source, span))
            while held and (len(held) == span or not drop_remainder):
                yield window_of(list(held)[::stride])
                for _ in range(step):
                    held.extend(itertools.islice(source, 1))
                    if not held:
                        return
                    held.popleft()

        length = self._length
        if length is not None:
            length = len(range(0, length - (span - 1 if drop_remainder else 0), step))
        return Dataset(windows, length, lambda: map_parts(DatasetSpec, self.element_spec))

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

        return Dataset(shuffled, self._length, self._spec)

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
        return Dataset(repeated, len(self) * (count or 0) if known else None, self._spec)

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

        return Dataset(lambda: kept[0] if kept else remembered(), self._length, self._spec)

    def prefetch(self, buffer_size: int) -> Dataset:
        """`fit` already prepares batches while the daemon computes."""
        return self

    def _part(self, start: int, stop: int | None) -> Dataset:
        length = None if self._length is None else len(range(self._length)[start:stop])
        return Dataset(lambda: itertools.islice(self._elements(), start, stop), length, self._spec)

    def _first(self) -> Any:
        for element in self._elements():
            return element
        raise InvalidArgumentError(
            "The data set is empty, so what its function gives is not known", "Give it elements."
        )

    def _grouped(
        self, size: int, drops: bool, join: Callable[[list[Any]], Any], row_spec: Callable[[], Any]
    ) -> Dataset:
        size = whole_number("batch_size", size)

        def batches() -> Iterator[Any]:
            source = iter(self._elements())
            while (rows := list(itertools.islice(source, size))) and (
                len(rows) == size or not drops
            ):
                yield join(rows)

        def spec() -> Any:
            return map_parts(partial(batched_spec, size if drops else None), row_spec())

        if self._length is None:
            return Dataset(batches, None, spec)
        return Dataset(batches, (self._length + (0 if drops else size - 1)) // size, spec)
