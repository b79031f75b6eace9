"""The shared loop of `fit`, with this package's scores and callbacks."""

from __future__ import annotations

from typing import Any, Callable

from recurd._text import plain
from recurd._training import fitting
from recurd._training.passes import ScoredPass
from recurd.callbacks import TerminateOnNaN
from recurd.errors import NonFiniteError
from recurd.models._scores import Scores


class SummedPass(ScoredPass):
    def new_scores(self, on_steps: Callable[[Scores], None] | None = None) -> Scores:
        return Scores(on_steps)


class Fit(fitting.Fit):
    model: Any

    def _notices(self) -> list[str]:
        return [
            f'"{plain(name)}" runs one time step at a time, which is slower than the '
            f"daemon's own recurrent layers, because {plain(reason)}"
            for reason, name in self.model._stepped_layers().items()
        ]

    def _terminate(self, divergence: NonFiniteError, batch: int) -> None:
        for callback in self.callbacks.callbacks:
            if isinstance(callback, TerminateOnNaN):
                return callback.on_divergence(divergence)
        raise divergence
