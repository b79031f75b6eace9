"""A score answers to its other name: Keras 2 logged "accuracy" as acc, and spelled out "mae"."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

from keras import callbacks
from keras.src.callbacks.monitor_callback import MonitorCallback

from keras_recurd.src.patching import replaces

_PAIRS = (
    ("acc", "accuracy"),
    ("lr", "learning_rate"),
    ("mae", "mean_absolute_error"),
    ("mape", "mean_absolute_percentage_error"),
    ("mse", "mean_squared_error"),
    ("msle", "mean_squared_logarithmic_error"),
)


def _other_name(name: Any) -> Any:
    """It keeps a prefix, such as val_ or an output's name."""
    for one, other in (*_PAIRS, *map(reversed, _PAIRS)):
        if f"_{name}".endswith(f"_{one}"):
            return name.removesuffix(one) + other
    return name


def _logged_as(name: Any, logs: Container[Any]) -> Any:
    return _other_name(name) if name not in logs and _other_name(name) in logs else name


class Scores(dict[str, Any]):
    """It lists each score once, under the name that Keras 3 logs."""

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(_logged_as(name, self))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(_logged_as(name, self), default)

    def __reduce__(self) -> Any:
        """Reading a pickle of it must not need recurd."""
        return dict, (dict(self),)


@replaces("on_train_begin", callbacks.History)
def _begin_history(original: Any, history: Any, *args: Any, **options: Any) -> None:
    original(history, *args, **options)
    history.history = Scores(history.history)


@replaces(
    "on_epoch_end", callbacks.EarlyStopping, callbacks.ModelCheckpoint, callbacks.ReduceLROnPlateau
)
def _monitor(original: Any, callback: MonitorCallback, epoch: int, logs: Any = None) -> None:
    callback.monitor = _logged_as(callback.monitor, logs or ())
    original(callback, epoch, logs)


@replaces("_get_file_path", callbacks.ModelCheckpoint)
def _file_path(original: Any, callback: Any, epoch: int, batch: Any, logs: Any) -> Any:
    others = {_other_name(name): value for name, value in (logs or {}).items()}
    return original(callback, epoch, batch, others | dict(logs or {}))
