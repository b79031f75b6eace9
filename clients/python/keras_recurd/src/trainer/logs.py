"""The logs of a pass. Metrics add up on the daemon, so only the latest step's are kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from keras_recurd.src.trainer.steps import Step, Traced
from recurd._data.samples import Run
from recurd._training.interface import Logs
from recurd._transport.results import Receiver, StepReceiver
from recurd._types import Array, TensorType


class LatestScores:
    def __init__(self, on_steps: Callable[[Any], None] | None = None) -> None:
        self.steps = 0
        # The number of the first step whose loss was not finite.
        self.spoiled_at: int | None = None
        self._on_steps = on_steps
        self._latest: tuple[Traced, Sequence[TensorType], Array] | None = None

    def receiver_for(self, step: Step, run: Run) -> Receiver:
        return StepReceiver(run.steps, partial(self._take, step.traced))

    def logs(self) -> Logs:
        return self._read(final=True)

    def batch_logs(self) -> Logs:
        return self._read(final=False)

    def _read(self, final: bool) -> Logs:
        if not self._latest:
            return {}
        traced, types, row = self._latest
        values, start = [], 0
        for kind in types:
            part = row[start : start + kind.size]
            values.append(part.reshape(kind.shape).copy() if kind.shape else float(part[0]))
            start += kind.size
        if final and traced.final_logs:
            return dict(zip(traced.final_logs, values[1 + len(traced.logs) :]))
        return dict(zip(traced.logs, values[1:]))

    def _take(self, traced: Traced, types: Sequence[TensorType], table: Array) -> None:
        is_finite = np.isfinite(table[:, 0])
        if self.spoiled_at is None and not is_finite.all():
            self.spoiled_at = self.steps + int(is_finite.argmin())
        self._latest = traced, types, table[-1]
        self.steps += len(table)
        if self._on_steps:
            self._on_steps(self)
