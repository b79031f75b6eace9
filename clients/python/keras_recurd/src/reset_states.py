"""A callback that Keras lacks."""

from __future__ import annotations

from typing import Any

from keras.src.callbacks.callback import Callback


class ResetStates(Callback):
    """Zeroes the state of stateful layers before each epoch, and if asked before validation.

    Unlike a callback of your own, it also works in a job.
    """

    def __init__(self, before_validation: bool = False) -> None:
        super().__init__()
        self.before_validation = before_validation

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model.reset_states()

    def on_test_begin(self, logs: Any = None) -> None:
        if self.before_validation:
            self.model.reset_states()
