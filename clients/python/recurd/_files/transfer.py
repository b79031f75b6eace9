"""Moves values between a file and variables, never many at once in this process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from recurd._arrays import describe_non_finite
from recurd._files.source import Source
from recurd._reporting import warn
from recurd._tracer.placement import gather
from recurd._tracer.variable import Variable, read_variables, reset_variables, write_variables
from recurd._transport.interrupts import interrupt_deferred
from recurd._types import ELEMENT_BYTES, Array
from recurd.errors import InvalidArgumentError

if TYPE_CHECKING:
    from recurd._files.hdf5 import Stored  # `import recurd` does without h5py.

# A larger variable is a group of its own.
GROUP_BYTES = 16 << 20


def in_groups(variables: Iterable[Variable]) -> list[list[Variable]]:
    groups: list[list[Variable]] = []
    room = 0
    for variable in variables:
        size = variable.size * ELEMENT_BYTES
        if size > room or not groups:
            groups.append([])
            room = GROUP_BYTES
        groups[-1].append(variable)
        room -= size
    return groups


def values_of(variables: Sequence[Variable]) -> Iterator[Array]:
    groups = in_groups(variables)
    if len(groups) > 1:
        gather(list(dict.fromkeys(variables)))  # One that is not yet placed keeps its value here.
    for group in groups:
        yield from read_variables(group)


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

    def counts_agree(self, owner: str, weights: Sequence[Variable], stored: list[Stored]) -> bool:
        if len(weights) != len(stored):
            self.mismatch(
                f"layer {owner} has weights of shapes {[each.shape for each in weights]}, "
                f"and the file has {[each.shape for each in stored] or 'none'} for it"
            )
        return len(weights) == len(stored)

    def add(self, owner: str, values: dict[Variable, Stored]) -> None:
        """Takes all of these, or none."""
        for weight, stored in values.items():
            if weight.shape != stored.shape:
                self.mismatch(
                    f"{weight.name} of layer {owner} has shape {weight.shape}, "
                    f"and the file has shape {stored.shape}"
                )
                return
        self.values.update(values)

    def apply_at_once(self) -> None:
        """Holds all the values, and sets them in one call to the daemon."""
        self._check()
        with interrupt_deferred():
            write_variables(list(self.values), [each.read() for each in self.values.values()])

    def _check(self) -> None:
        for variable, stored in self.values.items():
            flaw = describe_non_finite(variable.path, stored.read())
            if flaw:
                raise InvalidArgumentError(
                    f"In {self.source.name}, {flaw}", "Load a file from before training diverged."
                )

    def apply(self, is_new: bool) -> None:
        """A model that `is_new` has no values worth computing."""
        self._check()
        groups = in_groups(self.values)
        if len(groups) > 1:
            if is_new:
                reset_variables(list(self.values))
            gather(list(self.values))  # One that is not yet placed would keep its value here.
        with interrupt_deferred():
            for group in groups:
                write_variables(group, [self.values[each].read() for each in group])
