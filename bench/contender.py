"""Keeps a framework in a process of its own, so that no two share threads or libraries."""

import contextlib
import gc
import importlib
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench.call_kinds import Round, Work, time_round
from bench.framework import Framework, Target, Trainer
from bench.workloads import Array, Workload

# Named, not imported: only a framework's own process loads it.
FRAMEWORKS = {
    "recurd": ("bench.keras_style", "Recurd"),
    "recurd-loop": ("bench.keras_style", "RecurdLoop"),
    "recurd-c": ("bench.c_library", "RecurdFromC"),
    "onnx-runtime": ("bench.onnx_runtime", "OnnxRuntime"),
    "other-recurd": ("bench.keras_style", "OtherRecurd"),
    "pytorch": ("bench.pytorch", "PyTorch"),
    "recurd-torch-fit": ("bench.pytorch_front_end", "Fitting"),
    "recurd-torch-prepared": ("bench.pytorch_front_end", "FittingPrepared"),
    "recurd-torch-loop": ("bench.pytorch_front_end", "Looping"),
    "recurd-torch-peer": ("bench.pytorch_front_end", "Alone"),
    "pytorch-defaults": ("bench.pytorch", "PyTorchWithDefaults"),
    "keras-jax": ("bench.keras_style", "KerasOnJax"),
    "keras-tensorflow": ("bench.keras_style", "KerasOnTensorFlow"),
}
# Training magnifies rounding, so numbers are compared early.
# One prediction may be near zero by chance, and so no measure for a relative difference.
CHECKED_SAMPLES = 16
REPLY_LIMIT_SECONDS = 120


class ContenderError(Exception):
    """A framework raised, died or hung."""


@dataclass(frozen=True)
class Outcome:
    """What the first steps from a workload's first weights came to."""

    loss: float
    prediction: Array


@dataclass(frozen=True)
class Start:
    """What a framework costs a program that has just begun."""

    seconds: float  # from its import to the end of the first step
    peak_bytes: int  # of its process and any that it started, after some more steps


@dataclass(frozen=True)
class Fit:
    seconds: float
    loss: float


def _peak_bytes(process: int) -> int:
    """Pages that processes share count once for each."""
    directory = Path(f"/proc/{process}")
    peak = re.search(r"VmHWM:\s*(\d+) kB", (directory / "status").read_text())
    children = " ".join(each.read_text() for each in directory.glob("task/*/children")).split()
    return (int(peak[1]) << 10 if peak else 0) + sum(_peak_bytes(int(each)) for each in children)


class _Session:
    """The half of a contender that lives in the framework's process."""

    def __init__(self) -> None:
        self._kept: dict[Workload, Trainer] = {}
        self._fits = 0

    def load(self, name: str, target: Target) -> str:
        module, factory = FRAMEWORKS[name]
        framework: Framework = getattr(importlib.import_module(module), factory)(target)
        self._framework = framework
        return framework.version

    def start(self, name: str, target: Target, workload: Workload) -> Start:
        x, y = replace(workload, steps=min(workload.steps, workload.checked_steps)).data()
        started = time.perf_counter()
        self.load(name, target)
        trainer = self._framework.trainer(workload)
        trainer.fit(x[: workload.batch_size], y[: workload.batch_size])
        seconds = time.perf_counter() - started
        trainer.fit(x, y)
        return Start(seconds, _peak_bytes(os.getpid()))

    def check(self, workload: Workload) -> Outcome:
        self.prepare(workload.without_dropout())
        # On TensorFlow, Adam squares each use of an id apart, so repeats would give other numbers.
        x, y = replace(workload, steps=min(workload.steps, workload.checked_steps)).data(
            distinct_ids=True
        )
        loss, predictions = self._trainer.fit(x, y), []
        for first in range(0, min(len(x), CHECKED_SAMPLES), workload.batch_size):
            self._trainer.reset()
            predictions.append(self._trainer.predict(x[first : first + workload.batch_size]))
        return Outcome(loss, np.concatenate(predictions))

    def prepare(self, workload: Workload) -> None:
        self._workload, self._fits = workload, 0
        self._trainer = self._framework.trainer(workload)
        self._trainer.set_weights(workload.first_weights())

    def switch_to(self, workload: Workload) -> None:
        if workload not in self._kept:
            self._kept[workload] = self._framework.trainer(workload)
            self._kept[workload].set_weights(workload.first_weights())
        self._workload, self._trainer = workload, self._kept[workload]

    def time_tracing(self, workload: Workload) -> float:
        x, y = workload.data()
        gc.collect()  # or the last model's would be timed
        started = time.thread_time()
        loss = self._framework.trainer(workload).fit(x, y)
        seconds = time.thread_time() - started
        if not np.isfinite(loss):
            raise ValueError(f"the loss is {loss}")
        return seconds

    def time_fit(self) -> Fit:
        # New data each time, so that nobody has it already.
        self._fits += 1
        x, y = self._workload.data(seed=self._fits)
        started = time.perf_counter()
        loss = self._trainer.fit(x, y, self._workload.epochs)
        return Fit(time.perf_counter() - started, loss)

    def step_rate(self, seconds: float) -> float:
        x, y = self._workload.data()
        steps, started = 0, time.perf_counter()
        while (taken := time.perf_counter() - started) < seconds:
            self._trainer.fit(x, y)
            steps += self._workload.steps
        return steps / taken

    def time_predictions(self, count: int) -> float:
        x = replace(self._workload, steps=1).data()[0]
        return median_seconds(lambda: self._trainer.predict(x), count)

    def prepare_calls(self, work: Work) -> bool:
        self._work, self._calls = work, self._framework.calls(work)
        return hasattr(self._calls, work.call) or hasattr(self._calls, "time_round")

    def time_calls(self, seed: int) -> Round:
        """Calls that are made outside Python time themselves."""
        if hasattr(self._calls, "time_round"):
            own: Round = self._calls.time_round(self._work, seed)
            return own
        return time_round(getattr(self._calls, self._work.call), self._work, seed)


def median_seconds(function: Callable[[], object], count: int) -> float:
    seconds = []
    for _ in range(count):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def _serve(pipe: Connection) -> None:
    os.dup2(2, 1)  # standard output is for the report
    session = _Session()
    while request := pipe.recv():
        method, arguments = request
        try:
            pipe.send(getattr(session, method)(*arguments))
        except Exception as error:
            pipe.send(ContenderError(f"{type(error).__name__}: {error}"))


class Contender:
    def __init__(self, name: str) -> None:
        self.name = name
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), daemon=True)
        self._process.start()
        far_end.close()

    def load(self, target: Target) -> str:
        """Imports the framework, and returns its name and version."""
        return str(self._call("load", self.name, target))

    def start(self, target: Target, workload: Workload) -> Start:
        """Instead of `load`, and only once."""
        start: Start = self._call("start", self.name, target, workload)
        return start

    def check(self, workload: Workload) -> Outcome:
        """Takes the workload's first steps, without dropout."""
        outcome: Outcome = self._call("check", workload)
        return outcome

    def prepare(self, workload: Workload) -> None:
        """Builds the model that is timed from now on."""
        self._call("prepare", workload)

    def switch_to(self, workload: Workload) -> None:
        """As `prepare`, but keeps each model, so that several can take turns."""
        self._call("switch_to", workload)

    def time_tracing(self, workload: Workload) -> float:
        """The calling thread's CPU seconds for building a new model, and for its first fit."""
        return float(self._call("time_tracing", workload))

    def time_fit(self) -> Fit:
        fit: Fit = self._call("time_fit")
        return fit

    def step_rate(self, seconds: float) -> float:
        """Steps a second, over whole fits that last at least so long together."""
        return float(self._call("step_rate", seconds))

    def time_predictions(self, count: int) -> float:
        """The median seconds of so many, each on one batch."""
        return float(self._call("time_predictions", count))

    def prepare_calls(self, work: Work) -> bool:
        """Builds the model for `time_calls`. False if the framework lacks that call."""
        return bool(self._call("prepare_calls", work))

    def time_calls(self, seed: int) -> Round:
        timed: Round = self._call("time_calls", seed)
        return timed

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(None)
        self._process.join(5)
        self._process.kill()
        self._pipe.close()

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(REPLY_LIMIT_SECONDS):
                self._process.kill()
                raise ContenderError(f"no answer in {REPLY_LIMIT_SECONDS} s")
            reply = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise ContenderError(f"its process ended with {self._process.exitcode}") from None
        if isinstance(reply, ContenderError):
            raise reply
        return reply
