"""The loops of `fit` and `evaluate`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from recurd._display.panel import show_epochs
from recurd._display.progress import ProgressBar
from recurd._reporting import warn
from recurd._training.interface import Callbacks, Logs, Model, Scores
from recurd._training.passes import BatchHooks, Pass, ScoredPass, Sender
from recurd._transport.session import Session
from recurd.errors import NonFiniteError


def _runs_user_code(callbacks: Callbacks, *passes: Pass | None) -> bool:
    return bool(callbacks.callbacks) or any(each and not each.feed.samples for each in passes)


def _scores_shown_on(bar: ProgressBar, session: Session, what: ScoredPass) -> Scores:
    return what.new_scores(
        lambda scores: bar.update(scores.steps, session.device_name, scores.logs)
    )


def _send_test(
    model: Model, sender: Sender, test: ScoredPass, scores: Scores, callbacks: Callbacks
) -> int:
    def end_batch(number: int) -> bool:
        callbacks.on_test_batch_end(number, scores.batch_logs())
        return model.stop_evaluating

    hooks = BatchHooks(callbacks.on_test_batch_begin, end_batch)
    model.stop_evaluating = False
    if callbacks._listens_to("on_test_begin"):
        sender.session.wait()
        callbacks.on_test_begin()
    test.feed.rewind()
    test.begin(scores)
    steps = sender.send_epoch(test, scores, hooks if callbacks.needs_batches("test") else None)
    if callbacks._listens_to("on_test_end"):
        sender.session.wait()
        callbacks.on_test_end(scores.logs())
    return steps


def evaluate(model: Model, test: ScoredPass, callbacks: Callbacks, verbose: int) -> Logs:
    with Sender(model, _runs_user_code(callbacks, test)) as sender:
        sender.prepare([(test, 1)], verbose)
        bar = ProgressBar(test.feed.steps, verbose)
        scores = _scores_shown_on(bar, sender.session, test)
        _send_test(model, sender, test, scores, callbacks)
    logs = scores.logs()
    bar.finish(scores.steps, sender.session.device_name, logs)
    return logs


@dataclass
class Fit:
    """Sending runs ahead of the results, and stops for them only where a callback needs them."""

    model: Model
    training: ScoredPass
    validation: ScoredPass | None
    # Every so many epochs, or those with these numbers, counted from 1.
    validation_freq: int | Container[int]
    epochs: range
    verbose: int
    callbacks: Callbacks
    # Keras's History, which unlike the callbacks need not be waited for.
    history: Any

    def run(self) -> None:
        passes = [(self.training, len(self.epochs))]
        if self.validation:
            every = self.validation_freq
            times = len(self.epochs) // every if isinstance(every, int) else 1
            passes.append((self.validation, max(times, bool(self.epochs))))
        runs_user_code = _runs_user_code(self.callbacks, self.training, self.validation)
        self.model.stop_training = False
        self._logs: Logs = {}
        # When the daemon finished the epoch before, if the client did not wait for that.
        self._ended_at: float | None = None
        # The display comes after what `prepare` says, and outlasts the sender's last results.
        with contextlib.ExitStack() as outer, Sender(self.model, runs_user_code) as sender:
            sender.session.on_spent = sender.starvation.judge
            sender.notices = self._notices()
            sender.prepare(passes, self.verbose, recurring=True)
            self._begin()
            shown = outer.enter_context(show_epochs(self.model.name, self.epochs, self.verbose))
            for epoch in self.epochs:
                bar = shown.bar(epoch, self.training.feed.steps)
                if not self._run_epoch(sender, epoch, bar) or self.model.stop_training:
                    break
        self._end()

    def _notices(self) -> list[str]:
        """What to say before the first step."""
        return []

    def _begin(self) -> None:
        self.callbacks.on_train_begin()

    def _end(self) -> None:
        self.callbacks.on_train_end(self._logs)

    def _terminate(self, divergence: NonFiniteError, batch: int) -> None:
        """Returns if a callback ends the training in place of the error."""
        raise divergence

    def _run_epoch(self, sender: Sender, epoch: int, bar: ProgressBar) -> bool:
        """False if there can be no more."""
        session, has_callbacks = sender.session, bool(self.callbacks.callbacks)
        if has_callbacks:
            self.callbacks.on_epoch_begin(epoch)
            self.training.refresh()
        session.then(lambda: bar.announce(self._ended_at))
        scores = _scores_shown_on(bar, session, self.training)
        validation_logs: Callable[[], Logs] = dict
        try:
            self.training.begin(scores)
            if not sender.send_epoch(self.training, scores, self._hooks(scores)):
                _warn_of_spent_data("x", f"training stops before epoch {epoch + 1}")
                return False
            if self.validation and self._validates_after(epoch):
                validation_logs = self._validate(sender, self.validation)
            if has_callbacks:
                session.wait()
        except NonFiniteError as divergence:
            self._terminate(divergence, scores.steps)
            names = self.model.metrics_names
            names += [f"val_{name}" for name in names] if self._validates_after(epoch) else []
            self._end_epoch(session, epoch, bar, scores.steps, dict.fromkeys(names, math.nan))
            return False

        # Results come in bursts, so the times at which they are read are not the epochs'.
        last = None if has_callbacks else sender.receiver

        def end() -> None:
            self._ended_at = last.ready_at if last else None
            validation = {f"val_{name}": each for name, each in validation_logs().items()}
            self._end_epoch(session, epoch, bar, scores.steps, scores.logs() | validation)

        if has_callbacks:
            sender.starvation.turn_to("callbacks")
            end()
        else:
            session.then(end)
        return True

    def _validate(self, sender: Sender, validation: ScoredPass) -> Callable[[], Logs]:
        """Returns what gives the logs, once the results are in."""
        scores = validation.new_scores()
        validation.refresh()
        if not _send_test(self.model, sender, validation, scores, self.callbacks):
            _warn_of_spent_data("validation_data", "there are no more validation scores")
        return scores.logs

    def _hooks(self, scores: Scores) -> BatchHooks | None:
        def end(number: int) -> bool:
            self.callbacks.on_train_batch_end(number, scores.batch_logs())
            return self.model.stop_training

        needed = self.callbacks.needs_batches("train")
        return BatchHooks(self.callbacks.on_train_batch_begin, end) if needed else None

    def _validates_after(self, epoch: int) -> bool:
        every = self.validation_freq
        is_due = (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every
        return is_due and self.validation is not None

    def _end_epoch(
        self, session: Session, epoch: int, bar: ProgressBar, steps: int, logs: Logs
    ) -> None:
        bar.pause(self._ended_at)
        try:
            self.callbacks.on_epoch_end(epoch, logs)
        finally:
            # Last, since callbacks may add to the logs.
            self.history.on_epoch_end(epoch, logs)
        self._logs = logs
        bar.finish(steps, session.device_name, logs)


def _warn_of_spent_data(name: str, consequence: str) -> None:
    warn(
        f"{name} has run out and cannot start again, so {consequence}. "
        "Give a generator that repeats and a number of steps, or a PyDataset."
    )
