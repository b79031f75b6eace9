"""The loops of `fit` and `evaluate`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.trainers.data_adapters.array_slicing import train_validation_split
from keras.src.trainers.data_adapters.data_adapter_utils import unpack_x_y_sample_weight
from keras.src.trainers.data_adapters.py_dataset_adapter import PyDataset

from keras_recurd.src.trainer.binding import Binder
from keras_recurd.src.trainer.callbacks import Callbacks
from keras_recurd.src.trainer.logs import LatestScores
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.passes import ScoredPass, naming_bad_data
from keras_recurd.src.trainer.steps import Step
from recurd._arguments import whole_number
from recurd._data.datasets import accept_loader_options
from recurd._display.panel import show_epochs
from recurd._display.progress import ProgressBar, verbosity
from recurd._random import seeds_following
from recurd._reporting import warn
from recurd._training import fitting
from recurd._training.arguments import check_before_training, checked_frequency, open_feeds
from recurd._training.feeds import Seeds
from recurd._training.interface import Logs
from recurd._training.origins import note_fit
from recurd._training.passes import Sender, graph_for
from recurd._training.slowness import loop_notices
from recurd._transport.session import Session
from recurd.errors import NonFiniteError


def _runs_user_code(callbacks: Callbacks, *passes: ScoredPass | None) -> bool:
    return bool(callbacks.callbacks) or any(each and not each.feed.samples for each in passes)


def _shown_on(bar: ProgressBar, sender: Sender) -> Callable[[LatestScores], None]:
    session = sender.session
    return lambda scores: bar.update(scores.steps, session.device_name, scores.logs)


def _send_test(sender: Sender, test: ScoredPass, scores: LatestScores, callbacks: Callbacks) -> int:
    model = test.network.model

    def end_batch(number: int) -> bool:
        callbacks.call("on_test_batch_end", number, scores.batch_logs())
        return bool(model.stop_evaluating)

    model.stop_evaluating = False
    if callbacks.listens_to("on_test_begin"):
        sender.session.wait()
        callbacks.call("on_test_begin", {})
    test.feed.rewind()
    steps = sender.send_epoch(test, scores, callbacks.batch_hooks("test", end_batch))
    if callbacks.listens_to("on_test_end"):
        sender.session.wait()
        callbacks.call("on_test_end", scores.logs())
    return steps


def evaluate(test: ScoredPass, callbacks: Callbacks, verbose: int) -> Logs:
    with naming_bad_data(test), Sender(test.network, _runs_user_code(callbacks, test)) as sender:
        sender.prepare([(test, 1)], verbose)
        bar = ProgressBar(test.feed.steps, verbose)
        scores = test.begin(_shown_on(bar, sender))
        _send_test(sender, test, scores, callbacks)
    logs = scores.logs()
    bar.finish(scores.steps, sender.session.device_name, logs)
    return logs


@dataclass
class Fit(fitting.Fit):
    """Sending runs ahead of the results, and stops for them only where a callback needs them."""

    model: Network
    training: ScoredPass
    validation: ScoredPass | None
    callbacks: Callbacks
    # Keras's History, which unlike the callbacks need not be waited for.
    history: Any
    # Set if the model has an `evaluate` of its own, which Keras calls for validation.
    own_evaluate: Callable[[], Logs] | None = None

    def run(self) -> None:
        model, feed = self.model.model, self.training.feed
        model.history, model.stop_training = self.history, False
        origins = [each.storage.origin for each in model.trainable_weights]
        note_fit(origins, feed.samples, feed.steps, self.epochs)
        self._logs: Logs = {}
        # When the daemon finished the epoch before, if the client did not wait for that.
        self._ended_at: float | None = None
        with naming_bad_data(self.training, self.validation):
            self._run_epochs(model)
        finalize = getattr(model.optimizer, "finalize_variable_values", None)
        if finalize and self.epochs and model.optimizer.built:
            finalize(model.trainable_weights)
        self.callbacks.call("on_train_end", self._logs)

    def _run_epochs(self, model: Any) -> None:
        passes = [(self.training, len(self.epochs))]
        if self.validation:
            every = self.validation_freq
            times = len(self.epochs) // every if isinstance(every, int) else 1
            passes.append((self.validation, max(times, bool(self.epochs))))
        runs_user_code = _runs_user_code(self.callbacks, self.training, self.validation)
        layers = [each for each in model._flatten_layers() if hasattr(each, "_why_looped")]
        # The display comes after what `prepare` says, and outlasts the sender's last results.
        with contextlib.ExitStack() as outer, Sender(self.model, runs_user_code) as sender:
            sender.session.on_spent = sender.starvation.judge
            looped = {why: each.name for each in layers if (why := each._why_looped())}
            sender.notices = loop_notices(looped)
            sender.prepare(passes, self.verbose, recurring=True)
            if self.callbacks.callbacks and not model.built:
                # A trace builds it, so that a callback can read or load its weights.
                run = self.training.feed.first_run()
                graph_for(self.model, self.training.step_for(run.samples), run.types())
            self.callbacks.call("on_train_begin", {})
            self.history.on_train_begin()
            # BackupAndRestore sets it.
            self.epochs = range(model._initial_epoch or self.epochs.start, self.epochs.stop)
            shown = outer.enter_context(show_epochs(model.name, self.epochs, self.verbose))
            for epoch in self.epochs:
                bar = shown.bar(epoch, self.training.feed.steps)
                if not self._run_epoch(sender, epoch, bar) or model.stop_training:
                    break

    def _run_epoch(self, sender: Sender, epoch: int, bar: ProgressBar) -> bool:
        """False if there can be no more."""
        session, has_callbacks = sender.session, bool(self.callbacks.callbacks)
        if has_callbacks:
            self.callbacks.call("on_epoch_begin", epoch, {})
            self.training.refresh()
        session.then(lambda: bar.announce(self._ended_at))
        scores = self.training.begin(_shown_on(bar, sender))
        validation_logs: Callable[[], Logs] = dict

        def end_batch(number: int) -> bool:
            self.callbacks.call("on_train_batch_end", number, scores.batch_logs())
            return bool(self.model.model.stop_training)

        try:
            hooks = self.callbacks.batch_hooks("train", end_batch)
            if not sender.send_epoch(self.training, scores, hooks):
                _warn_of_spent_data("x", f"training stops before epoch {epoch + 1}")
                return False
            if self.validation and self._validates_after(epoch):
                validation_logs = self._validate(sender, self.validation)
            if has_callbacks:
                session.wait()
        except NonFiniteError:
            if not self.callbacks.end_on_divergence(scores.steps):
                raise
            names = list(self.model.log_names)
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
        if self.own_evaluate:
            sender.session.wait()
            return dict(self.own_evaluate()).copy
        scores = validation.begin()
        validation.refresh()
        if not _send_test(sender, validation, scores, self.callbacks):
            _warn_of_spent_data("validation_data", "there are no more validation scores")
        return scores.logs

    def _validates_after(self, epoch: int) -> bool:
        every = self.validation_freq
        is_due = (epoch + 1) % every == 0 if isinstance(every, int) else epoch + 1 in every
        return is_due and self.validation is not None

    def _end_epoch(
        self, session: Session, epoch: int, bar: ProgressBar, steps: int, logs: Logs
    ) -> None:
        # Without callbacks this runs on any thread, and the next pass looks instead.
        if self.validation and self.callbacks.callbacks:
            self.validation.refuse_spoiled()
        bar.pause(self._ended_at)
        try:
            self.callbacks.call("on_epoch_end", epoch, logs)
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


def _seeds() -> Seeds:
    """They follow NumPy's generator, as Keras's own shuffling does, which set_random_seed seeds."""
    seeds = None

    def next_seed() -> int:
        nonlocal seeds
        seeds = seeds or seeds_following(int(np.random.randint(2**31)))
        return next(seeds)

    return next_seed


def accept_workers(data: Any) -> None:
    """Says that a PyDataset's batches are made in the calling thread, if it asks for others."""
    if isinstance(data, PyDataset) and hasattr(data, "workers"):
        accept_loader_options(data.workers, data.use_multiprocessing, data.max_queue_size)


def capped(name: str, asked: Any, most: int | None) -> Any:
    """Keras's settings for short trial runs."""
    if not most or (asked is not None and asked <= most):
        return asked
    warn(f"Limiting {name} to {most}")
    return most


def arrange(model: Any, given: Mapping[str, Any], kind: type[Step] = Step) -> Fit:
    """Checks `fit`'s arguments, which are given by name, and opens its data."""
    model._assert_compile_called("fit")
    first = whole_number("initial_epoch", given["initial_epoch"], 0)
    last = capped("epochs", whole_number("epochs", given["epochs"], 0), config.max_epochs())
    level, frequency = verbosity(given["verbose"]), checked_frequency(given["validation_freq"])
    names = ["steps_per_epoch", *["validation_steps"] * (given["validation_data"] is not None)]
    limits = {name: capped(name, given[name], config.max_steps_per_epoch()) for name in names}
    network = Network(model)
    accept_workers(given["x"])
    accept_workers(given["validation_data"])
    training, validation = open_feeds({**given, **limits}, partial(Binder, network), _seeds())
    check_before_training(network, training, validation)
    params = {"verbose": given["verbose"], "epochs": last, "steps": training.steps}
    callbacks = Callbacks(given["callbacks"], model, **params)
    history = callbacks.take_history()
    history.set_model(model)
    history.set_params(params)
    fit = Fit(
        network,
        ScoredPass(network, "train", training, kind),
        ScoredPass(network, "test", validation, kind) if validation else None,
        frequency,
        range(first, last),
        0 if callbacks.has_progress_bar() else level,
        callbacks,
        history,
    )
    if validation and network.overrides("evaluate"):
        fit.own_evaluate = _own_evaluate(model, given, callbacks)
    return fit


def _own_evaluate(model: Any, given: Mapping[str, Any], callbacks: Callbacks) -> Callable[[], Logs]:
    data = given["validation_data"]
    if data is None:
        whole = (given["x"], given["y"], given["sample_weight"])
        data = train_validation_split(whole, given["validation_split"])[1]
    x, y, weights = unpack_x_y_sample_weight(data)
    options = {"steps": given["validation_steps"], "verbose": 0, "return_dict": True}
    options["batch_size"] = given["validation_batch_size"] or given["batch_size"]
    return partial(model.evaluate, x=x, y=y, sample_weight=weights, callbacks=callbacks, **options)
