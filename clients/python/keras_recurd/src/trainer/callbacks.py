"""Keras's callbacks, and which of them make the client wait for each batch."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

from keras.src import tree

from recurd._training.passes import BatchHooks
from recurd.errors import InvalidArgumentError, UnsupportedError


def library() -> Any:
    # Keras imports the trainer before its callbacks, some of which need the trainer's models.
    return importlib.import_module("keras.callbacks")


def listed(given: Any) -> list[Any]:
    if isinstance(given, Callbacks):
        return list(given.callbacks)
    found: list[Any] = []
    for each in tree.flatten(given) if given else ():
        if isinstance(each, type):
            raise InvalidArgumentError(
                f"`callbacks` holds the class {each.__name__}", f"Write {each.__name__}(...)."
            )
        if not hasattr(each, "set_model"):
            raise UnsupportedError(
                f"`callbacks` holds a {type(each).__name__}", "Give instances of Callback."
            )
        found += each.callbacks if isinstance(each, library().CallbackList) else [each]
    return found


class Callbacks:
    """`params` are Keras's: verbose, epochs and steps."""

    def __init__(self, given: Any, model: Any, **params: Any) -> None:
        self.callbacks = listed(given)
        if isinstance(given, Callbacks):
            return  # They are those of a fit, whose params stay.
        for callback in self.callbacks:
            callback.set_model(model)
            callback.set_params(params)

    def has_progress_bar(self) -> bool:
        return any(isinstance(each, library().ProgbarLogger) for each in self.callbacks)

    def take_history(self) -> Any:
        """The one among them, or a new one. It needs no waiting, so it is called apart."""
        kind = library().History
        history = next((each for each in self.callbacks if type(each) is kind), None) or kind()
        self.callbacks = [each for each in self.callbacks if each is not history]
        return history

    def call(self, hook: str, *arguments: Any) -> None:
        """The callbacks share one dict of logs, so each sees what those before it have added."""
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)

    def listens_to(self, hook: str) -> bool:
        return any(_listens_to(each, hook) for each in self.callbacks)

    def batch_hooks(self, mode: str, end: Callable[[int], bool]) -> BatchHooks | None:
        """None if the client need not wait for each batch."""
        hooks = [f"on_{mode}_batch_begin", f"on_{mode}_batch_end"]
        hooks += ["on_batch_begin", "on_batch_end"] if mode == "train" else []
        if not any(map(self.listens_to, hooks)):
            return None
        return BatchHooks(lambda number: self.call(hooks[0], number, {}), end)

    def end_on_divergence(self, batch: int) -> bool:
        """Tells a TerminateOnNaN, if there is one, of the step that the daemon has refused."""
        found = [each for each in self.callbacks if isinstance(each, library().TerminateOnNaN)]
        for callback in found:
            callback.on_batch_end(batch, {"loss": math.nan})
        return bool(found)


def _listens_to(callback: Any, hook: str) -> bool:
    keras = library()
    method = getattr(callback, hook, None)
    function = getattr(method, "__func__", method)
    # The daemon itself stops at a loss that is not finite.
    idle = [getattr(keras.Callback, hook), keras.TerminateOnNaN.on_batch_end]
    if getattr(callback, "save_freq", None) == "epoch":
        idle += [
            keras.ModelCheckpoint.on_train_batch_end,
            keras.BackupAndRestore.on_train_batch_end,
        ]
    if getattr(callback, "update_freq", None) == "epoch":
        board = keras.TensorBoard
        idle += [board.on_train_batch_begin, board.on_train_batch_end, board.on_test_batch_begin]
    return function not in idle
