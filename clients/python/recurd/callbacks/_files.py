"""Callbacks that write files."""

from __future__ import annotations

import csv
import numbers
import os
import string
from typing import Any

import numpy as np

from recurd._arguments import local_path, whole_number
from recurd._display import console
from recurd._text import plain, spreadsheet_text
from recurd.callbacks._base import Callback, Logs
from recurd.callbacks._monitor import MonitorCallback
from recurd.errors import InvalidArgumentError, using_file


class ModelCheckpoint(MonitorCallback):
    """Saves the model. `filepath` may hold `{epoch}`, `{batch}` and scores such as `{loss:.2f}`."""

    _best_path: str | None = None

    def __init__(
        self,
        filepath: str | os.PathLike[str],
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: int | str = "epoch",
        initial_value_threshold: float | None = None,
        *,
        period: int = 1,
    ) -> None:
        """`save_freq` counts batches, and the older `period` counts epochs."""
        # Saving needs the models, which need the callbacks.
        from recurd._files.paths import check_path

        super().__init__(monitor, mode)
        self.filepath = check_path(filepath, save_weights_only)
        self.verbose = verbose
        self.save_best_only = save_best_only
        self.save_weights_only = save_weights_only
        self.save_freq = save_freq if save_freq == "epoch" else whole_number("save_freq", save_freq)
        self.period = whole_number("period", period)
        self.best = initial_value_threshold
        self._epoch = self._since_saving = 0
        if self.period > 1 and save_freq != "epoch":
            raise InvalidArgumentError("Both `period` and `save_freq` are given", "Give one.")

    def _listens_to(self, hook: str) -> bool:
        is_ours = type(self).on_train_batch_end is ModelCheckpoint.on_train_batch_end
        if hook == "on_train_batch_end" and is_ours:
            return self.save_freq != "epoch"
        return super()._listens_to(hook)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch, logs)
        if isinstance(self.save_freq, int) and self._is_due(self.save_freq):
            self._save(self._epoch, {"batch": batch + 1, **(logs or {})})

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.save_freq == "epoch" and self._is_due(self.period):
            self._save(epoch, logs or {})

    def _is_due(self, interval: int) -> bool:
        self._since_saving = (self._since_saving + 1) % interval
        return self._since_saving == 0

    def _save(self, epoch: int, logs: dict[str, Any]) -> None:
        current = self._current(logs) if self.save_best_only else None
        if current is not None and not self._improves(current, self.best):
            if self.verbose:
                console.write(f"Epoch {epoch + 1}: {self.monitor} did not improve on {self.best}")
            return
        path = self._path({**logs, "epoch": epoch + 1})
        # Without the score it saves, as Keras does, but never over the best.
        if current is None and path == self._best_path:
            return
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        if self.verbose:
            reason = "" if current is None else f"{self.monitor} improved to {current:.5f}, so "
            console.write(f"Epoch {epoch + 1}: {reason}the model was saved to {path}")
        if current is not None:
            self.best, self._best_path = current, path

    def _path(self, fields: dict[str, Any]) -> str:
        for _, name, _, _ in string.Formatter().parse(self.filepath):
            if name is not None and name not in fields:
                raise InvalidArgumentError(
                    f"{self.filepath!r} asks for `{name}`, which is not in the logs",
                    f"Use one of: {', '.join(fields)}.",
                )
        return self.filepath.format(**fields)


def _cell(value: Any) -> Any:
    if isinstance(value, numbers.Real):
        return value
    if not isinstance(value, str) and hasattr(value, "__array__"):
        return (
            np.asarray(value).tolist()
            if np.asarray(value).dtype.kind in "biuf"
            else spreadsheet_text(value)
        )
    return spreadsheet_text(value)


class CSVLogger(Callback):
    """Writes each epoch's logs as a row. Text that looks like a formula gets an apostrophe."""

    def __init__(
        self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False
    ) -> None:
        if not isinstance(separator, str) or len(separator) != 1:
            raise InvalidArgumentError(f"`separator` is {separator!r}", "Give one character.")
        self.filename = local_path(filename, "filename")
        self.sep = separator
        self.append = append
        self.keys: list[str] | None = None
        self._needs_header = True

    def on_train_begin(self, logs: Logs = None) -> None:
        # Now, so that a path that cannot be written fails before any training.
        with (
            using_file("write", self.filename),
            open(self.filename, "a" if self.append else "w", encoding="utf-8") as file,
        ):
            self._needs_header = file.tell() == 0
        self.keys = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        logs = logs or {}
        if self.keys is None:
            self.keys = sorted(logs)
            # Validation may come only in a later epoch.
            if not any(key.startswith("val_") for key in self.keys):
                self.keys += [f"val_{key}" for key in self.keys]
        with (
            using_file("write", self.filename),
            open(self.filename, "a", encoding="utf-8", newline="") as file,
        ):
            writer = csv.writer(file, delimiter=self.sep)
            if self._needs_header:
                writer.writerow(spreadsheet_text(plain(key)) for key in ["epoch", *self.keys])
            writer.writerow([epoch, *(_cell(logs.get(key, "NA")) for key in self.keys)])
        self._needs_header = False
