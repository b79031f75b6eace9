"""Which workspace each variable lives in.

A graph can name the variables of one workspace only, so those of models that share a layer are
brought together. A variable keeps its home alive, and not the reverse: the workspace is deleted as
soon as the last of them is dropped.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from recurd._remote.connection import Connection
from recurd._remote.discovery import current_connection
from recurd._remote.workspace import Workspace
from recurd._types import ELEMENT_BYTES, Array, TensorType
from recurd.errors import AbortedError, Error

if TYPE_CHECKING:
    from recurd._variable import Variable

# The daemon cannot delete one variable. Beyond this much waste, the others move to a new home.
_MAX_VACANT_NAMES = 1024
_MAX_VACANT_BYTES = 1 << 20
# The daemon allows 128, and a number may have to be added.
_MAX_NAME_BYTES = 116

_lock = threading.RLock()
_scratch: tuple[Connection, Home] | None = None


def daemon_name(name: str) -> str:
    """The nearest to `name` that the daemon accepts."""
    plain = name.replace(":", "_")
    if not plain.isprintable():
        plain = "".join(each if each.isprintable() else "_" for each in plain)
    return plain.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore").lstrip("_") or "unnamed"


class Home:
    def __init__(self) -> None:
        self.workspace = Workspace()
        self._types: dict[str, TensorType] = {}
        self._residents: weakref.WeakValueDictionary[str, Variable] = weakref.WeakValueDictionary()
        # The loss that is being made good, and the weights that have yet to be given again.
        self._mending: Error | None = None
        self._outdated: set[str] = set()

    @property
    def live_bytes(self) -> int:
        return sum(each.size for each in self._residents.values()) * ELEMENT_BYTES

    def admit(self, variable: Variable) -> None:
        name = self._claim(variable)
        if variable._needs_first_value or not self.workspace.has_variable(name):
            self.workspace.add_variable(name, variable.type, variable.initial)
        variable.settle(self, name)

    def absorb(self, other: Home) -> None:
        """Copies all of another's variables. If that fails, they stay where they were."""
        movers = dict(other._residents)
        values = other.workspace.read(movers)
        names = [self._claim(variable) for variable in movers.values()]
        try:
            for name in names:
                self.workspace.add_variable(name, self._types[name], None)
            self.workspace.write(dict(zip(names, values)))
        except BaseException:
            for name in names:
                del self._residents[name]
            raise
        for name, variable in zip(names, movers.values()):
            variable.settle(self, name)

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
            if loss and loss is not self._mending:
                self._restore_all_but_weights()
                self._mending = loss
                self._outdated = {name for name, each in self._residents.items() if each.is_weight}
            workspace.loss = None
            try:
                workspace.write(values)
                self._outdated = self._outdated.intersection(self._residents) - values.keys()
            finally:
                if self._outdated and not workspace.loss:
                    workspace.loss = loss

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
        """A home that has only constants has lost nothing."""
        if self.workspace.loss and all(_is_known(each) for each in self._residents.values()):
            with self.workspace.lock:
                self._restore_all_but_weights()
                self.workspace.loss = None

    def _restore_all_but_weights(self) -> None:
        """Constants and the learning rate are as the program set them. With no snapshot, the
        optimizer starts afresh."""
        is_gone = self.workspace.is_gone
        if is_gone:
            self.workspace.replace()
        for name, variable in self._residents.items():
            if _is_known(variable):
                given = None if variable.is_zero or not variable.given else variable.given[1]
                self.workspace.add_variable(name, variable.type, given)
            elif is_gone and not variable.is_weight:
                self.workspace.add_variable(name, variable.type, variable.first)

    def is_wasteful(self, arrivals: Sequence[Variable]) -> bool:
        """Whether too much would stay vacant, even after these had taken what places they can."""
        wanted = {(daemon_name(each.path), each.type) for each in arrivals}
        vacant = [
            kind.size * ELEMENT_BYTES
            for name, kind in self._types.items()
            if name not in self._residents and (name.rsplit("#", 1)[0], kind) not in wanted
        ]
        most_bytes = max(_MAX_VACANT_BYTES, self.live_bytes)
        return len(vacant) > _MAX_VACANT_NAMES or sum(vacant) > most_bytes

    def _claim(self, variable: Variable) -> str:
        """Takes the place of a dropped namesake if there is one, as after a second `compile`."""
        name = stem = daemon_name(variable.path)
        number = 1
        while name in self._residents or self._types.get(name, variable.type) != variable.type:
            number += 1
            name = f"{stem}#{number}"
        self._types[name], self._residents[name] = variable.type, variable
        return name


def _is_known(variable: Variable) -> bool:
    """Whether it is no weight, and the client has its latest value."""
    is_as_given = variable.given is not None and variable.given[0] == variable.version
    return not variable.is_weight and (variable.is_zero or is_as_given)


def gather(variables: Sequence[Variable], constants: Sequence[Variable] = ()) -> Home:
    """Puts them all in one home: that which already holds the most."""
    global _scratch
    with _lock:
        everyone = [*variables, *constants]
        homes = list(dict.fromkeys(each.home for each in everyone if each.home))
        arrivals = [each for each in everyone if not each.home]
        for each in homes:
            each.recover_if_stateless()
        if len(homes) == 1 and not arrivals:
            return homes[0]
        borrows = not homes and not variables
        if borrows:
            homes = [_scratch_home()]
        home = max(homes, key=lambda each: each.live_bytes, default=None)
        if not home or home.is_wasteful(arrivals):
            home = Home()
        for other in homes:
            if other is not home:
                home.absorb(other)
        for variable in arrivals:
            home.admit(variable)
        if borrows:
            _scratch = current_connection(), home
        return home


def _scratch_home() -> Home:
    """Where graphs without weights run."""
    if _scratch and _scratch[0] is current_connection() and not _scratch[1].workspace.loss:
        return _scratch[1]
    return Home()
