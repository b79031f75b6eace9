"""What fetching a job needs of the library whose model was submitted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from recurd._tracer.variable import Variable

Variables = dict[str, Variable]


class Inventory(NamedTuple):
    """A model's variables, under paths that do not depend on the names of its layers."""

    weights: Variables
    states: Variables
    optimizer: Variables

    def everything(self) -> Variables:
        return self.weights | self.states | self.optimizer


def numbered(stem: str, variables: list[Variable]) -> Variables:
    return {f"{stem}/{index}".lstrip("/"): each for index, each in enumerate(variables)}


class FrontEnd(NamedTuple):
    """`format` marks the descriptions of its jobs."""

    format: str
    model_class: type
    inventory: Callable[[Any], Inventory]
    # Takes a job's Description, the custom objects, and whether to compile it.
    new_model: Callable[[Any, Any, bool], Any]
    # Readies a model for the variables of a Description, or says why it cannot take them.
    prepare: Callable[[Any, Any], None]
    # Takes a ModelCheckpoint, the number of an epoch counted from 1, and that epoch's logs.
    checkpoint_path: Callable[[Any, int, dict[str, Any]], Any]
    # False for a format that only earlier releases wrote.
    submits: bool = True


# By format. Each adds itself as it is imported.
front_ends: dict[str, FrontEnd] = {}


def front_end_of(model: object) -> FrontEnd | None:
    return next(
        (x for x in front_ends.values() if x.submits and isinstance(model, x.model_class)), None
    )


def inventory_of(model: object) -> Inventory:
    front_end = front_end_of(model)
    assert front_end
    return front_end.inventory(model)
