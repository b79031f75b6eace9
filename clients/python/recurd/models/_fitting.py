"""The shared loop of `fit`, with this package's scores and callbacks."""

from __future__ import annotations

from typing import Any, Callable

from recurd._training import fitting
from recurd._training.passes import ScoredPass
from recurd._training.slowness import stepping_notices
from recurd.callbacks import History, TerminateOnNaN
from recurd.errors import NonFiniteError
from recurd.models._scores import Scores


class SummedPass(ScoredPass):
    def new_scores(self, on_steps: Callable[[Scores], None] | None = None) -> Scores:
        return Scores(on_steps)


class Fit(fitting.Fit):
    model: Any
    history: History

    def _notices(self) -> list[str]:
        return stepping_notices(self.model._stepped_layers())

    def _terminate(self, divergence: NonFiniteError, batch: int) -> None:
        for callback in self.callbacks.callbacks:
            if isinstance(callback, TerminateOnNaN):
                return callback.on_divergence(divergence)
        raise divergence
