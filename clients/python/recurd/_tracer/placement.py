"""Which workspace each variable is in.

A graph can name the variables of one workspace only, so those of models that share a layer are
brought together. A variable keeps its placement alive, and not the reverse: the workspace is
deleted as soon as the last of them is dropped.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from recurd._transport.connection import Connection
from recurd._transport.discovery import current_connection, lasting_connection
from recurd._transport.workspace import Workspace
from recurd._types import ELEMENT_BYTES, Array, TensorType
from recurd.errors import AbortedError, Error

if TYPE_CHECKING:
    from recurd._tracer.variable import Variable

# The daemon cannot delete one variable. Beyond this much waste, the others move to a new workspace.
_MAX_UNUSED_NAMES = 1024
_MAX_UNUSED_BYTES = 1 << 20
# The daemon allows 128, and a number may have to be added.
_MAX_NAME_BYTES = 116

_lock = threading.RLock()
_scratch: tuple[Connection, Placement] | None = None
_moves = 0


def moves() -> int:
    """It rises whenever variables have gone to another workspace."""
    return _moves


def daemon_name(name: str) -> str:
    """The nearest to `name` that the daemon accepts."""
    plain = name.replace(":", "_")
    if not plain.isprintable():
        plain = "".join(each if each.isprintable() else "_" for each in plain)
    return plain.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").lstrip("_") or "unnamed"


class Placement:
    """A workspace, and the variables that are in it under their names."""

    def __init__(self) -> None:
        self.workspace = Workspace()
        self._types: dict[str, TensorType] = {}
        self._variables: weakref.WeakValueDictionary[str, Variable] = weakref.WeakValueDictionary()
        # The loss that is being repaired, and the weights that have yet to be given again.
        self._repairing: Error | None = None
        self._outdated: set[str] = set()

    @property
    def live_bytes(self) -> int:
        return sum(each.size for each in self._variables.values()) * ELEMENT_BYTES

    def add(self, variable: Variable) -> None:
        name = self._claim(variable)
        if variable._needs_first_value or not self.workspace.has_variable(name):
            self.workspace.add_variable(name, variable.type, variable.initial)
        variable.bind(self, name)

    def merge(self, other: Placement) -> None:
        """Copies all of another's variables. If that fails, they stay where they were."""
        global _moves
        moved = dict(other._variables)
        values = other.workspace.read(moved)
        names = [self._claim(variable) for variable in moved.values()]
        try:
            for name in names:
                self.workspace.add_variable(name, self._types[name], None)
            self.workspace.write(dict(zip(names, values)))
        except BaseException:
            for name in names:
                del self._variables[name]
            raise
        # First, so that no graph goes on using the old copies after an interrupt.
        _moves += 1
        for name, variable in zip(names, moved.values()):
            variable.bind(self, name)

    def write(self, values: Mapping[str, Array]) -> None:
        """Also in a workspace that was lost, which can be used again once all its weights are."""
        workspace = self.workspace
        with workspace.lock:
            if not workspace.loss:
                try:
                    return workspace.write(values)
                except Error as failure:
                    if not isinstance(failure, AbortedError) and not workspace.loss:
                        raise
            workspace.look_for_loss()
            loss = workspace.loss
            if loss and loss is not self._repairing:
                self._restore_all_but_weights()
                self._repairing = loss
                self._outdated = {name for name, each in self._variables.items() if each.is_weight}
            workspace.loss = None
            try:
                workspace.write(values)
                self._outdated = self._outdated.intersection(self._variables) - values.keys()
            finally:
                if self._outdated and not workspace.loss:
                    workspace.loss = loss

    def reset(self, names: Sequence[str]) -> None:
        """Zeros count as given, like any other value, if the workspace is waiting for weights."""
        waiting = [x for x in names if self.workspace.loss and self._variables[x].is_weight]
        if waiting:
            self.write({x: np.zeros(self._types[x].shape, self._types[x].dtype) for x in waiting})
        self.workspace.reset(names)

    def accept_rollback(self) -> None:
        workspace = self.workspace
        with workspace.lock:
            workspace.look_for_loss()
            if isinstance(workspace.loss, AbortedError):
                self._restore_all_but_weights()
                workspace.loss, self._outdated = None, set()
            elif workspace.loss:
                raise type(workspace.loss)(workspace.loss.cause, workspace.loss.remedy)

    def recover_if_stateless(self) -> None:
        """A placement that has only constants has lost nothing."""
        if self.workspace.loss and all(_is_known(each) for each in self._variables.values()):
            with self.workspace.lock:
                self._restore_all_but_weights()
                self.workspace.loss = None

    def _restore_all_but_weights(self) -> None:
        """Constants and the learning rate are as the program set them. With no snapshot, the
        optimizer starts afresh."""
        is_gone = self.workspace.is_gone
        if is_gone:
            self.workspace.replace()
        for name, variable in self._variables.items():
            if _is_known(variable):
                given = None if variable.is_zero or not variable.given else variable.given[1]
                self.workspace.add_variable(name, variable.type, given)
            elif is_gone and not variable.is_weight:
                self.workspace.add_variable(name, variable.type, variable.first)

    def is_wasteful(self, unplaced: Sequence[Variable]) -> bool:
        """Whether too much would stay unused, even after these had taken what places they can."""
        wanted = {(daemon_name(each.path), each.type) for each in unplaced}
        unused = [
            kind.size * ELEMENT_BYTES
            for name, kind in self._types.items()
            if name not in self._variables and (name.rsplit("#", 1)[0], kind) not in wanted
        ]
        is_large = sum(unused) > _MAX_UNUSED_BYTES and sum(unused) > self.live_bytes
        return is_large or len(unused) > _MAX_UNUSED_NAMES

    def _claim(self, variable: Variable) -> str:
        """Takes the place of a dropped namesake if there is one, as after a second `compile`."""
        name = stem = daemon_name(variable.path)
        number = 1
        while name in self._variables or self._types.get(name, variable.type) != variable.type:
            number += 1
            name = f"{stem}#{number}"
        self._types[name], self._variables[name] = variable.type, variable
        return name


def _is_known(variable: Variable) -> bool:
    """Whether it is no weight, and the client has its latest value."""
    is_as_given = variable.given is not None and variable.given[0] == variable.version
    return not variable.is_weight and (variable.is_zero or is_as_given)


def gather(variables: Sequence[Variable], constants: Sequence[Variable] = ()) -> Placement:
    """Puts them all in one placement: that which already holds the most."""
    global _scratch
    with _lock:
        wanted = [*variables, *constants]
        placements = list(dict.fromkeys(each.placement for each in wanted if each.placement))
        unplaced = [each for each in wanted if not each.placement]
        for each in placements:
            each.recover_if_stateless()
        if len(placements) == 1 and not unplaced:
            return placements[0]
        borrows = not placements and not variables
        if borrows:
            placements = [_scratch_placement()]
        placement = next(iter(placements), None)
        if len(placements) > 1:
            placement = max(placements, key=lambda each: each.live_bytes)
        if not placement or placement.is_wasteful(unplaced):
            placement = Placement()
        for other in placements:
            if other is not placement:
                placement.merge(other)
        for variable in unplaced:
            placement.add(variable)
        if borrows:
            _scratch = current_connection(), placement
        return placement


def gather_for_job(variables: Sequence[Variable]) -> Placement:
    """As `gather`, on a daemon that outlasts this program. They leave a private one for good."""
    global _scratch
    with _lock:
        placement = gather(variables)
        workspace = placement.workspace
        if workspace.is_created and not workspace.connection().is_private:
            return placement
        connection = lasting_connection()
        if _scratch and _scratch[0] is not connection:
            _scratch = None  # It would keep the private daemon running.
        if not workspace.is_created:
            return placement
        moved = Placement()
        moved.merge(placement)
        return moved


def _scratch_placement() -> Placement:
    """Where graphs without weights run."""
    if _scratch and _scratch[0] is current_connection() and not _scratch[1].workspace.loss:
        return _scratch[1]
    return Placement()
