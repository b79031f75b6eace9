"""The kinds of work in the calls suite, each at a small and a large size."""

import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bench.workloads import Array, Dense, Embedding, Layer, Recurrent, Repeat, Workload

# A round of single calls ends after this long, so that a slow peer does not hold up the suite.
ROUND_SECONDS = 0.15
# A fresh size is at most this many times larger or smaller than the usual one.
FRESH_FACTOR = 1.5

# Takes inputs and targets, and returns the numbers by which frameworks are compared.
Call = Callable[[Array, Array], object]


@dataclass(frozen=True)
class Work:
    """`call` names a method of the classes that make a framework's calls."""

    call: str
    workload: Workload
    by_batch: bool = False  # each call gets one batch, rather than all the data


@dataclass(frozen=True)
class Round:
    seconds: float  # for one batch
    first_result: Array


def time_round(call: Call, work: Work, seed: int) -> Round:
    """On new data, so that nobody has it already. Of single calls, the median counts."""
    workload = work.workload
    x, y = workload.data(seed, distinct_ids=seed == 0 and work.call == "fit" and _is_wide(workload))
    size = workload.batch_size if work.by_batch else len(x)
    seconds: list[float] = []
    results, end = [], time.perf_counter() + ROUND_SECONDS
    for at in range(0, len(x), size):
        inputs, targets = x[at : at + size], y[at : at + size]
        started = time.perf_counter()
        results.append(call(inputs, targets))
        seconds.append((now := time.perf_counter()) - started)
        if now > end:
            break
    return Round(statistics.median(seconds) * workload.batch_size / size, np.asarray(results[0]))


def _is_wide(workload: Workload) -> bool:
    """Whether a batch can do without repeating an id, which Adam on TensorFlow treats otherwise."""
    first = workload.layers[0]
    return (
        isinstance(first, Embedding) and first.rows > workload.batch_size * workload.sample_shape[0]
    )


class _Models:
    """`sized` turns a usual width, length or batch size into the one to use."""

    def __init__(self, sized: Callable[[int], int]) -> None:
        self._sized = sized

    def lstm(self, units: int, batch: int, length: int, steps: int, depth: int = 1) -> Workload:
        units, batch, length, features = map(self._sized, (units, batch, length, 12))
        below = [Recurrent("LSTM", units, return_sequences=True)] * (depth - 1)
        layers: tuple[Layer, ...] = (*below, Recurrent("LSTM", units), Dense(3))
        return Workload(batch, (length, features), layers, steps)

    def embedding(self, rows: int, width: int) -> Workload:
        rows, width, batch, length, units = map(self._sized, (rows, width, 32, 20, 24))
        layers = (Embedding(rows, width), Recurrent("GRU", units), Dense(1))
        return Workload(batch, (length,), layers, steps=32)

    def language(self, ids: int, units: int, batch: int, length: int, steps: int) -> Workload:
        """With a batch of one step it keeps its state, as in sampling."""
        ids, units, batch, length = map(self._sized, (ids, units, batch, length))
        cell = Recurrent("GRU", units, stateful=length == 1, return_sequences=True)
        layers = (Embedding(ids, units // 2), cell, Dense(ids))
        return Workload(batch, (length,), layers, steps, loss="sparse")

    def autoencoder(self, units: int, length: int, steps: int) -> Workload:
        units, length, batch, features = map(self._sized, (units, length, 32, 6))
        encoder, decoder = (Recurrent("LSTM", units, return_sequences=x) for x in (False, True))
        layers: tuple[Layer, ...] = (encoder, Repeat(length), decoder, Dense(features))
        return Workload(batch, (length, features), layers, steps)


def _works(sized: Callable[[int], int]) -> dict[str, Work]:
    models = _Models(sized)
    lstm, embedding, language = models.lstm, models.embedding, models.language
    autoencoder = models.autoencoder
    one_sample = (lstm(24, 1, 12, steps=500), lstm(320, 1, 40, steps=200))
    trained = (lstm(24, 16, 12, steps=256), lstm(160, 48, 40, steps=32))
    scored = (lstm(24, 32, 12, steps=512), lstm(160, 96, 40, steps=32))
    kinds = {
        "weights": ("exchange_weights", True, one_sample),
        "predict_on_batch": ("predict_on_batch", True, one_sample),
        "sampling": ("call", True, (language(70, 96, 1, 1, 500), language(2000, 640, 1, 1, 500))),
        "train_on_batch": ("train_on_batch", True, trained),
        "callback": ("fit_with_callback", False, trained),
        "generator": ("fit_from_generator", False, trained),
        "saving": ("save_and_load", True, (lstm(24, 1, 12, 8), lstm(512, 1, 12, 8, depth=2))),
        "evaluate": ("evaluate", False, scored),
        "predict": ("predict_all", False, scored),
        "embedding": ("fit", False, (embedding(30_000, 32), embedding(200_000, 48))),
        "language": ("fit", False, (language(70, 96, 16, 40, 32), language(3000, 256, 16, 32, 8))),
        "stack": ("fit", False, (lstm(40, 16, 30, 64, depth=3), lstm(200, 32, 40, 8, depth=3))),
        "autoencoder": ("fit", False, (autoencoder(32, 20, 64), autoencoder(144, 60, 16))),
    }
    return {
        f"{kind}-{size}": Work(call, workload, by_batch)
        for kind, (call, by_batch, workloads) in kinds.items()
        for size, workload in zip(("small", "large"), workloads, strict=True)
    }


def fresh_works(seed: int) -> dict[str, Work]:
    """The same rows, on sizes that nothing was tuned for. One sample or time step stays one."""
    draw = random.Random(seed).uniform
    return _works(lambda usual: usual if usual == 1 else round(usual * FRESH_FACTOR ** draw(-1, 1)))


WORKS = _works(lambda usual: usual)
