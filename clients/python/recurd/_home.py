"""Which workspace each variable lives in.

A graph can name the variables of one workspace only, so those of models that share a layer are
brought together. A variable keeps its home alive, and not the reverse: the workspace is deleted as
soon as the last of them is dropped.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING

from recurd._remote.connection import Connection
from recurd._remote.discovery import current_connection
from recurd._remote.workspace import Workspace
from recurd._types import ELEMENT_BYTES, TensorType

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


def gather(variables: Sequence[Variable], constants: Sequence[Variable] = ()) -> Home:
    """Puts them all in one home: that which already holds the most."""
    global _scratch
    with _lock:
        everyone = [*variables, *constants]
        homes = list(dict.fromkeys(each.home for each in everyone if each.home))
        arrivals = [each for each in everyone if not each.home]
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
    return _scratch[1] if _scratch and _scratch[0] is current_connection() else Home()
