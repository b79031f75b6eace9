"""Sources of whole batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from recurd._arguments import whole_number
from recurd._data.elements import TensorSpec, host_array
from recurd._data.order import Order
from recurd._data.pipeline import Dataset
from recurd._data.views import LazyArray
from recurd._random import draw_seed, shuffling_seeds
from recurd._reporting import warn


def accept_loader_options(workers: object, use_multiprocessing: object, queue: object) -> None:
    """Keras's ways of making batches ahead of time."""
    whole_number("max_queue_size", queue)
    if whole_number("workers", workers, 0) > 1 or use_multiprocessing:
        warn(
            "`workers` and `use_multiprocessing` have no effect: batches are made in the calling "
            "thread, while the daemon trains on the ones before."
        )


class ArrayBatches(Dataset):
    """Lazy arrays in batches. `fit` reads the arrays themselves, so they can be uploaded."""

    def __init__(
        self,
        x: LazyArray,
        y: LazyArray | None,
        batch_size: int | None,
        shuffle: bool,
        seed: int | None,
    ) -> None:
        self.x, self.y, self.batch_size = x, y, batch_size
        seeds = shuffling_seeds(draw_seed() if seed is None else seed) if shuffle else None
        # Gives the seed of the next pass's order.
        self.next_seed: Callable[[], int] = int if seeds is None else partial(next, seeds)
        arrays = [x] if y is None else [x, y]
        super().__init__(
            partial(_batches, arrays, batch_size, self.next_seed),
            -(-len(x) // (batch_size or 1)),
            partial(_spec, arrays, batch_size),
        )


def _spec(arrays: list[LazyArray], batch_size: int | None) -> Any:
    batch_axis = (None,) if batch_size else ()
    specs = tuple(TensorSpec((*batch_axis, *each.shape[1:]), each.dtype) for each in arrays)
    return specs[0] if len(specs) == 1 else specs


def _batches(
    arrays: list[LazyArray], batch_size: int | None, next_seed: Callable[[], int]
) -> Iterator[Any]:
    samples, size = len(arrays[0]), batch_size or 1
    order = Order(samples, next_seed())
    for first in range(0, samples, size):
        rows = order.rows(first, min(size, samples - first))
        batch = [host_array(each[rows]) for each in arrays]
        parts = tuple(batch if batch_size else (each[0, ...] for each in batch))
        yield parts[0] if len(parts) == 1 else parts
