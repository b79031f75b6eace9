"""Where an epoch's batches come from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from itertools import chain, count
from typing import Any

from recurd._arguments import whole_number
from recurd._data.datasets import ArrayBatches
from recurd._data.order import Order
from recurd._data.samples import Run, Samples
from recurd._reporting import warn
from recurd._training.checks import check_stateful_batches
from recurd._training.interface import DEFAULT_BATCH_SIZE, Binder, Names, Network
from recurd.errors import InvalidArgumentError

# Gives the seed of each time through the data, for shuffling.
Seeds = Callable[[], int]


def holds_batches(x: Any) -> bool:
    """Whether it is a source of batches, rather than arrays."""
    if isinstance(x, (list, tuple, range, str, bytes, Mapping)):
        return False
    is_array = hasattr(x, "__array__") or hasattr(x, "shape")
    return _is_indexed(x) or (hasattr(x, "__iter__") and not is_array)


def _is_indexed(x: Any) -> bool:
    """A PyDataset, or its like."""
    return hasattr(x, "__getitem__") and hasattr(x, "on_epoch_end")


class Feed:
    """With a `limit`, an epoch has that many steps and the next goes on from where it stopped."""

    # Set if the batches are cut from arrays.
    samples: Samples | None = None

    def __init__(self, limit: int | None) -> None:
        self.limit = limit

    @property
    def steps(self) -> int | None:
        """In an epoch, if that is known."""
        raise NotImplementedError

    def first_run(self) -> Run:
        """The first batch, which the first epoch still gives."""
        raise NotImplementedError

    def epoch(self, longest_run: int) -> Iterator[Run]:
        raise NotImplementedError

    def rewind(self) -> None:
        raise NotImplementedError

    def _warn_of_short_epoch(self, steps: int) -> None:
        warn(
            f"The data ran out after {steps} of {self.limit} steps. "
            "Give data that repeats, or ask for fewer steps."
        )


class ArrayFeed(Feed):
    samples: Samples

    def __init__(
        self, samples: Samples, batch_size: int, next_seed: Callable[[], int], limit: int | None
    ) -> None:
        super().__init__(limit)
        self.samples = samples
        self.batch_size = batch_size
        self.next_seed = next_seed
        self._batches = -(-samples.count // batch_size)
        self._order = Order(samples.count)
        self._place = 0

    @property
    def steps(self) -> int:
        return min(self.limit or self._batches, self._batches)

    @property
    def rows(self) -> int:
        """In the first epoch."""
        return min(self.steps * self.batch_size, self.samples.count)

    def first_run(self) -> Run:
        size = min(self.batch_size, self.samples.count)
        return Run(self.samples, Order(self.samples.count), 0, 1, size)

    def epoch(self, longest_run: int) -> Iterator[Run]:
        count, done = self.samples.count, 0
        if self._place in (0, count) or not self.limit:
            self._order, self._place = Order(count, self.next_seed()), 0
        while done < self.steps and self._place < count:
            size = min(self.batch_size, count - self._place)
            steps = min((count - self._place) // size, longest_run, self.steps - done)
            run = Run(self.samples, self._order, self._place, steps, size)
            self._place += steps * size
            done += steps
            yield run
        if self.limit and done < self.limit:
            self._warn_of_short_epoch(done)

    def rewind(self) -> None:
        self._place = 0


class BatchFeed(Feed):
    """It never reads ahead, so what a generator does to the model happens between two batches."""

    def __init__(
        self, name: str, source: Any, binder: Binder, seeds: Seeds | None, limit: int | None
    ) -> None:
        super().__init__(limit)
        self._name = name
        self._source = source
        self._binder = binder
        self._seeds = seeds
        self._runs: Iterator[Run] | None = None
        self._has_given = self._has_begun = False
        self._batches = self._length()
        if _is_indexed(source) and self._batches is None and not limit:
            raise InvalidArgumentError(
                f"{name} has no length, so an epoch would never end",
                "Define __len__, or give the number of steps.",
            )

    @property
    def steps(self) -> int | None:
        return self.limit or self._batches

    def first_run(self) -> Run:
        self._begin_epoch()
        runs = self._start()
        first = next(runs)
        self._runs = chain([first], runs)
        return first

    def epoch(self, longest_run: int) -> Iterator[Run]:
        self._begin_epoch()
        self._has_begun = False
        done = 0
        while not self.limit or done < self.limit:
            run = next(self._runs, None) if self._runs else None
            if run is None and done == 0:
                self._runs = self._start()
                run = next(self._runs, None)
            if run is None:
                self._runs = None
                break
            done += 1
            yield run
        if not self.limit and done:
            self._batches = done
        elif self.limit and 0 < done < self.limit:
            self._warn_of_short_epoch(done)
        if _is_indexed(self._source):
            self._source.on_epoch_end()

    def rewind(self) -> None:
        self._runs = None

    def _begin_epoch(self) -> None:
        if _is_indexed(self._source) and not self._has_begun:
            getattr(self._source, "on_epoch_begin", bool)()
        self._has_begun = True

    def _length(self) -> int | None:
        source = self._source
        try:
            return (
                len(source) if isinstance(source, Sized) else getattr(source, "num_batches", None)
            )
        except (TypeError, NotImplementedError):
            # Data sets and loaders of unknown length say so in this way.
            return None

    def _start(self) -> Iterator[Run]:
        batches = self._indexed_batches() if _is_indexed(self._source) else enumerate(self._source)
        again, self._has_given = self._has_given, True
        return _runs(self._name, batches, self._binder, may_be_empty=again)

    def _indexed_batches(self) -> Iterator[tuple[int, Any]]:
        source, length = self._source, self._length()
        indices: Any = count() if length is None else range(length)
        if length and self._seeds:
            order = Order(length, self._seeds())
            indices = (order.sample_at(place) for place in range(length))
        return ((index, source[index]) for index in indices)


def _warn_if_overruled(name: str, asked: int | None, rows: int) -> None:
    if asked not in (None, rows):
        warn(f"`batch_size={asked}` does not apply to {name}, which comes in batches of {rows}.")


def _runs(
    name: str, batches: Iterator[tuple[int, Any]], binder: Binder, may_be_empty: bool
) -> Iterator[Run]:
    for index, batch in batches:
        samples = binder.unpack(f"Batch {index} of {name}", batch)
        samples.check()
        if not may_be_empty:
            _warn_if_overruled(name, binder.batch_size, samples.count)
        may_be_empty = True
        yield Run.whole(samples)
    if not may_be_empty:
        raise InvalidArgumentError(f"{name} gave no batches", "Give at least one.")


def usual_batch_size(network: Network) -> int:
    return network._declared_rows() or network._state_rows() or DEFAULT_BATCH_SIZE


def array_feed(
    network: Network,
    samples: Samples,
    batch_size: int | None,
    limit: int | None,
    role: str = "",
    next_seed: Callable[[], int] = int,
) -> ArrayFeed:
    """`role` is "training" or "validation" in a fit. Elsewhere a few samples make one batch."""
    size = batch_size or usual_batch_size(network)
    if not batch_size and not role:
        size = min(size, samples.count)
    if network.stateful_layers and (not limit or limit * size > samples.count):
        check_stateful_batches(f"{role} samples".lstrip(), samples.count, size)
    return ArrayFeed(samples, size, next_seed, limit)


def open_feed(
    binder: Binder,
    data: tuple[Any, Any, Any],
    names: Names,
    batch_size: int | None,
    limit: int | None,
    seeds: Seeds | None = None,
    role: str = "",
) -> Feed:
    """`data` is the features, the targets and the sample weights."""
    x, network = data[0], binder.network
    if not holds_batches(x):
        return array_feed(
            network, binder(*data, names=names), batch_size, limit, role, seeds or int
        )
    for name, value in zip(names[1:], data[1:]):
        if value is not None:
            raise InvalidArgumentError(
                f"`{name}` is given, but {names[0]} is a {type(x).__name__}",
                "Put it in each batch: (inputs, targets, sample_weight).",
            )
    if isinstance(x, ArrayBatches) and x.batch_size:
        _warn_if_overruled(names[0], binder.batch_size, x.batch_size)
        binder.batch_size = x.batch_size
        samples = binder(x.x, x.y, names=(f"{names[0]}.x", f"{names[0]}.y", ""))
        return array_feed(network, samples, x.batch_size, limit, role, x.next_seed)
    return BatchFeed(names[0], x, binder, seeds, limit)


def optional_count(name: str, value: object) -> int | None:
    """Scripts often compute steps as len(x) / batch_size, which is a float."""
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return whole_number(name, value)
