"""A model's variables and graphs on the daemon. Nothing is sent until it is needed."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Callable

import numpy as np

from recurd._remote.connection import Connection
from recurd._remote.discovery import current_connection
from recurd._remote.rpc import AlreadyExistsError
from recurd._remote.stream import ArrayFiller, Stream, check_position
from recurd._types import FLOAT32, Array, TensorType
from recurd.errors import AbortedError, NotFoundError
from recurd.v1 import graph_pb2, service_pb2
from recurd.v1.stream_pb2 import Command, VariableNames

InitialValue = Callable[[], Array]


class Workspace:
    """It refers to no layer or model, so dropping those deletes it without waiting for a cycle."""

    def __init__(self) -> None:
        self.id = ""
        self.device_name = ""
        self._connection: Connection | None = None
        self._lock = threading.RLock()
        self._types: dict[str, TensorType] = {}
        self._undeclared: list[str] = []
        self._declaring: list[list[str]] = []
        # What was declared after the first variables, and may be missing from a snapshot.
        self._added: list[list[str]] = []
        self._added_values: dict[str, InitialValue] = {}
        self._has_variables = False
        self._unwritten: dict[str, InitialValue] = {}
        self._graphs: dict[Hashable, int] = {}
        self._stale_graphs: list[int] = []
        # Resets wait for the next stream: a loop of fit and reset_states makes one call a turn.
        self._unsent_resets: set[str] = set()
        self._unconfirmed_resets: set[str] = set()
        self._resets_sequence = 0
        self._applied = 0
        self._position_known = True

    def add_variable(self, name: str, kind: TensorType, initial: InitialValue | None) -> None:
        """Adds a variable, or starts an existing one afresh. With no `initial` it holds zeros."""
        with self._lock:
            if name in self._types:
                assert self._types[name] == kind
                self._unsent_resets.add(name)
            else:
                self._types[name] = kind
                self._undeclared.append(name)
            if initial:
                self._unwritten[name] = initial
                if self._has_variables:
                    self._added_values[name] = initial

    def reset(self, names: Iterable[str]) -> None:
        with self._lock:
            self._unsent_resets.update(names)

    def read(self, names: Iterable[str]) -> list[Array]:
        arrays = []
        with self.stream() as stream:
            # A command each, so that the daemon stages one variable at a time.
            for name in names:
                array = np.empty(self._types[name].shape, self._types[name].dtype)
                stream.expect(array.nbytes, ArrayFiller(array))
                stream.send(Command(read_variables=VariableNames(names=[name])))
                arrays.append(array)
        return arrays

    def write(self, values: Mapping[str, Array]) -> None:
        """Sets all the variables or none."""
        with self.stream(overwriting=values) as stream:
            self._send_values(stream, values)

    def graph_id(self, key: Hashable, build: Callable[[], graph_pb2.Graph]) -> int:
        """The daemon's number for the graph known by `key`, which `build` makes the first time."""
        with self._lock, self._accepting_rollback():
            if key not in self._graphs:
                graph = build()
                transport = self._declare().transport()
                while self._stale_graphs:
                    stale = service_pb2.DeleteGraphRequest(
                        workspace_id=self.id, graph_id=self._stale_graphs.pop()
                    )
                    with contextlib.suppress(NotFoundError):
                        transport.delete_graph(stale)
                request = service_pb2.CreateGraphRequest(workspace_id=self.id, graph=graph)
                self._graphs[key] = transport.create_graph(request).graph_id
            return self._graphs[key]

    def forget_graphs(self) -> None:
        with self._lock:
            self._stale_graphs += self._graphs.values()
            self._graphs.clear()

    @property
    def settled(self) -> bool:
        """Whether no command is waiting or in doubt, so that a unary call cannot overtake one."""
        return self._position_known and not (self._unsent_resets or self._unwritten)

    def predict(self, graph_id: int, batch: Array) -> bytes:
        """Runs one small batch in a single round trip. The workspace must be settled."""
        kind = TensorType(FLOAT32, batch.shape).message()
        with self._lock, self._accepting_rollback():
            transport = self._declare().transport()
            request = service_pb2.PredictRequest(workspace_id=self.id, graph_id=graph_id)
            request.inputs.append(graph_pb2.Tensor(type=kind, data=batch.tobytes()))
            response = transport.predict(request)
            check_position(response.applied, self._applied)
            return response.outputs[0].data

    @contextlib.contextmanager
    def _accepting_rollback(self) -> Iterator[None]:
        """Once the user has been told of a crash, any position is taken without a second error."""
        try:
            yield
        except AbortedError:
            self._applied, self._position_known = 0, False
            # The snapshot that it went back to may predate the graphs, and some variables.
            self.forget_graphs()
            self._declaring += self._added
            raise

    @contextlib.contextmanager
    def stream(self, overwriting: Iterable[str] = ()) -> Iterator[Stream]:
        """A stream that is up to date. Leaving the block waits for all its commands."""
        with self._lock, self._accepting_rollback():
            connection = self._declare()
            if not self._position_known:
                self._relearn_position(connection)
            if self._unwritten.keys() - overwriting:
                with self._numbered_stream(connection) as stream:
                    for name, initial in self._unwritten.items():
                        self._send_values(stream, {name: initial()})
                self._unwritten.clear()
            with self._numbered_stream(connection) as stream:
                yield stream
            self._unwritten.clear()

    @contextlib.contextmanager
    def _numbered_stream(self, connection: Connection) -> Iterator[Stream]:
        with self._open(connection) as stream:
            # Stays false however the block is left early: an error, a lost connection, Ctrl-C.
            self._position_known = False
            self._resets_sequence = stream.last_sequence + 1
            self._unconfirmed_resets, self._unsent_resets = self._unsent_resets, set()
            if self._unconfirmed_resets:
                names = VariableNames(names=sorted(self._unconfirmed_resets))
                stream.send(Command(reset_variables=names))
            yield stream
            stream.finish()
            self._unconfirmed_resets = set()
            self._applied, self.device_name = stream.last_sequence, stream.device_name
            self._position_known = True

    def _relearn_position(self, connection: Connection) -> None:
        with self._open(connection) as stream:
            stream.finish()
        if stream.applied < self._resets_sequence:
            self._unsent_resets |= self._unconfirmed_resets
        self._unconfirmed_resets = set()
        self._applied = stream.applied
        self._position_known = True

    def _open(self, connection: Connection) -> contextlib.closing[Stream]:
        return contextlib.closing(Stream(connection, self.id, self._applied))

    def _declare(self) -> Connection:
        """Comes before any initial value is computed, so a model too large is refused at once."""
        connection = self._connection or self._create()
        if self._undeclared:
            if self._has_variables:
                self._added.append(self._undeclared)
            self._declaring.append(self._undeclared)
            self._undeclared, self._has_variables = [], True
        while self._declaring:
            names = self._declaring[0]
            request = service_pb2.CreateVariablesRequest(workspace_id=self.id)
            for name in names:
                request.variables.add(name=name, type=self._types[name].message())
            # They exist if only the reply was lost, or if the snapshot had them after all.
            with contextlib.suppress(AlreadyExistsError):
                connection.transport().create_variables(request)
                for name in self._added_values.keys() & names:
                    self._unwritten.setdefault(name, self._added_values[name])
            del self._declaring[0]
        return connection

    def _create(self) -> Connection:
        connection = current_connection()
        transport = connection.transport()
        # The memory of a model dropped a moment ago may be needed for this one.
        connection.leases.wait_for_deletions()
        workspace = transport.create_workspace(service_pb2.CreateWorkspaceRequest()).workspace
        connection.leases.hold(workspace)
        weakref.finalize(self, connection.leases.drop, workspace.id).atexit = False
        self.id, self._connection = workspace.id, connection
        return connection

    def _send_values(self, stream: Stream, values: Mapping[str, Array]) -> None:
        arrays = (np.ascontiguousarray(values[name], self._types[name].dtype) for name in values)
        stream.send(Command(write_variables=VariableNames(names=list(values))), arrays)
