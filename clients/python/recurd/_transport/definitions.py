"""The variables and graphs of a workspace, and which of them its daemon has yet to be given.

The workspace's lock guards both classes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable

from recurd._transport.rpc import AlreadyExistsError, Transport
from recurd._types import ELEMENT_BYTES, Array, TensorType
from recurd.errors import NotFoundError
from recurd.v1 import graph_pb2, service_pb2

InitialValue = Callable[[], Array]

_MAX_GRAPHS = 48  # The daemon keeps 64, and a lost reply can leave it one that we do not know.


class Variables:
    def __init__(self) -> None:
        self.types: dict[str, TensorType] = {}
        self.unwritten: dict[str, InitialValue] = {}
        self._undeclared: list[str] = []
        self._declaring: list[list[str]] = []
        # What was declared after the first variables, and may be missing from a snapshot.
        self._added: list[list[str]] = []
        self._added_values: dict[str, InitialValue] = {}
        self._has_declared = False

    @property
    def has_unsent(self) -> bool:
        return bool(self._undeclared or self._declaring or self.unwritten)

    @property
    def size_bytes(self) -> int:
        return sum(ELEMENT_BYTES * each.size for each in self.types.values())

    def add(self, name: str, kind: TensorType, initial: InitialValue | None) -> None:
        """It may exist already, and then loses any value that was waiting."""
        if name not in self.types:
            self.types[name] = kind
            self._undeclared.append(name)
        assert self.types[name] == kind
        if not initial:
            self.unwritten.pop(name, None)
            self._added_values.pop(name, None)
            return
        self.unwritten[name] = initial
        if self._has_declared:
            self._added_values[name] = initial

    def declare(self, transport: Callable[[], Transport], workspace_id: str) -> None:
        """Comes before any initial value is computed, so a model too large is refused at once."""
        if self._undeclared:
            if self._has_declared:
                self._added.append(self._undeclared)
            self._declaring.append(self._undeclared)
            self._undeclared, self._has_declared = [], True
        while self._declaring:
            names = self._declaring[0]
            request = service_pb2.CreateVariablesRequest(workspace_id=workspace_id)
            for name in names:
                request.variables.add(name=name, type=self.types[name].message())
            # They exist if only the reply was lost, or if the snapshot had them after all.
            with contextlib.suppress(AlreadyExistsError):
                transport().create_variables(request)
                for name in self._added_values.keys() & names:
                    self.unwritten.setdefault(name, self._added_values[name])
            del self._declaring[0]

    def doubt(self) -> None:
        """The workspace has gone back to a snapshot, which may predate some of them."""
        self._declaring += [each for each in self._added if each not in self._declaring]

    def start_afresh(self) -> None:
        """For a new workspace, which has none."""
        self._undeclared, self._declaring, self._added = list(self.types), [], []
        self._added_values.clear()
        self._has_declared = False


class Graphs:
    def __init__(self) -> None:
        # The ids of those that write a variable though they do not train.
        self.assigning: set[int] = set()
        # The least recently used comes first.
        self._ids: dict[Hashable, int] = {}
        self._stale: list[int] = []

    def find(self, key: Hashable) -> int:
        """0 if the daemon does not have it."""
        if graph_id := self._ids.pop(key, 0):
            self._ids[key] = graph_id
        return graph_id

    def create(
        self, transport: Transport, workspace_id: str, key: Hashable, graph: graph_pb2.Graph
    ) -> int:
        if len(self._ids) >= _MAX_GRAPHS:
            self._stale.append(self._ids.pop(next(iter(self._ids))))
        while self._stale:
            stale = service_pb2.DeleteGraphRequest(
                workspace_id=workspace_id, graph_id=self._stale.pop()
            )
            self.assigning.discard(stale.graph_id)
            with contextlib.suppress(NotFoundError):
                transport.delete_graph(stale)
        request = service_pb2.CreateGraphRequest(workspace_id=workspace_id, graph=graph)
        graph_id = self._ids[key] = transport.create_graph(request).graph_id
        if any(node.operation in ("assign", "increment") for node in graph.nodes):
            self.assigning.add(graph_id)
        return graph_id

    def doubt(self) -> None:
        """The workspace has gone back to a snapshot, which may have any of them or none."""
        self._stale += self._ids.values()
        self._ids.clear()
