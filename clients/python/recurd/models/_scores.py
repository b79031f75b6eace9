"""Adds up what the steps of a pass return."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Callable

import numpy as np

from recurd._data.samples import Run
from recurd._transport.results import Receiver, StepReceiver, TotalReceiver
from recurd._types import Array, TensorType
from recurd.models._interface import Step, Totals


class Scores:
    """The daemon adds a command's steps in float32, and the commands are added here in float64."""

    def __init__(self, on_steps: Callable[[Scores], None] | None = None) -> None:
        self.steps = 0
        self._on_steps = on_steps
        self._step: Step | None = None
        self._types: Sequence[TensorType] = ()
        self._rows = 0
        # The plain sums, and the sums weighted by rows.
        self._sums: Array = np.zeros((2, 1))
        # The three above, as they were when the command in progress began.
        self._before = self.steps, self._rows, self._sums

    def receiver_for(self, step: Step, run: Run) -> Receiver:
        self._step = step
        # Single steps are joined into commands as time allows, which must not change their sum.
        if run.steps == 1:
            return StepReceiver(1, partial(self._add_steps, run.batch_size))
        return TotalReceiver(run.steps, partial(self._add_totals, run.steps, run.batch_size))

    def logs(self) -> dict[str, float]:
        if not self._step or not self.steps:
            return {}
        ends = np.cumsum([kind.size for kind in self._types])[:-1]
        sums, means = (
            [part.reshape(kind.shape) for part, kind in zip(np.split(flat, ends), self._types)]
            for flat in (self._sums[0], self._sums[1] / self._rows)
        )
        return self._step.logs(Totals(sums, means, self._rows))

    batch_logs = logs

    def _add_steps(self, batch_size: int, types: Sequence[TensorType], table: Array) -> None:
        terms = table[:, None] * np.array([[1.0], [batch_size]])
        terms[0] += self._sums
        # Unlike a sum, this adds in order.
        sums = np.add.accumulate(terms)[-1].copy()
        self._before = self.steps + len(table), self._rows + len(table) * batch_size, sums
        self._show(types, *self._before)

    def _add_totals(
        self, steps: int, batch_size: int, types: Sequence[TensorType], totals: Array, done: int
    ) -> None:
        steps_before, rows, sums = self._before
        sums = sums + totals * np.array([[1.0], [batch_size]])
        now = steps_before + done, rows + done * batch_size, sums
        if done == steps:
            self._before = now
        self._show(types, *now)

    def _show(self, types: Sequence[TensorType], steps: int, rows: int, sums: Array) -> None:
        self._types, self.steps, self._rows, self._sums = types, steps, rows, sums
        if self._on_steps:
            self._on_steps(self)
