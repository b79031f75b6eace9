"""The callbacks that the daemon implements itself, as parts of a job's plan."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from typing import Any

from keras.src import ops
from keras.src.backend.common import KerasVariable

from keras_recurd.src.trainer.callbacks import library, listed
from keras_recurd.src.trainer.job_models import unwrapped
from keras_recurd.src.trainer.network import Network
from recurd._jobs.job import ClientActions
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.v1 import job_pb2

_KINDS = ("EarlyStopping", "ReduceLROnPlateau", "ModelCheckpoint", "ResetStates", "TerminateOnNaN")
_MAX_COUNT = 2**32 - 1
_REMEDIES = {
    "LearningRateScheduler": "Give the optimizer a schedule from recurd.optimizers.schedules.",
    "CSVLogger": "Write the file with the job's `history.to_dataframe().to_csv(path)`.",
    "TensorBoard": "Call the job's `export_tensorboard(log_dir)`, at any time.",
    "History": "Read the job's `history`.",
}


class JobCallbacks:
    def __init__(self, callbacks: Any) -> None:
        self._found: dict[str, Any] = {}
        for callback in listed(callbacks):
            self._check(callback)
            if self._found.setdefault(type(callback).__name__, callback) is not callback:
                raise UnsupportedError(
                    f"A job takes one {type(callback).__name__}, but was given two", "Keep one."
                )

    @property
    def client_actions(self) -> ClientActions:
        terminate = self._found.get("TerminateOnNaN")
        forgives = bool(terminate and not terminate.raise_error)
        return ClientActions(
            self._save_best if "ModelCheckpoint" in self._found else None, forgives
        )

    def _save_best(self, model: Any, epoch: int, logs: dict[str, Any]) -> None:
        checkpoint = copy.copy(self._found["ModelCheckpoint"])
        checkpoint.save_best_only = False  # The daemon has chosen.
        checkpoint.set_model(model)
        checkpoint._save_model(epoch, None, logs)

    def add_to(self, plan: job_pb2.JobPlan, model: Any) -> None:
        """The plan's passes must be there already, and the model's variables placed."""
        names = [*plan.training.score_names, *plan.validation.score_names]
        if stopping := self._found.get("EarlyStopping"):
            plan.early_stopping.CopyFrom(self._early_stopping(stopping, names))
        if reduction := self._found.get("ReduceLROnPlateau"):
            plan.rate_reduction.CopyFrom(self._rate_reduction(reduction, names))
            plan.learning_rate_variable = _rate_variable(unwrapped(model.optimizer))
        if checkpoint := self._found.get("ModelCheckpoint"):
            plan.best_keeping.CopyFrom(self._best_keeping(checkpoint, names, bool(reduction)))
        if resets := self._found.get("ResetStates"):
            states = [each.storage.key for each in Network(model).states()]
            plan.training.reset_variables.extend(states)
            if resets.before_validation and plan.HasField("validation"):
                plan.validation.reset_variables.extend(states)

    def _check(self, callback: Any) -> None:
        kind = type(callback)
        kinds = {name: each for name in _KINDS if (each := vars(library()).get(name))}
        if kind not in kinds.values() or any(name.startswith("on_") for name in vars(callback)):
            raise UnsupportedError(
                f"The callback {kind.__name__} is Python code, "
                "which the daemon cannot run in a job",
                _REMEDIES.get(
                    kind.__name__, f"Use only {', '.join(kinds)}, as they are; or use fit."
                ),
            )
        if kind.__name__ == "ModelCheckpoint" and not (
            callback.save_best_only
            and callback.save_freq == "epoch"
            and getattr(callback, "period", 1) == 1
        ):
            raise UnsupportedError(
                "In a job, ModelCheckpoint can only keep the best of all the epochs",
                "Give save_best_only=True, and no `save_freq` or `period`. The daemon saves a "
                "job's latest state by itself, and job.model() fetches it.",
            )

    def _monitor(self, callback: Any, names: Sequence[str]) -> job_pb2.Monitor:
        wanted, kind = callback.monitor, type(callback).__name__
        other = re.sub("acc(uracy)?$", lambda match: "acc" if match[1] else "accuracy", wanted)
        score = next((each for each in (wanted, other) if each in names), None)
        if score is None:
            raise InvalidArgumentError(
                f"{kind} monitors `{wanted}`, but the job's scores are: {', '.join(names)}",
                "Monitor one of them. Those that start with val_ need validation data.",
            )
        if callback.monitor_op is None:
            callback._set_monitor_op()
        rises = callback.monitor_op is ops.greater
        return job_pb2.Monitor(score=score, rises=rises, min_delta=abs(callback.min_delta))

    def _early_stopping(self, callback: Any, names: Sequence[str]) -> job_pb2.EarlyStopping:
        return job_pb2.EarlyStopping(
            monitor=self._monitor(callback, names),
            patience=min(callback.patience, _MAX_COUNT),
            baseline=_threshold(callback.baseline),
            start_from_epoch=min(callback.start_from_epoch, _MAX_COUNT),
            restore_best_weights=bool(callback.restore_best_weights),
        )

    def _rate_reduction(self, callback: Any, names: Sequence[str]) -> job_pb2.RateReduction:
        return job_pb2.RateReduction(
            monitor=self._monitor(callback, names),
            factor=callback.factor,
            patience=min(callback.patience, _MAX_COUNT),
            cooldown=min(callback.cooldown, _MAX_COUNT),
            min_rate=callback.min_lr,
        )

    def _best_keeping(
        self, callback: Any, names: Sequence[str], logs_rate: bool
    ) -> job_pb2.BestKeeping:
        # Now, so that a bad field in the file's name does not come to light only at the end.
        fields = [*names, *["learning_rate"] * logs_rate]
        try:
            callback.filepath.format(epoch=1, **dict.fromkeys(fields, 0.0))
        except KeyError as missing:
            raise InvalidArgumentError(
                f"{callback.filepath!r} asks for `{missing.args[0]}`, which is not in the logs",
                f"Use one of: epoch, {', '.join(fields)}.",
            ) from None
        return job_pb2.BestKeeping(
            monitor=self._monitor(callback, names), threshold=_threshold(callback.best)
        )


def _threshold(value: float | None) -> job_pb2.Threshold | None:
    return None if value is None else job_pb2.Threshold(value=value)


def _rate_variable(optimizer: Any) -> str:
    if not isinstance(optimizer._learning_rate, KerasVariable):
        raise InvalidArgumentError(
            "The learning rate follows a schedule, so ReduceLROnPlateau cannot set it",
            "Give the optimizer a number, or leave the callback out.",
        )
    return str(optimizer._learning_rate.storage.key)
