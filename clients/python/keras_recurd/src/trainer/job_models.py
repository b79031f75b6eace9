"""The variables of a Keras model, as jobs and files list them."""

from __future__ import annotations

from typing import Any

from keras.src.backend.common import KerasVariable
from keras.src.optimizers.base_optimizer import BaseOptimizer

from keras_recurd.src.trainer.network import Network
from recurd._jobs.front_ends import Inventory, Variables, numbered

FORMAT = "recurd-keras-job-1"


def stored(stem: str, variables: list[Any]) -> Variables:
    return {path: x.storage for path, x in numbered(stem, variables).items() if x is not None}


def optimizers_of(model: Any) -> dict[str, Any]:
    """By the names of its attributes. A user's own step may have several."""
    return {
        name: each for name, each in sorted(vars(model).items()) if isinstance(each, BaseOptimizer)
    }


def unwrapped(optimizer: Any) -> Any:
    """What takes the steps of a LossScaleOptimizer, or any other optimizer itself."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def seeds_of(model: Any) -> Variables:
    """The states of its random numbers."""
    layers = model._flatten_layers() if hasattr(model, "_flatten_layers") else ()
    return stored("seeds", [each.state for layer in layers for each in layer._seed_generators])


def _places(optimizer: Any) -> dict[int, object]:
    """What each variable is: an attribute, or a weight's slot in a list that is an attribute."""
    found: dict[int, object] = {}
    for name, held in vars(optimizer).items():
        if isinstance(held, KerasVariable):
            found[id(held)] = name
        elif isinstance(held, list) and name not in ("_variables", "_trainable_variables"):
            weights = optimizer._trainable_variables
            found.update((id(slot), (name, id(weight))) for slot, weight in zip(held, weights))
    return found


def state_of(model: Any, optimizer: Any, with_new_slots: bool = True) -> list[Any]:
    """Its variables, as the optimizer of a copy of the model would list them.

    That has slots for the weights that can be trained now. One that this lacks is new, or None.
    """
    is_main = optimizer.built and vars(model).get("optimizer") is optimizer
    weights = model.trainable_variables if is_main else optimizer._trainable_variables
    if list(map(id, weights)) == list(map(id, optimizer._trainable_variables)):
        return list(optimizer.variables)
    twin = optimizer.from_config(optimizer.get_config())
    twin.build(weights)
    ours, theirs = _places(optimizer), _places(twin)
    if not all(id(each) in ours for each in optimizer.variables):
        return list(optimizer.variables)  # It keeps them in some other way.
    own = {ours[id(each)]: each for each in optimizer.variables}
    return [own.get(theirs[id(x)], x if with_new_slots else None) for x in twin.variables]


def inventory(model: Any) -> Inventory:
    states = stored("states", Network(model).states())
    found = Inventory(stored("weights", model.weights), states, {}, seeds_of(model))
    for name, each in optimizers_of(model).items():
        found.optimizer.update(
            stored(f"{name}/{type(each).__name__}", state_of(model, each, False))
        )
    return found
