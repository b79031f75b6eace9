"""Keras's models as jobs store them."""

from __future__ import annotations

import json
from typing import Any

from keras.src.optimizers.base_optimizer import BaseOptimizer
from keras.src.saving import serialization_lib
from keras.src.trainers.trainer import BaseTrainer

from keras_recurd.src.trainer.network import Network
from recurd._jobs.description import Description, Structure
from recurd._jobs.front_ends import FrontEnd, Inventory, front_ends, numbered
from recurd._tracer.variable import Variable
from recurd.errors import FailedPreconditionError


def _stored(variables: list[Any]) -> list[Variable]:
    return [each.storage for each in variables]


def optimizers_of(model: Any) -> dict[str, Any]:
    """By the names of its attributes. A user's own step may have several."""
    return {
        name: each for name, each in sorted(vars(model).items()) if isinstance(each, BaseOptimizer)
    }


def _inventory(model: Any) -> Inventory:
    weights = _stored(model.weights)
    # The other variables are the states of its random numbers.
    others = dict.fromkeys(_stored([*Network(model).states(), *model.variables]))
    states = [each for each in others if each not in set(weights)]
    found = Inventory(numbered("weights", weights), numbered("states", states), {})
    for name, optimizer in optimizers_of(model).items():
        found.optimizer.update(numbered(name, _stored(optimizer.variables)))
    return found


def structure_of(model: Any) -> Structure:
    try:
        entry = json.loads(json.dumps(serialization_lib.serialize_keras_object(model)))
    except (NotImplementedError, TypeError, ValueError) as failure:
        return Structure(None, obstacle=" ".join(str(failure).split())[:300].rstrip("."))
    kinds = {type(each) for each in model._flatten_layers()}
    own = [each for each in kinds if not each.__module__.startswith("keras.")]
    # A name that stands for two classes is better missed than guessed.
    names = [each.__name__ for each in own]
    return Structure.checked(entry, {x.__name__: x for x in own if names.count(x.__name__) == 1})


def _new_model(job: Description, custom_objects: Any, compiled: bool) -> Any:
    entry = job.entry if compiled else {**job.entry, "compile_config": None}
    return serialization_lib.deserialize_keras_object(entry, custom_objects, safe_mode=True)


def _prepare(model: Any, job: Description) -> None:
    if job.weights and not model.weights:
        raise FailedPreconditionError(
            f"{model.name} has not been built", "Call it on a batch, or give it an Input."
        )
    optimizer = getattr(model, "optimizer", None)
    has_slots = optimizer and f"optimizer/{len(optimizer.variables)}" in job.optimizer
    if optimizer and has_slots and not optimizer.built:
        optimizer.build(model.trainable_variables)


def _checkpoint_path(checkpoint: Any, epoch: int, logs: dict[str, Any]) -> Any:
    return checkpoint._get_file_path(epoch - 1, None, logs)


FRONT_END = FrontEnd(
    "recurd-keras-job-1", BaseTrainer, _inventory, _new_model, _prepare, _checkpoint_path
)
front_ends[FRONT_END.format] = FRONT_END
