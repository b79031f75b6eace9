"""A fit that tells Tune of each epoch, and goes on from the last that it told."""

from __future__ import annotations

import json
import numbers
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from recurd._aliases import look_up
from recurd._training.interface import Logs
from recurd.errors import FailedPreconditionError
from recurd.tune import _trial

WEIGHTS_FILE = "model.weights.h5"
_PROGRESS_FILE = "progress.json"

_BEST_WEIGHTS_FILE = "best_weights_{}.npz"
# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember from epoch to epoch.
_MEMORY = ("best", "best_epoch", "cooldown_counter", "stopped_epoch", "wait")

# This also gives a trial's process Keras on recurd, with its old spellings.
_Callback: Any = look_up("callbacks", "Callback")


def fit(model: Any, x: Any = None, y: Any = None, **arguments: Any) -> Any:
    """`model.fit`, once in a function that was given to `spread`.

    Each epoch's logs go to Tune, with `epoch`, counted from 1, and `daemon`. So does a checkpoint
    of the weights, the optimizer and what Keras's callbacks remember, from which a trial that is
    started again goes on.
    """
    attempt = _trial.attempt
    if attempt is None:
        raise FailedPreconditionError(
            "recurd.tune.fit was called outside a trial",
            "Give Tune recurd.tune.spread(function, addresses), or call model.fit.",
        )
    if attempt.has_fitted:
        raise FailedPreconditionError(
            "recurd.tune.fit was called twice in one trial, whose checkpoint can hold only one fit",
            "Give one call all the epochs. callbacks.ResetStates resets states between them.",
        )
    attempt.has_fitted = True
    checkpoint = _trial.ray_module("ray.tune").get_checkpoint()
    with tempfile.TemporaryDirectory(prefix="recurd-trial-") as directory:
        given, restored = list(arguments.pop("callbacks", None) or ()), []
        if checkpoint:
            checkpoint.to_directory(directory)
            progress = json.loads(Path(directory, _PROGRESS_FILE).read_text())
            arguments["initial_epoch"] = progress["epoch"]
            if progress.get("has_stopped"):
                arguments["epochs"] = progress["epoch"]
            restored = [_Restore(Path(directory), given, progress.get("callbacks", ()))]
        arguments.setdefault("verbose", 0)
        # Ours are last, since the others start afresh, add to the logs and change the model.
        callbacks = [*given, *restored, _Report(attempt, given)]
        return model.fit(x, y, callbacks=callbacks, **arguments)


class _Restore(_Callback):
    """Only once training begins is every model sure to be built."""

    def __init__(self, directory: Path, callbacks: list[Any], memories: list[Logs]) -> None:
        super().__init__()
        self._directory, self._memories = directory, list(zip(callbacks, memories))

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if not self.model.optimizer.built:
            self.model.optimizer.build(self.model.trainable_variables)
        self.model.load_weights(self._directory / WEIGHTS_FILE)
        for index, (callback, memory) in enumerate(self._memories):
            vars(callback).update(memory)
            if (path := self._directory / _BEST_WEIGHTS_FILE.format(index)).exists():
                with np.load(path) as arrays:
                    callback.best_weights = list(arrays.values())


class _Report(_Callback):
    def __init__(self, attempt: _trial.Attempt, callbacks: list[Any]) -> None:
        super().__init__()
        self._attempt, self._callbacks = attempt, callbacks

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        tune = _trial.ray_module("ray.tune")
        progress = {
            "epoch": epoch + 1,
            "has_stopped": bool(self.model.stop_training),
            "callbacks": list(map(_memory, self._callbacks)),
        }
        with tempfile.TemporaryDirectory(prefix="recurd-epoch-") as directory:
            self.model.save_weights(Path(directory, WEIGHTS_FILE))
            Path(directory, _PROGRESS_FILE).write_text(json.dumps(progress))
            for index, each in enumerate(self._callbacks):
                if isinstance(best := getattr(each, "best_weights", None), list):
                    np.savez(Path(directory, _BEST_WEIGHTS_FILE.format(index)), *best)
            # For a trial that the scheduler stops, this raises SystemExit.
            tune.report(
                {**(logs or {}), "epoch": epoch + 1, "daemon": self._attempt.address},
                checkpoint=tune.Checkpoint.from_directory(directory),
            )
        self._attempt.has_reported = True


def _memory(callback: Any) -> Logs:
    held = {name: getattr(callback, name, None) for name in _MEMORY}
    return {name: np.asarray(x).item() for name, x in held.items() if isinstance(x, numbers.Real)}
