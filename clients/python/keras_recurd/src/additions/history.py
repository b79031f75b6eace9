"""Gives Keras's History recurd's plots and tables, and keeps it from holding its model."""

from __future__ import annotations

import weakref
from typing import Any

from keras.src.callbacks.history import History

from keras_recurd.src.patching import replaces
from recurd._display.history import HistoryViews

History.__bases__ += (HistoryViews,)
# A list of histories would otherwise keep every model's weights on the daemon.
History.set_model = lambda self, model: setattr(self, "_model", model and weakref.ref(model))
History.model = property(lambda self: self._model and self._model())
History.__getstate__ = lambda self: vars(self) | {"_model": None}


@replaces("__init__", History)
def _init(original: Any, history: Any) -> None:
    original(history)
    history.epoch = []


@replaces("on_epoch_end", History)
def _end_epoch(original: Any, history: Any, epoch: int, logs: Any = None) -> None:
    history.note_places(logs or ())
    history.epoch.append(epoch)
    for name, value in (logs or {}).items():
        history.history.setdefault(name, []).append(value)
    if history.model is not None:
        history.model.history = history
