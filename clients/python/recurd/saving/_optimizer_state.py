"""An optimizer's variables, in the orders that each Keras has kept them."""

from __future__ import annotations

from collections.abc import Sequence

from recurd._files.hdf5 import Stored
from recurd._files.old_training import Order, keras_2_state
from recurd._files.transfer import Loading
from recurd._reporting import warn
from recurd._tracer.variable import Variable
from recurd.optimizers import Nadam, Optimizer


def state_of(optimizer: Optimizer, weights: Sequence[Variable] | None) -> list[Variable]:
    """Keras finds slots by position, for the `weights` that can be trained at present."""
    if weights is None or not optimizer.built:
        return optimizer.variables
    optimizer.build(weights)
    every = optimizer.variables
    slots = {slot for roles in optimizer._slots.values() for slot in roles.values()}
    places = [index for index, each in enumerate(every) if each in slots]
    if not places:
        return every
    wanted = _slots(optimizer, weights, optimizer._roles())
    return [*every[: places[0]], *wanted, *every[places[-1] + 1 :]]


def _slots(
    optimizer: Optimizer, weights: Sequence[Variable], groups: Sequence[Sequence[str]]
) -> list[Variable]:
    return [optimizer._slots[each][role] for roles in groups for each in weights for role in roles]


def restore_state(
    loading: Loading,
    optimizer: Optimizer,
    weights: Sequence[Variable] | None,
    stored: list[Stored],
    order: Order,
    is_new: bool,
) -> None:
    """As in Keras, state that does not fit is a warning: the weights are of use without it."""
    has_slots = len(stored) > len(optimizer.variables) - (order != "keras 3")
    if is_new and weights is not None and has_slots:
        optimizer.build(weights)
    if order == "keras 3":
        variables = state_of(optimizer, weights)
    else:
        variables, stored = _as_keras_2(optimizer, weights or [], stored, order)
    if [each.shape for each in variables] == [each.shape for each in stored]:
        loading.values.update(zip(variables, stored))
    elif is_new or optimizer.built:
        warn(
            f"The optimizer's state in {loading.source.name} does not fit {optimizer.name}, "
            "and is not loaded."
        )
    else:
        warn(
            f"The optimizer's state in {loading.source.name} is not loaded, as {optimizer.name} "
            "is not built. To resume, call model.optimizer.build(model.trainable_weights) first."
        )


def _as_keras_2(
    optimizer: Optimizer, weights: Sequence[Variable], stored: list[Stored], order: Order
) -> tuple[list[Variable], list[Stored]]:
    if not optimizer.built:
        return [optimizer.iterations], stored
    if isinstance(optimizer, Nadam):  # It lacks a variable, or defines it otherwise.
        return [], stored
    groups = optimizer._roles()
    if order == "keras 2":
        groups = [(role,) for roles in groups for role in roles]
    slots = _slots(optimizer, weights, groups)
    return keras_2_state(optimizer.iterations, slots, len(weights), stored)
