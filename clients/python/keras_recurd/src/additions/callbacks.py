"""Keeps Keras's callbacks from losing the best model, and from writing formulas."""

from __future__ import annotations

import numbers
import os
import re
from typing import Any

import numpy as np
from keras.src.callbacks import CSVLogger, ModelCheckpoint
from keras.src.callbacks.monitor_callback import MonitorCallback

from keras_recurd.src.patching import replaces
from recurd._reporting import warn
from recurd._text import plain, spreadsheet_text

_FALLING = r"loss|error|entropy|(?<![^_])(?:mae|mape|mse|msle|rmse)(?![^_])"
_RISING = r"accuracy|precision|recall|(?<![^_])(?:acc|auc|f1|r2|iou)(?![^_])"


@replaces("_set_monitor_op", MonitorCallback)
def _set_direction(original: Any, callback: Any) -> None:
    """Keras finds no metric for one output's score, or for one that a callback logs."""
    try:
        original(callback)
    except ValueError:
        if not (falls := re.findall(f"({_FALLING})|{_RISING}", callback.monitor.lower())):
            raise
        # The last word decides, since the first may be an output's name.
        mode, callback.mode = callback.mode, "min" if falls[-1] else "max"
        original(callback)
        callback.mode = mode


@replaces("_is_improvement", MonitorCallback)
def _is_improvement(original: Any, callback: Any, score: Any, best: Any) -> Any:
    """Keras takes any first score for the best, and nothing is ever better than NaN."""
    return not np.isnan(score).any() and original(callback, score, best)


@replaces("_should_save_model", ModelCheckpoint)
def _should_save(original: Any, keep: Any, epoch: int, batch: Any, logs: Any, path: str) -> Any:
    if keep.save_best_only and (logs or {}).get(keep.monitor) is None:
        names = ", ".join(logs or ())
        warn(f"ModelCheckpoint monitors `{keep.monitor}`, which is not among the scores: {names}.")
        # It saves all the same, lest a misspelt name lose the model, but never over the best.
        return keep.best is None or not os.path.exists(path)
    if keep.save_best_only and keep.monitor_op is None:
        keep._set_monitor_op()  # Keras waits for the end of an epoch, even with `save_freq`.
    return original(keep, epoch, batch, logs, path)


def _heading(name: str) -> str:
    """Keras finds a score's validation by its name."""
    return f"val_{_heading(name[4:])}" if name[:4] == "val_" else spreadsheet_text(plain(name))


def _cell(value: Any) -> Any:
    is_numeric = isinstance(value, (numbers.Number, list, tuple)) or hasattr(value, "__array__")
    if is_numeric and not isinstance(value, str):
        return value
    return "\n".join(map(plain, spreadsheet_text(value).split("\n")))


@replaces("on_epoch_end", CSVLogger)
def _log(original: Any, logger: Any, epoch: int, logs: Any = None) -> None:
    original(logger, epoch, {_heading(name): _cell(each) for name, each in (logs or {}).items()})
