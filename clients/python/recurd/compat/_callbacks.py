"""Keras 2's arguments of callbacks."""

from __future__ import annotations

import os
from types import SimpleNamespace
from typing import Any

from keras import callbacks
from keras.src.callbacks.monitor_callback import MonitorCallback

from keras_recurd.src.patching import replaces
from keras_recurd.src.reset_states import ResetStates
from recurd._arguments import choose, local_path, whole_number
from recurd._files.paths import ARCHIVE, LEGACY, WEIGHTS
from recurd.errors import InvalidArgumentError

callbacks.ResetStates = ResetStates


@replaces("on_train_batch_begin", callbacks.Callback)
def _begin_batch(_: Any, callback: Any, batch: int, logs: Any = None) -> None:
    """Keras 3 passes `logs` by name, which `lambda batch, _: ...` does not take."""
    callback.on_batch_begin(batch, logs)


@replaces("on_train_batch_end", callbacks.Callback)
def _end_batch(_: Any, callback: Any, batch: int, logs: Any = None) -> None:
    callback.on_batch_end(batch, logs)


@replaces("__init__", MonitorCallback)
def _init_monitor(
    original: Any, callback: Any, monitor: str = "val_loss", mode: str = "auto", *a: Any, **kw: Any
) -> None:
    """Keras warns and guesses, and may so keep the worst model."""
    choose("mode", mode, dict.fromkeys(["auto", "min", "max"]))
    original(callback, monitor, mode, *a, **kw)


@replaces("_update_optimizer_lr", callbacks.LearningRateScheduler)
def _set_rate(original: Any, callback: Any, *args: Any) -> Any:
    """A schedule may give a whole number or a tensor, where Keras 3 takes only a float."""

    def schedule(*given: Any) -> Any:
        rate = callback.schedule(*given)
        return float(rate) if hasattr(rate, "__float__") else rate

    return original(SimpleNamespace(schedule=schedule), *args)


@replaces("__init__", callbacks.ReduceLROnPlateau)
def _init_reduction(original: Any, callback: Any, /, *args: Any, **options: Any) -> None:
    if "epsilon" in options:
        options["min_delta"] = options.pop("epsilon")
    original(callback, *args, **options)


@replaces("__init__", callbacks.TensorBoard)
def _init_tensorboard(original: Any, callback: Any, /, *args: Any, **options: Any) -> None:
    # They only said how to compute histograms and embeddings, which other arguments ask for.
    for name in ("batch_size", "write_grads", "embeddings_layer_names", "embeddings_data"):
        options.pop(name, None)
    original(callback, *args, **options)


@replaces("__init__", callbacks.ModelCheckpoint)
def _init_checkpoint(
    original: Any, callback: Any, filepath: Any, *args: Any, **options: Any
) -> None:
    period, path = whole_number("period", options.pop("period", 1)), local_path(filepath)
    # Keras checks nothing but the ending, and this one suits both models and weights.
    original(callback, path if path.endswith(ARCHIVE) else path + WEIGHTS, *args, **options)
    if period > 1 and callback.save_freq != "epoch":
        raise InvalidArgumentError("Both `period` and `save_freq` are given", "Give one.")
    callback.filepath, callback.period, callback._epochs_seen = path, period, 0


class _UnderAnyName:
    """A model that saves as HDF5 whatever the name's ending, as Keras 2 did."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._model, name)
        if name not in ("save", "save_weights"):
            return member

        def save(path: str, **options: Any) -> None:
            temporary = f"{path}.{os.getpid()}.h5"
            member(temporary, **options)
            os.replace(temporary, path)

        return save


@replaces("_save_model", callbacks.ModelCheckpoint)
def _save(original: Any, callback: Any, *args: Any, **options: Any) -> None:
    callback._epochs_seen += 1
    if callback._epochs_seen % callback.period:
        return
    model = callback._model
    if not callback.filepath.lower().endswith((ARCHIVE, *LEGACY)):
        callback._model = _UnderAnyName(model)
    try:
        original(callback, *args, **options)
    finally:
        callback._model = model
