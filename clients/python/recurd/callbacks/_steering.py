"""Callbacks that stop training, change its learning rate, or reset its state."""

from __future__ import annotations

import inspect
from typing import Any, Callable

import numpy as np

from recurd._arguments import finite_number, fraction, function_given, whole_number
from recurd._display import console
from recurd.callbacks._base import Callback, Logs
from recurd.callbacks._monitor import MonitorCallback
from recurd.errors import InvalidArgumentError, NonFiniteError


class EarlyStopping(MonitorCallback):
    """Stops when the score has not improved for `patience` epochs."""

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = whole_number("patience", patience, 0)
        self.verbose = verbose
        self.baseline = None if baseline is None else finite_number("baseline", baseline)
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = whole_number("start_from_epoch", start_from_epoch, 0)
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best_weights: list[Any] | None = None

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait = self.stopped_epoch = self.best_epoch = 0
        self.best = self.best_weights = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        current = self._current(logs)
        if current is None or epoch < self.start_from_epoch:
            return
        improved = self._improves(current, self.best)
        if improved:
            self.best, self.best_epoch = current, epoch
            if self.restore_best_weights:
                self.best_weights = self.model.get_weights()
        beats_baseline = improved and self._improves(current, self.baseline)
        self.wait = 0 if beats_baseline else self.wait + 1
        if not improved and self.wait >= self.patience and epoch > 0:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def on_train_end(self, logs: Logs = None) -> None:
        if self.verbose and self.stopped_epoch:
            console.write(f"Epoch {self.stopped_epoch + 1}: early stopping")
        if self.best_weights is not None:
            if self.verbose:
                console.write(
                    f"Restoring the weights of epoch {self.best_epoch + 1}, which was the best"
                )
            self.model.set_weights(self.best_weights)


class ReduceLROnPlateau(MonitorCallback):
    """Multiplies the learning rate by `factor` when the score has not improved for a while."""

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
        *,
        epsilon: float | None = None,
    ) -> None:
        """`epsilon` is the old name of `min_delta`."""
        super().__init__(monitor, mode, min_delta if epsilon is None else epsilon)
        self.factor = fraction("factor", factor)
        self.patience = whole_number("patience", patience, 0)
        self.verbose = verbose
        self.cooldown = whole_number("cooldown", cooldown, 0)
        self.min_lr = min_lr
        self.wait = self.cooldown_counter = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best = None
        self.wait = self.cooldown_counter = 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        rate = _log_learning_rate(self.model, logs)
        current = self._current(logs)
        if current is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._improves(current, self.best):
            self.best, self.wait = current, 0
            return
        if self.cooldown_counter:
            return
        self.wait += 1
        if self.wait >= self.patience and rate > np.float32(self.min_lr):
            rate = max(rate * self.factor, self.min_lr)
            self.model.optimizer.learning_rate = rate
            self.cooldown_counter, self.wait = self.cooldown, 0
            if self.verbose:
                console.write(f"Epoch {epoch + 1}: reducing the learning rate to {rate:g}")


class LearningRateScheduler(Callback):
    """Sets each epoch's learning rate to `schedule(epoch, rate)`, or to `schedule(epoch)`."""

    def __init__(self, schedule: Callable[..., Any], verbose: int = 0) -> None:
        self.schedule = function_given("schedule", schedule)
        self.verbose = verbose

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        arguments: tuple[float, ...] = (epoch, float(self.model.optimizer.learning_rate))
        try:
            inspect.signature(self.schedule).bind(*arguments)
        except TypeError:
            arguments = (epoch,)
        rate = self.schedule(*arguments)
        if not hasattr(rate, "__float__"):
            raise InvalidArgumentError(
                f"The schedule gave {rate!r} for epoch {epoch}", "Return the learning rate."
            )
        self.model.optimizer.learning_rate = float(rate)
        if self.verbose:
            console.write(f"Epoch {epoch + 1}: setting the learning rate to {float(rate):g}")

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        _log_learning_rate(self.model, logs)


class TerminateOnNaN(Callback):
    """Ends `fit` quietly where it would raise `NonFiniteError`, with the last good weights."""

    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = raise_error

    def on_divergence(self, error: NonFiniteError) -> None:
        """The daemon stops by itself, so this need not look at each batch."""
        if self.raise_error:
            raise error
        console.write(f"{error.cause.rstrip('.')}. Terminating training.")
        self.model.stop_training = True


class ResetStates(Callback):
    """Zeroes the state of stateful layers before each epoch, and if asked before validation.

    Keras has no such class. Unlike a callback of your own, it also works in a job.
    """

    def __init__(self, before_validation: bool = False) -> None:
        self.before_validation = before_validation

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.model.reset_states()

    def on_test_begin(self, logs: Logs = None) -> None:
        if self.before_validation:
            self.model.reset_states()


def _log_learning_rate(model: Any, logs: Logs) -> float:
    rate = float(model.optimizer.learning_rate)
    if logs is not None:
        logs["learning_rate"] = rate
    return rate
