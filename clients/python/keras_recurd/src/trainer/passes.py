"""Passes of a Keras model: they reset its metrics, and name the data that has spoiled a result."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from keras_recurd.src.trainer import non_finite
from keras_recurd.src.trainer.logs import LatestScores
from keras_recurd.src.trainer.long_sums import MAX_PLAIN_STEPS
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.steps import Step, metric_variables, traced
from recurd._arrays import block_spans
from recurd._data.samples import Run, Samples
from recurd._tracer.graph import Graph
from recurd._tracer.variable import reset_variables
from recurd._training import passes
from recurd._training.feeds import Feed
from recurd.errors import NonFiniteError


class _Pass(passes.Pass):
    def __init__(self, network: Network, mode: str, feed: Feed, kind: type[Step] = Step) -> None:
        is_long = mode != "predict" and (feed.steps is None or feed.steps > MAX_PLAIN_STEPS)
        step_for = partial(kind, network, mode, is_long=is_long)
        super().__init__(feed, step_for, trains=mode == "train")
        self.network = network

    def check(self, graph: Graph, samples: Samples) -> None:
        for number, rule in traced(graph).rules.items():
            column = samples.columns[number]
            if column.rule != rule and not column.view.classes:
                column.rule = rule
                column.check()


class _Sent(NamedTuple):
    """Steps whose results have yet to come. `run` is kept only if some of it is not finite."""

    scores: LatestScores
    steps: range
    run: Run | None

    def flaws(self, step: int) -> list[str]:
        if not self.run:
            return []
        size = self.run.batch_size
        return non_finite.describe(self.run, (step - self.steps.start) * size, size)


class ScoredPass(_Pass):
    """One that trains or evaluates."""

    def __init__(self, network: Network, mode: str, feed: Feed, kind: type[Step] = Step) -> None:
        super().__init__(network, mode, feed, kind)
        self._scores = LatestScores()
        self._sent: deque[_Sent] = deque()

    def begin(self, on_steps: Callable[[LatestScores], None] | None = None) -> LatestScores:
        """For one time through it. `on_steps` is called as results come, on any thread."""
        self._scores = LatestScores(on_steps)
        return self._scores

    def before_sending(self, graph: Graph) -> None:
        """Zeros go with the next command. Any other value takes a round trip."""
        turns, scores, zeroed = self.network.turns, self._scores, traced(graph).zeroed
        if turns.holder is scores or turns.take(
            scores, partial(metric_variables, self.network.model)
        ):
            return
        if zeroed is None:
            self.network.model.reset_metrics()
        else:
            reset_variables([each for each in zeroed if not each.is_zero])

    def epoch(self, longest_run: int) -> Iterator[Run]:
        done, scores = 0, self._scores
        try:
            for run in super().epoch(longest_run):
                self.refuse_spoiled()
                kept = run if non_finite.has_non_finite(run.samples) else None
                self._sent.append(_Sent(scores, range(done, done + run.steps), kept))
                done += run.steps
                yield run
        finally:
            self.network.turns.leave(scores)

    def refuse_spoiled(self) -> None:
        """Looks through the results that have come."""
        while self._sent and self._sent[0].scores.steps >= self._sent[0].steps.stop:
            sent = self._sent.popleft()
            step = sent.scores.spoiled_at
            if step is not None and step in sent.steps and (flaws := sent.flaws(step)):
                raise non_finite.refusal(flaws, "the loss of that batch")

    def flaws_of_failed_step(self) -> list[str]:
        """It is the first whose results did not come."""
        failed = next((each for each in self._sent if each.scores.steps < each.steps.stop), None)
        return failed.flaws(failed.scores.steps) if failed else []


@contextlib.contextmanager
def naming_bad_data(first: ScoredPass, second: ScoredPass | None = None) -> Iterator[None]:
    """For a block that sends these passes and waits for their results."""
    try:
        yield
    except NonFiniteError:
        if flaws := first.flaws_of_failed_step():
            raise non_finite.refusal(flaws, "the loss or a gradient of that batch") from None
        raise
    for each in filter(None, (first, second)):
        each.refuse_spoiled()


class Inference(_Pass):
    def __init__(self, network: Network, feed: Feed) -> None:
        super().__init__(network, "predict", feed)
        # For a source of batches, which is not kept: what is not finite in each sample, by number.
        self._flaws: dict[int, list[str]] = {}

    def epoch(self, longest_run: int) -> Iterator[Run]:
        done = 0
        for run in super().epoch(longest_run):
            if not self.feed.samples and non_finite.has_non_finite(run.samples):
                found = ((row, non_finite.describe(run, row, 1)) for row in range(run.batch_size))
                self._flaws.update((done + row, flaws) for row, flaws in found if flaws)
            done += run.steps * run.batch_size
            yield run

    def refuse_spoiled(self, outputs: Sequence[Any], first: int = 0) -> None:
        """`outputs` have a row for each sample from number `first` on."""
        samples = self.feed.samples
        if not (non_finite.has_non_finite(samples) if samples else self._flaws):
            return
        for output in (each for each in outputs if np.ndim(each)):
            for span in block_spans(output.shape):
                block = np.asarray(output[span])
                is_good = np.isfinite(block).reshape(len(block), -1).all(axis=1)
                for row in np.flatnonzero(~is_good) + first + span.start:
                    if flaws := self._flaws_of(int(row)):
                        raise non_finite.refusal(flaws, "the prediction for that sample")

    def _flaws_of(self, row: int) -> list[str]:
        samples = self.feed.samples
        if samples and row < samples.count:
            return non_finite.describe(Run.whole(samples), row, 1)
        return self._flaws.get(row, [])
