"""Resetting stateful layers, for which Keras 3 has neither a model's method nor a callback."""

from __future__ import annotations

from typing import Any

from keras.src.callbacks.callback import Callback
from keras.src.layers.rnn.rnn import RNN


def reset_states(model: Any) -> None:
    """Zeroes the state of every stateful layer. Nothing else ever does."""
    for layer in model._flatten_layers(include_self=False):
        if isinstance(layer, RNN) and layer.stateful:
            layer.reset_state()


class ResetStates(Callback):
    """Zeroes the state of stateful layers before each epoch, and if asked before validation.

    Unlike a callback of your own, it also works in a job.
    """

    def __init__(self, before_validation: bool = False) -> None:
        super().__init__()
        self.before_validation = before_validation

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        reset_states(self.model)

    def on_test_begin(self, logs: Any = None) -> None:
        if self.before_validation:
            reset_states(self.model)
