"""Moves values between a file and variables, never many at once in this process."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from recurd._arrays import describe_non_finite
from recurd._files.source import Source
from recurd._reporting import warn
from recurd._tracer.context import invalidate_graphs
from recurd._tracer.placement import gather
from recurd._tracer.variable import Variable, read_variables, reset_variables, write_variables
from recurd._transport.interrupts import interrupt_deferred
from recurd._types import ELEMENT_BYTES, Array
from recurd.errors import InvalidArgumentError

if TYPE_CHECKING:
    from recurd._files.hdf5 import Stored  # `import recurd` does without h5py.

# A larger variable is a group of its own.
GROUP_BYTES = 16 << 20


def in_groups(variables: Sequence[Variable]) -> list[list[Variable]]:
    """If there are several, it places them: one that is not yet placed keeps its value here."""
    groups: list[list[Variable]] = []
    room = 0
    for variable in variables:
        size = variable.size * ELEMENT_BYTES
        if size > room or not groups:
            groups.append([])
            room = GROUP_BYTES
        groups[-1].append(variable)
        room -= size
    if len(groups) > 1:
        gather(list(dict.fromkeys(variables)))
    return groups


def values_of(variables: Sequence[Variable]) -> Iterator[Array]:
    for group in in_groups(variables):
        yield from read_variables(group)


def write_in_groups(
    variables: Sequence[Variable], read: Callable[[list[Variable]], Sequence[Array]]
) -> None:
    groups = in_groups(variables)
    # Ctrl-C between two groups would leave a mixture.
    with interrupt_deferred() if len(groups) > 1 else contextlib.nullcontext():
        for group in groups:
            write_variables(group, read(group))


def restart_seeds(states: Sequence[Variable]) -> None:
    """After they are written. A step's random operations hold the seeds that they began with."""
    for state, value in zip(states, read_variables(states)):
        if not state.first or state.first()[0] != value[0]:
            state.first = value.view
            invalidate_graphs()


class Loading:
    """What a file has for a model. Nothing is set until all of it is known to be sound."""

    def __init__(self, source: Source, skip_mismatch: bool = False) -> None:
        self.source = source
        self.values: dict[Variable, Stored] = {}
        self._skip_mismatch = skip_mismatch

    def mismatch(self, detail: str) -> None:
        """Fails, unless mismatches are to be skipped."""
        if not self._skip_mismatch:
            raise InvalidArgumentError(
                f"{self.source.name} does not fit the model: {detail}",
                "Build the model as it was saved, or give skip_mismatch=True to load_weights.",
            )
        warn(f"Part of {self.source.name} is skipped: {detail}.")

    def apply(self) -> None:
        for variable, stored in self.values.items():
            flaw = describe_non_finite(variable.path, stored.read())
            if flaw:
                raise InvalidArgumentError(
                    f"In {self.source.name}, {flaw}", "Load a file from before training diverged."
                )
        if not self.source.lacks_structure:  # The model is new, so its values are not worth making.
            reset_variables(list(self.values))
        write_in_groups(list(self.values), lambda group: [self.values[x].read() for x in group])
