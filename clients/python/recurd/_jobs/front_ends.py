"""What jobs need of the library whose models are submitted."""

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
    seeds: Variables

    def everything(self) -> Variables:
        return self.weights | self.states | self.optimizer | self.seeds


def numbered(stem: str, variables: list[Any]) -> dict[str, Any]:
    return {f"{stem}/{index}".lstrip("/"): each for index, each in enumerate(variables)}


class FrontEnd(NamedTuple):
    inventory: Callable[[Any], Inventory]
    # Gives a model's Structure.
    structure: Callable[[Any], Any]
    # Takes a job's Description, the custom objects, and whether to compile the model.
    new_model: Callable[[Any, Any, bool], Any]
    # Readies a model for the variables of a Description, or says why it cannot take them. It may
    # return an object to stand for the model.
    prepare: Callable[[Any, Any], Any]
    # For a library that keeps its own tensors: it is called once the variables have been written.
    finish: Callable[[Any], None] | None = None


# By the format that marks the descriptions of their jobs. Each adds itself as it is imported.
front_ends: dict[str, FrontEnd] = {}
