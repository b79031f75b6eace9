"""Scores as TensorBoard's scalars."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import Any

from recurd._arguments import local_path, refuse_unsupported, whole_number
from recurd._display.tensorboard import EventFile, by_run, scalars_of
from recurd._reporting import warn
from recurd.callbacks._base import Callback, Logs
from recurd.errors import InvalidArgumentError


class TensorBoard(Callback):
    """Writes scalars, under Keras's names, to `train` and `validation` in `log_dir`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = False,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: int | str = "epoch",
        profile_batch: Any = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: Any = None,
        **unsupported: object,
    ) -> None:
        """`update_freq` is "epoch", "batch", or a number of batches."""
        others = {
            "histogram_freq": histogram_freq,
            "write_images": write_images,
            "profile_batch": profile_batch,
            "embeddings_freq": embeddings_freq,
            "embeddings_metadata": embeddings_metadata,
        }
        refuse_unsupported(
            "TensorBoard",
            others | unsupported,
            histogram_freq=0,
            write_images=False,
            profile_batch=0,
            embeddings_freq=0,
            embeddings_metadata=None,
        )
        self.log_dir = local_path(log_dir, "log_dir")
        if isinstance(update_freq, str) and update_freq not in ("epoch", "batch"):
            raise InvalidArgumentError(
                f"`update_freq` is {update_freq!r}", 'Give "epoch", "batch" or a number of batches.'
            )
        every = 1 if update_freq == "batch" else update_freq
        self.update_freq = every if every == "epoch" else whole_number("update_freq", every)
        self.write_steps_per_second = write_steps_per_second
        if write_graph:
            # Not an error, since it spells out Keras's default.
            warn("TensorBoard writes only scalars, and no graph. Remove `write_graph`.")
        self._files: dict[str, EventFile] = {}
        self._batches = self._steps_before_epoch = 0
        self._epoch_start = self._batch_start = time.perf_counter()

    def _listens_to(self, hook: str) -> bool:
        if hook in ("on_train_batch_begin", "on_train_batch_end"):
            is_ours = getattr(getattr(self, hook), "__func__", None) is getattr(TensorBoard, hook)
            return not is_ours or self.update_freq != "epoch"
        return super()._listens_to(hook)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._files, self._batches = {}, 0
        # Now, so that a path that cannot be written fails before any training.
        self._file("train")

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if self.write_steps_per_second:
            self._steps_before_epoch = int(self.model.optimizer.iterations)
            self._epoch_start = time.perf_counter()

    def on_train_batch_begin(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_begin(batch, logs)
        self._batch_start = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        super().on_train_batch_end(batch, logs)
        self._batches += 1
        if isinstance(self.update_freq, int) and self._batches % self.update_freq == 0:
            scores = dict(logs or {})
            if self.write_steps_per_second:
                scores["steps_per_second"] = 1 / (time.perf_counter() - self._batch_start)
            self._write("train", "batch_{}", scores, self._batches)

    def on_test_end(self, logs: Logs = None) -> None:
        if self.model.optimizer:
            step = int(self.model.optimizer.iterations)
            self._write("validation", "evaluation_{}_vs_iterations", logs or {}, step)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        training, validation = by_run(logs or {}).values()
        optimizer = getattr(self.model, "optimizer", None)
        if optimizer:
            training["learning_rate"] = float(optimizer.learning_rate)
            if self.write_steps_per_second:
                steps = int(optimizer.iterations) - self._steps_before_epoch
                training["steps_per_second"] = steps / (time.perf_counter() - self._epoch_start)
        self._write("train", "epoch_{}", training, epoch)
        self._write("validation", "epoch_{}", validation, epoch)

    def _file(self, run: str) -> EventFile:
        if run not in self._files:
            self._files[run] = EventFile(os.path.join(self.log_dir, run), ".v2")
        return self._files[run]

    def _write(self, run: str, pattern: str, scores: Mapping[str, Any], step: int) -> None:
        for scalar in scalars_of(pattern, scores, step, time.time()):
            self._file(run).add(scalar)
