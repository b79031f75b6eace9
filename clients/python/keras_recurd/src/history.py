"""Gives Keras's History recurd's plots and tables."""

from __future__ import annotations

from typing import Any

from keras.src.callbacks.history import History

from keras_recurd.src.patching import replaces
from recurd._display.history import HistoryViews

History.__bases__ += (HistoryViews,)


@replaces("on_epoch_end", History)
def _end_epoch(original: Any, history: Any, epoch: int, logs: Any = None) -> None:
    history.note_places(logs or ())
    original(history, epoch, logs)
