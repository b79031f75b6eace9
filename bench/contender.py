"""Keeps a framework in a process of its own, so that no two share threads or libraries."""

import contextlib
import importlib
import multiprocessing
import os
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from bench.framework import Framework, Target
from bench.workloads import Array, Workload

# Named, not imported: only a framework's own process loads it.
FRAMEWORKS = {
    "recurd": ("bench.keras_style", "Recurd"),
    "pytorch": ("bench.pytorch", "PyTorch"),
    "keras-jax": ("bench.keras_style", "KerasOnJax"),
    "keras-tensorflow": ("bench.keras_style", "KerasOnTensorFlow"),
}
# Training magnifies rounding, so numbers are compared early.
CHECKED_STEPS = 32
REPLY_LIMIT_SECONDS = 120


class ContenderError(Exception):
    """A framework raised, died or hung."""


@dataclass(frozen=True)
class Outcome:
    """What the first steps from a workload's first weights came to."""

    loss: float
    prediction: Array


class _Session:
    """The half of a contender that lives in the framework's process."""

    def load(self, name: str, target: Target) -> str:
        module, factory = FRAMEWORKS[name]
        framework: Framework = getattr(importlib.import_module(module), factory)(target)
        self._framework = framework
        return framework.version

    def prepare(self, workload: Workload) -> Outcome:
        self._trainer = self._framework.trainer(workload)
        self._x, self._y = workload.data()
        rows = CHECKED_STEPS * workload.batch_size
        loss = self._trainer.fit(self._x[:rows], self._y[:rows])
        return Outcome(loss, self._trainer.predict(self._x[: workload.batch_size]))

    def time_fit(self) -> float:
        started = time.perf_counter()
        self._trainer.fit(self._x, self._y)
        return time.perf_counter() - started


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

    def prepare(self, workload: Workload) -> Outcome:
        """Builds the workload's model and takes its first steps."""
        outcome: Outcome = self._call("prepare", workload)
        return outcome

    def time_fit(self) -> float:
        """The seconds that one more fit of the prepared workload takes."""
        return float(self._call("time_fit"))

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
