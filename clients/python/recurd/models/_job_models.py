"""This package's models as jobs store them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd import _tree
from recurd._files.configs import entries
from recurd._files.source import Source
from recurd._jobs import submitting
from recurd._jobs.callbacks import JobCallbacks, scheduled_rate
from recurd._jobs.description import Description, Structure
from recurd._jobs.fingerprint import Identity, Start
from recurd._jobs.front_ends import FrontEnd, Inventory, front_ends, numbered
from recurd._jobs.passes import TracedPass
from recurd._serialization import CustomObjects, noting_code
from recurd._tracer.variable import Variable
from recurd.callbacks import (
    CallbackList,
    EarlyStopping,
    ModelCheckpoint,
    ReduceLROnPlateau,
    ResetStates,
    TerminateOnNaN,
)
from recurd.callbacks._monitor import other_spelling
from recurd.errors import UnsupportedError
from recurd.layers import RNN, Layer
from recurd.models import Model
from recurd.models._job_identity import identity, start_of
from recurd.saving._layout import parts_of
from recurd.saving._optimizer_state import state_of
from recurd.saving._structure import compile_model, describe_for_file, make_model
from recurd.v1 import job_pb2

FORMAT = "recurd-job-1"


def _inventory(model: Model) -> Inventory:
    found = Inventory({}, {}, {})
    for path, owner in parts_of(model):
        if isinstance(owner, Layer):
            found.weights.update(numbered(f"{path}/vars", owner._own_weights()))
        if isinstance(owner, RNN) and owner.states:
            found.states.update(numbered(f"{path}/states", _tree.flatten(owner.states)))
    if optimizer := model.optimizer:
        optimizer.build(model.trainable_weights)
        own = state_of(optimizer, model.trainable_weights)
        found.optimizer.update(numbered(type(optimizer).__name__, own))
    return found


def structure_of(model: Model) -> Structure:
    try:
        with noting_code() as noted:
            entry = describe_for_file(model, include_optimizer=True)
    except (UnsupportedError, NotImplementedError) as failure:
        return Structure(None, obstacle=getattr(failure, "cause", str(failure)))
    for each in entries(entry):
        # A table of initial values is of no use once there are weights.
        if each["class_name"] == "Constant" and each.get("module") == "keras.initializers":
            value = each["config"]["value"]
            each["config"]["value"] = value if isinstance(value, (int, float)) else 0.0
    # A name that stands for two things is better missed than guessed.
    code = dict(noted)
    for name, each in noted:
        if code.get(name) is not each or each.__module__.startswith("recurd."):
            code.pop(name, None)
    return Structure.checked(entry, code)


def _new_model(job: Description, custom_objects: CustomObjects | None, compiled: bool) -> Model:
    source = Source(job.title, job.packed_bytes)
    model = make_model(job.entry, source, custom_objects)
    for path, weight in _inventory(model).weights.items():
        weight.trainable = path not in job.frozen
    if compiled:
        compile_model(model, job.entry["compile_config"], source, custom_objects)
    return model


def _prepare(model: Model, job: Description) -> None:
    model._require_built()
    if job.states and _inventory(model).states:
        rows = next(iter(job.states.values())).shape[0]
        if rows != model._state_rows():
            job.check_fits(_inventory(model)._replace(states={}))
            model.reset_states()
            model._resize_states(rows)


def _checkpoint_path(checkpoint: Any, epoch: int, logs: dict[str, Any]) -> Any:
    return checkpoint._path(logs | {"epoch": epoch})


class Submitter(submitting.Submitter):
    def structure(self) -> Structure:
        return structure_of(self.model)

    def start_of(self, variables: Sequence[Variable], known: Start) -> Start:
        return start_of(self.model, variables, known)

    def identity(
        self,
        inventory: Inventory,
        passes: Sequence[TracedPass],
        plan: job_pb2.JobPlan,
        start: Start,
    ) -> Identity:
        return identity(self.model, inventory, passes, plan, start)


front_ends[FORMAT] = FrontEnd(FORMAT, Model, _inventory, _new_model, _prepare, _checkpoint_path)


class Callbacks(JobCallbacks):
    front_end = front_ends[FORMAT]
    kinds = (EarlyStopping, ReduceLROnPlateau, ModelCheckpoint, ResetStates, TerminateOnNaN)

    def listed(self, given: Any) -> Sequence[Any]:
        return CallbackList(given).callbacks

    def rises(self, callback: Any) -> bool:
        return bool(callback._better_is_higher())

    def rate_variable(self, optimizer: Any) -> str:
        if optimizer._schedule is not None:
            raise scheduled_rate()
        return str(optimizer.learning_rate.key)

    def spellings(self, score: str) -> Sequence[str | None]:
        return score, other_spelling(score)

    def add_to(self, plan: job_pb2.JobPlan, model: Any) -> None:
        super().add_to(plan, model)
        if resets := self._found.get("ResetStates"):
            layers = model._stateful_layers()
            states = [each.key for layer in layers for each in _tree.flatten(layer.states)]
            plan.training.reset_variables.extend(states)
            if resets.before_validation and plan.HasField("validation"):
                plan.validation.reset_variables.extend(states)
