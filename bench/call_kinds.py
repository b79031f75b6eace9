"""The kinds of work in the calls suite, each at a small and a large size."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bench.workloads import Array, Dense, Embedding, Layer, Recurrent, Repeat, Workload

# A round of single calls ends after this long, so that a slow peer does not hold up the suite.
ROUND_SECONDS = 0.15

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


def _lstm(units: int, batch: int, length: int, steps: int, depth: int = 1) -> Workload:
    below = [Recurrent("LSTM", units, return_sequences=True)] * (depth - 1)
    return Workload(batch, (length, 12), (*below, Recurrent("LSTM", units), Dense(3)), steps)


def _embedding(rows: int, width: int) -> Workload:
    return Workload(32, (20,), (Embedding(rows, width), Recurrent("GRU", 24), Dense(1)), steps=32)


def _language(ids: int, units: int, batch: int, length: int, steps: int) -> Workload:
    """With a batch of one step it keeps its state, as in sampling."""
    cell = Recurrent("GRU", units, stateful=length == 1, return_sequences=True)
    layers = (Embedding(ids, units // 2), cell, Dense(ids))
    return Workload(batch, (length,), layers, steps, loss="sparse")


def _autoencoder(units: int, length: int, steps: int) -> Workload:
    decoder = Recurrent("LSTM", units, return_sequences=True)
    layers: tuple[Layer, ...] = (Recurrent("LSTM", units), Repeat(length), decoder, Dense(6))
    return Workload(32, (length, 6), layers, steps)


_ONE_SAMPLE = (_lstm(24, 1, 12, steps=500), _lstm(320, 1, 40, steps=200))
_TRAINED = (_lstm(24, 16, 12, steps=256), _lstm(160, 48, 40, steps=32))
_SCORED = (_lstm(24, 32, 12, steps=512), _lstm(160, 96, 40, steps=32))
_KINDS = {
    "weights": ("exchange_weights", True, _ONE_SAMPLE),
    "predict_on_batch": ("predict_on_batch", True, _ONE_SAMPLE),
    "sampling": ("call", True, (_language(70, 96, 1, 1, 500), _language(2000, 640, 1, 1, 500))),
    "train_on_batch": ("train_on_batch", True, _TRAINED),
    "callback": ("fit_with_callback", False, _TRAINED),
    "generator": ("fit_from_generator", False, _TRAINED),
    "saving": ("save_and_load", True, (_lstm(24, 1, 12, 8), _lstm(512, 1, 12, 8, depth=2))),
    "evaluate": ("evaluate", False, _SCORED),
    "predict": ("predict_all", False, _SCORED),
    "embedding": ("fit", False, (_embedding(30_000, 32), _embedding(200_000, 48))),
    "language": ("fit", False, (_language(70, 96, 16, 40, 32), _language(3000, 256, 16, 32, 8))),
    "stack": ("fit", False, (_lstm(40, 16, 30, 64, depth=3), _lstm(200, 32, 40, 8, depth=3))),
    "autoencoder": ("fit", False, (_autoencoder(32, 20, 64), _autoencoder(144, 60, 16))),
}
WORKS = {
    f"{kind}-{size}": Work(call, workload, by_batch)
    for kind, (call, by_batch, workloads) in _KINDS.items()
    for size, workload in zip(("small", "large"), workloads, strict=True)
}
