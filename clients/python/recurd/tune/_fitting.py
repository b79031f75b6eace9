"""A fit that tells Tune of each epoch, and goes on from the last that it told."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from recurd._keras import import_keras
from recurd._training.interface import Logs
from recurd.errors import FailedPreconditionError
from recurd.tune import _trial

WEIGHTS_FILE = "model.weights.h5"
_PROGRESS_FILE = "progress.json"

_Callback: Any = import_keras().callbacks.Callback


def fit(model: Any, x: Any = None, y: Any = None, **arguments: Any) -> Any:
    """`model.fit`, once in a function that was given to `spread`.

    Each epoch's logs go to Tune, with `epoch`, counted from 1, and `daemon`. So does a checkpoint
    of the weights and the optimizer, from which a trial that is started again goes on.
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
        weights = None
        if checkpoint:
            checkpoint.to_directory(directory)
            weights = Path(directory, WEIGHTS_FILE)
            progress = json.loads(Path(directory, _PROGRESS_FILE).read_text())
            arguments["initial_epoch"] = progress["epoch"]
        # The report is last, since other callbacks may add to the logs or change the model.
        callbacks = [_Restore(weights), *(arguments.pop("callbacks", None) or ()), _Report(attempt)]
        arguments.setdefault("verbose", 0)
        return model.fit(x, y, callbacks=callbacks, **arguments)


class _Restore(_Callback):
    """Only once training begins is every model sure to be built."""

    def __init__(self, weights: Path | None) -> None:
        super().__init__()
        self._weights = weights

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self._weights:
            self.model.load_weights(self._weights)


class _Report(_Callback):
    def __init__(self, attempt: _trial.Attempt) -> None:
        super().__init__()
        self._attempt = attempt

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        tune = _trial.ray_module("ray.tune")
        progress = {"epoch": epoch + 1}
        with tempfile.TemporaryDirectory(prefix="recurd-epoch-") as directory:
            self.model.save_weights(Path(directory, WEIGHTS_FILE))
            Path(directory, _PROGRESS_FILE).write_text(json.dumps(progress))
            # For a trial that the scheduler stops, this raises SystemExit.
            tune.report(
                {**(logs or {}), **progress, "daemon": self._attempt.address},
                checkpoint=tune.Checkpoint.from_directory(directory),
            )
        self._attempt.has_reported = True
