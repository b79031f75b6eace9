"""Restores an optimizer whole or not at all, also from the lists of variables of Keras 2."""

from __future__ import annotations

from typing import Any

from keras.src import optimizers

from keras_recurd.src.trainer.job_models import state_of, unwrapped
from recurd._files.hdf5 import Stored
from recurd._files.old_training import Order, keras_2_state
from recurd._files.transfer import Loading
from recurd._reporting import warn

# A LossScaleOptimizer lists so many scalars before its inner optimizer's variables. None is used.
_OF_LOSS_SCALING = 4


def _slots(optimizer: Any) -> list[Any]:
    common = {id(optimizer._iterations), id(optimizer._learning_rate)}
    return [each for each in optimizer.variables if id(each) not in common]


def _by_role(optimizer: Any) -> list[Any]:
    """An optimizer has a list for each role, with a slot for each weight."""
    places = {id(each): index for index, each in enumerate(_slots(optimizer))}
    lists = [each for each in vars(optimizer).values() if isinstance(each, list) and each]
    roles = [each for each in lists if id(each[0]) in places]
    return [slot for role in sorted(roles, key=lambda each: places[id(each[0])]) for slot in role]


def restore_state(
    loading: Loading, model: Any, optimizer: Any, stored: list[Stored], order: Order
) -> bool:
    """As in Keras, state that does not fit is a warning: the weights are of use without it."""
    optimizer = unwrapped(optimizer)
    variables = [each.storage for each in state_of(model, optimizer)]
    if order == "keras 3" and len(stored) == _OF_LOSS_SCALING + len(variables):
        stored = stored[_OF_LOSS_SCALING:] if stored[2].shape == stored[3].shape == () else stored
    if order != "keras 3":
        slots = [x.storage for x in (_by_role if order == "keras 2" else _slots)(optimizer)]
        count = len(optimizer._trainable_variables)
        variables, stored = keras_2_state(optimizer._iterations.storage, slots, count, stored)
        if isinstance(optimizer, optimizers.Nadam):  # It lacks a variable, or defines it otherwise.
            variables = []
    elif len(stored) == len(optimizer.variables) - len(_slots(optimizer)):
        variables = variables[: len(stored)]  # It was saved before it was built.
    fits = [each.shape for each in variables] == [each.shape for each in stored]
    name, kind = loading.source.name, type(optimizer).__name__
    if fits:
        loading.values.update(zip(variables, stored))
    elif optimizer.built:
        warn(f"The optimizer's state in {name} does not fit {kind}, and is not loaded.")
    else:
        warn(
            f"The optimizer's state in {name} is not loaded, since {kind} is not built. "
            "To train on from it, first call model.optimizer.build(model.trainable_weights)."
        )
    return fits
