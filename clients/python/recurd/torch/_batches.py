"""The data of `fit`, as a feed. A batch is the module's inputs, followed by the loss's target."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import data as loading

from recurd._arguments import whole_number
from recurd._data.samples import Samples
from recurd._data.views import as_view
from recurd._random import shuffling_seeds
from recurd._tracer.tensor import storage
from recurd._training.checks import check_count, column_of
from recurd._training.feeds import ArrayFeed, BatchFeed, Feed
from recurd._training.interface import DEFAULT_BATCH_SIZE
from recurd._types import TensorType
from recurd.errors import InvalidArgumentError
from recurd.torch._tensor import plain
from recurd.torch._values import storage_of

_TYPES = {"f": torch.float32, "b": torch.bool}


def _is_array(x: Any) -> bool:
    return len(getattr(x, "shape", ())) > 0


def _samples(name: str, parts: Any) -> Samples:
    """Their layout is PyTorch's type for each column."""
    if not isinstance(parts, (list, tuple)) or len(parts) < 2 or not all(map(_is_array, parts)):
        raise InvalidArgumentError(
            f"{name} is not a tuple of tensors", "Give the module's inputs, and then the target."
        )
    columns: list[Any] = []
    types = []
    for place, part in enumerate(parts):
        is_tensor, title = isinstance(part, torch.Tensor), f"{name}[{place}]"
        view = as_view(title, plain(part).numpy(force=True) if is_tensor else part)
        kind = "f" if view.classes else view.table.dtype.kind
        types.append(part.dtype if is_tensor else _TYPES.get(kind, torch.int64))
        check_count(title, view, len(parts[0]))
        columns.append(
            column_of(title, view, TensorType(storage(storage_of(types[-1])), view.shape[1:]))
        )
    return Samples(columns, tuple(types))


def _tensors_in(dataset: Any) -> Sequence[Any] | None:
    if type(dataset) is loading.Subset and (tensors := _tensors_in(dataset.dataset)):
        return [each[torch.as_tensor(dataset.indices)] for each in tensors]
    return dataset.tensors if type(dataset) is loading.TensorDataset else None


def _cuts_tensors(loader: Any) -> bool | None:
    """Whether it shuffles, if all that it does is cut whole epochs from tensors."""
    sampler = loader.sampler
    is_usual = loader.batch_size and loader.collate_fn is loading.default_collate
    if not is_usual or (loader.drop_last and len(sampler) % loader.batch_size):
        return None
    if type(sampler) is loading.RandomSampler and not sampler.replacement:
        return True if len(sampler) == len(loader.dataset) else None
    return False if type(sampler) is loading.SequentialSampler else None


class Batches:
    """Tensors become a feed that the daemon reads by itself. Other data comes batch by batch."""

    batch_size = None
    network: Any = None

    def __init__(self, name: str, data: Any, batch_size: int | None, shuffle: bool) -> None:
        self.name, self.arrays = name, None
        size = DEFAULT_BATCH_SIZE if batch_size is None else whole_number("batch_size", batch_size)
        if isinstance(data, loading.Dataset):
            is_stream = isinstance(data, loading.IterableDataset)
            data = loading.DataLoader(data, size, shuffle and not is_stream)
        tensors = _tensors_in(data.dataset) if type(data) is loading.DataLoader else None
        if tensors and (shuffles := _cuts_tensors(data)) is not None:
            data, size, shuffle = tensors, data.batch_size, shuffles
        if isinstance(data, (list, tuple)) and data and _is_array(data[0]):
            samples = _samples(name, data)
            samples.check()
            seeds = shuffling_seeds(int(torch.randint(2**31, ()))).__next__ if shuffle else int
            self.arrays = ArrayFeed(samples, size, seeds, None)
            return
        self._source, rest = data, iter(data)
        self._first = list(itertools.islice(rest, 1))
        self._begun: Iterator[Any] | None = itertools.chain(self._first, rest)
        if not self._first:
            raise InvalidArgumentError(f"{name} gave no batches", "Give at least one.")

    def __len__(self) -> int:
        return self.arrays.steps if self.arrays else len(self._source)

    def __iter__(self) -> Iterator[Any]:
        if self.arrays:
            types: Any = self.arrays.samples.layout
            pairs = (zip(run.first_batch(), types) for run in self.arrays.epoch(1))
            return ([torch.tensor(x, dtype=dtype) for x, dtype in each] for each in pairs)
        begun, self._begun = self._begun, None
        return begun or iter(self._source)

    def feed(self) -> Feed:
        return self.arrays or BatchFeed(self.name, self, self, None, None)  # type: ignore[arg-type]

    def example(self) -> tuple[Samples, list[tuple[int, ...]]]:
        """What has the first batch, and that batch's shapes."""
        samples = self.arrays.samples if self.arrays else self.unpack(self.name, self._first[0])
        rows = min(self.arrays.batch_size, samples.count) if self.arrays else samples.count
        return samples, [(rows, *each.row.shape) for each in samples.columns]

    def unpack(self, name: str, batch: Any) -> Samples:
        return _samples(name, batch)
