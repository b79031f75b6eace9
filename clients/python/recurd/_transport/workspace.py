"""A model's variables and graphs on the daemon. Nothing is sent until it is needed."""

from __future__ import annotations

import contextlib
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from recurd._arrays import converted_blocks
from recurd._text import plain
from recurd._transport import garbage, rollback
from recurd._transport.connection import Connection
from recurd._transport.definitions import Graphs, InitialValue, Variables
from recurd._transport.discovery import current_connection
from recurd._transport.link_commands import MAX_VARIABLES, LinkCommand
from recurd._transport.links import IDLE_SECONDS, Link, Links
from recurd._transport.predictions import StepFormat
from recurd._transport.results import ArrayReceiver, array_of
from recurd._transport.rpc import AlreadyExistsError, ConnectionLostError, Transport, is_transient
from recurd._transport.session import Session
from recurd._transport.stream import (
    NO_DATASETS,
    Datasets,
    Stream,
    check_position,
    say_notices,
)
from recurd._types import ELEMENT_BYTES, Array, TensorType
from recurd.errors import AbortedError, Error, UnsupportedError
from recurd.v1 import graph_pb2, service_pb2
from recurd.v1.stream_pb2 import Batches, Command, VariableNames

_MAX_FORMATS = 64
_LARGE_BYTES = 8 << 20
# Training takes several times the weights' memory. Dropped models may stay in a small part of it.
_TRAINING_FACTOR, _GARBAGE_SHARE = 8, 1 / 4
_GROUP_BYTES = 256 << 10
_GROUP_VARIABLES = 100
_MAX_REMEMBERED_BYTES = 8 << 20


def _is_short_of_room(transport: Transport, weight_bytes: int) -> bool:
    """Asking takes far less time than a collection of garbage."""
    status = transport.get_status(service_pb2.GetStatusRequest())
    for store in (status.host_memory, *(each.memory for each in status.devices)):
        used = store.used_bytes - sum(each.bytes for each in store.uses if each.name == "spare")
        if used + _TRAINING_FACTOR * weight_bytes > _GARBAGE_SHARE * store.limit_bytes:
            return True
    return False


class Workspace:
    """It refers to no layer or model, and is deleted on the daemon when it is dropped."""

    def __init__(self) -> None:
        self.id = ""
        self.device_name = ""
        self.lock = threading.RLock()
        # The session whose stream is open.
        self.holder: Session | None = None
        self._connection: Connection | None = None
        self._variables, self._graphs = Variables(), Graphs()
        # Resets wait for the next command: a loop of fit and reset_states makes one call a turn.
        self._unsent_resets: set[str] = set()
        self._unconfirmed_resets: deque[tuple[int, set[str]]] = deque()
        self._applied = 0
        self._predicted_at = -math.inf
        self._formats: dict[Hashable, StepFormat] = {}
        self._position_known = True
        # No command after this one has changed a variable.
        self._changed_at: float = 0
        # Once changes are known to be lost, every use raises this, until the owner clears it.
        self.loss: Error | None = None
        self.is_gone = self._is_copy = False

    @staticmethod
    def existing(connection: Connection, workspace_id: str) -> Workspace:
        """One that the daemon made, to be read. The caller deletes it."""
        found = Workspace()
        found.id, found._connection, found._position_known = workspace_id, connection, False
        found._is_copy = True
        return found

    def add_variable(self, name: str, kind: TensorType, initial: InitialValue | None) -> None:
        """Adds a variable, or starts an existing one afresh. With no `initial` it holds zeros."""
        with self.lock:
            if initial:
                self._unsent_resets.discard(name)
            elif self.has_variable(name):
                self._unsent_resets.add(name)
            self._variables.add(name, kind, initial)

    def has_variable(self, name: str) -> bool:
        return name in self._variables.types

    def reset(self, names: Iterable[str]) -> None:
        with self.lock:
            self._unsent_resets.update(names)

    def read(self, names: Iterable[str]) -> list[Array]:
        """A crash that has lost nothing does not fail it."""
        names = list(names)
        try:
            return self._read_on_link(names) or self._read(names)
        except AbortedError:
            self.look_for_loss()
            if self.loss:
                raise
        return self._read(names)

    def write(self, values: Mapping[str, Array]) -> None:
        """Sets all the variables or none."""
        if self._write_on_link(values):
            return
        with self._session() as session:
            session.send(*self._writing(values))
            session.finish(may_keep=True)
            for name in values:
                self._variables.unwritten.pop(name, None)

    def graph_id(self, key: Hashable, build: Callable[[], graph_pb2.Graph]) -> int:
        """The daemon's number for the graph known by `key`, which `build` makes the first time."""
        with self.lock:
            self._refuse_if_lost()
            return self._graphs.find(key) or self._create_graph(key, build())

    def run(
        self,
        graph_id: int,
        inputs: Sequence[Array],
        *,
        trains: bool = False,
        repeatable: bool = False,
    ) -> list[Array]:
        """One step of a graph; in a single round trip, if it is small and does not train.

        If it is `repeatable` it writes no variable, so running it twice does no harm.
        """
        with self.lock:
            self._suspend_session()
            self._refuse_if_lost()
            in_doubt = self.has_unsent_variables or self._unsent_resets or not self._position_known
            may_have_run = False
            step = self._format_for(graph_id, inputs)
            # A Predict call would end a kept stream, which is as quick.
            has_stream = self._connection and self._connection._transport.kept.has(self.id)
            if not trains and not in_doubt and not has_stream and step.suits_predict:
                try:
                    return self._predict(step, inputs, repeatable)
                except UnsupportedError:
                    # It is too large or too long for that call, so it was not run.
                    step.suits_predict = False
                except (ConnectionLostError, AlreadyExistsError):
                    if repeatable:
                        raise
                    may_have_run = True
            types = step.types
            batches = Batches(graph_id=graph_id, steps=1, inputs=[kind.message() for kind in types])
            command = Command(train=batches) if trains else Command(evaluate=batches)
            receiver = ArrayReceiver()
            receiver.is_repeatable = repeatable

            def data() -> Iterator[Array]:
                for array, kind in zip(inputs, types):
                    yield from converted_blocks(array, kind.dtype)

            if may_have_run:
                self._take_over([command], data(), receiver)
            elif not self._run_on_link(command, data, inputs, receiver):
                with self._session() as session:
                    session.send(command, data(), receiver)
            return receiver.arrays()

    @property
    def is_created(self) -> bool:
        return self._connection is not None

    def connection(self) -> Connection:
        with self.lock:
            return self._connection or self._create(current_connection())

    def shares_memory(self) -> bool:
        """Whether batches can be expected to reach it through shared memory."""
        with self.lock, self._noting_failure():
            connection = self.connection()
            links = connection.links
            if links.is_usable and not links.has_opened:
                connection._service().persist(partial(links.check, self.id, may_open=True))
            return links.is_usable

    def look_for_loss(self) -> None:
        """Asks the daemon, and sets `loss` if there is one."""
        with self.lock:
            self._suspend_session()
            # The first answer may only report a worker's death.
            for is_last in (False, True):
                try:
                    with self._noting_failure():
                        self._relearn_position(self.connection())
                    return
                except Error as failure:
                    if self.is_gone or (self.loss and failure.cause == self.loss.cause):
                        return
                    if is_last or not isinstance(failure, AbortedError):
                        raise

    def replace(self) -> None:
        """Takes a new workspace for one that is gone. Its variables hold zeros."""
        with self.lock:
            old, connection = self.id, self.connection()
            self._create(connection)
            connection.leases.drop(old)
            self._variables.start_afresh()
            self._graphs, self.is_gone = Graphs(), False
            self._unconfirmed_resets.clear()
            self._applied, self._changed_at, self._position_known = 0, 0, True

    # What follows is for sessions, which hold the lock.

    @property
    def has_unsent_variables(self) -> bool:
        return self._variables.has_unsent

    @property
    def has_unsent_resets(self) -> bool:
        return bool(self._unsent_resets)

    def open_stream(
        self, holder: Session, datasets: Datasets, overwriting: Iterable[str]
    ) -> Stream:
        """A stream to variables that are up to date, but for resets and those in `overwriting`."""
        self._suspend_session()
        self._refuse_if_lost()
        connection = self._declare()
        if not self._position_known:
            self._relearn_position(connection)
        if self._variables.unwritten.keys() - overwriting:
            with contextlib.closing(self._stream(connection)) as stream:
                self._changed_at = math.inf
                for name, initial in self._variables.unwritten.items():
                    stream.send(*self._writing({name: initial()}))
                stream.finish()
            self._variables.unwritten.clear()
            self.note_finished(stream)
        self.holder = holder
        return self._kept_stream(connection, datasets) or self._stream(connection, datasets)

    def send_resets(self, stream: Stream) -> None:
        if self._unsent_resets:
            self._confirm_resets(stream.applied)
            stream.send(self._resetting(stream.last_sequence + 1))

    def note_command(self, last_sequence: int, command: Command) -> None:
        """Before it is sent. One that changes variables may grow, so its end is not yet known."""
        only_reads = command.HasField("read_variables") or (
            command.HasField("evaluate") and command.evaluate.graph_id not in self._graphs.assigning
        )
        self._changed_at = min(self._changed_at, last_sequence) if only_reads else math.inf

    def note_finished(self, stream: Stream) -> None:
        self._confirm_resets(stream.applied)
        self._applied, self.device_name = stream.applied, stream.device_name
        self._position_known = True

    def note_seen(self, stream: Stream) -> None:
        """However the stream ended, going back from here would be a crash."""
        self._applied = max(self._applied, stream.applied)

    def note_failure(self, failure: BaseException) -> None:
        """It raises a better error in place of one that is only a symptom."""
        if self._is_copy:
            return
        if isinstance(failure, Error) and rollback.is_gone(failure):
            if not self.is_gone:
                self.loss, self.is_gone = rollback.gone(failure), True
            self._refuse_if_lost()
        is_symptom = rollback.is_sign_of_crash(failure) and not self.loss
        if is_symptom or isinstance(failure, AbortedError):
            self._position_known = False
            self._doubt_definitions()
        if is_symptom:
            self.look_for_loss()
            self._refuse_if_lost()
            raise rollback.nothing_lost() from None

    def _doubt_definitions(self) -> None:
        self._graphs.doubt()
        self._variables.doubt()

    def _refuse_if_lost(self) -> None:
        # A new error each time, since a traceback would keep the model alive.
        if self.loss:
            raise type(self.loss)(self.loss.cause, self.loss.remedy) from None

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Error as failure:
            self.note_failure(failure)
            raise

    @contextlib.contextmanager
    def _session(self) -> Iterator[Session]:
        with self.lock, Session() as session:
            session.use(self)
            yield session

    def _read_on_link(self, names: list[str]) -> list[Array] | None:
        with self.lock:
            if not (link := self._link_for(names)):
                return None
            sequence, written = link.written
            if sequence == self._applied and written.keys() >= set(names) and not link.has_ended():
                self.connection().links.keep(self.id, link)
                return [written[name].copy() for name in names]
            self._changed_at = min(self._changed_at, self._applied)
            arrays: list[Array] = []
            types = [self._variables.types[name] for name in names]
            self._transfer(link, lambda call: arrays.extend(call.read(names, types)))
            return arrays

    def _write_on_link(self, values: Mapping[str, Array]) -> bool:
        names = list(values)
        with self.lock:
            if not (link := self._link_for(names)):
                return False
            self._changed_at, link.written = math.inf, (0, {})
            total = ELEMENT_BYTES * sum([each.size for each in values.values()])
            if total > _MAX_REMEMBERED_BYTES:
                blocks = self._blocks(values)
                return self._transfer(link, lambda call: call.write(names, blocks, total))

            def write(call: LinkCommand) -> None:
                copies = {
                    x: np.array(values[x], self._variables.types[x].dtype, order="C") for x in names
                }
                call.write(names, copies.values(), total)
                link.written = call.last_sequence, copies

            return self._transfer(link, write)

    def _run_on_link(
        self,
        command: Command,
        data: Callable[[], Iterable[Array]],
        inputs: Sequence[Array],
        receiver: ArrayReceiver,
    ) -> bool:
        if len(self._unsent_resets) > MAX_VARIABLES or not (link := self._idle_link()):
            return False
        resets = [self._resetting(self._applied + 1)] if self._unsent_resets else []
        self.note_command(self._applied + len(resets), command)
        commands, total = [*resets, command], ELEMENT_BYTES * sum([each.size for each in inputs])
        if not self._on_link(link, lambda call: call.run(commands, data(), total, receiver)):
            self._take_over(commands, data(), receiver)
        return True

    def _link_for(self, names: list[str]) -> Link | None:
        is_usual = 0 < len(names) <= MAX_VARIABLES and self._variables.types.keys() >= set(names)
        return self._idle_link() if is_usual and not self._unsent_resets else None

    def _idle_link(self) -> Link | None:
        """The last call's link, unless something else has to be sent or learnt first."""
        is_due = self.holder or self.has_unsent_variables or not self._position_known
        if is_due or self.loss or not self._connection:
            return None
        try:
            self._connection._service()
            return self._connection.links.take(self.id, may_open=False)
        except Error as failure:
            self.note_failure(failure)
            if not is_transient(failure):
                raise
        return None

    def _on_link(self, link: Link, work: Callable[[LinkCommand], None]) -> bool:
        """False if a stream has to find out how far it got."""
        connection, self._position_known = self.connection(), False
        try:
            call = LinkCommand(link, self.id, self._applied, partial(say_notices, connection))
            work(call)
        except BaseException as failure:
            link.close()
            if isinstance(failure, Error) and is_transient(failure):
                return False
            self.note_failure(failure)
            raise
        connection.links.keep(self.id, link)
        self._confirm_resets(call.last_sequence)
        self._applied, self._position_known = call.last_sequence, True
        return True

    def _transfer(self, link: Link, work: Callable[[LinkCommand], None]) -> bool:
        """False if it is left to a stream. Reading or writing twice does no harm."""
        applied = self._applied
        if self._on_link(link, work):
            return True
        self.look_for_loss()
        if self._applied < applied:
            self._doubt_definitions()
        return False

    def _resetting(self, sequence: int) -> Command:
        """The command for the unsent resets, which is about to be sent under that number."""
        names, self._unsent_resets = self._unsent_resets, set()
        self._unconfirmed_resets.append((sequence, names))
        self._changed_at = math.inf
        return Command(reset_variables=VariableNames(names=sorted(names)))

    def _read(self, names: Iterable[str]) -> list[Array]:
        receivers = []
        with self._session() as session:
            for group in self._in_small_groups(names):
                receivers.append(ArrayReceiver())
                receivers[-1].is_repeatable = True
                session.send(Command(read_variables=VariableNames(names=group)), (), receivers[-1])
        return [array for receiver in receivers for array in receiver.arrays()]

    def _in_small_groups(self, names: Iterable[str]) -> Iterator[list[str]]:
        """The arrays of a command share their memory, so each large variable has its own."""
        group: list[str] = []
        total = 0
        for name in names:
            size = (
                ELEMENT_BYTES * self._variables.types[name].size
                if name in self._variables.types
                else _GROUP_BYTES
            )
            if group and (total + size > _GROUP_BYTES or len(group) == _GROUP_VARIABLES):
                yield group
                group, total = [], 0
            group.append(name)
            total += size
        if group:
            yield group

    def _suspend_session(self) -> None:
        if self.holder:
            self.holder.suspend()

    def _stream(self, connection: Connection, datasets: Datasets = NO_DATASETS) -> Stream:
        stream = Stream(connection, self.id, self._applied, datasets)
        # Stays false however the stream ends early: an error, a lost connection, Ctrl-C.
        self._position_known = False
        return stream

    def _kept_stream(self, connection: Connection, datasets: Datasets) -> Stream | None:
        stream = connection._service().kept.take(self.id)
        # Only a stream's first message can name data sets.
        if stream and not datasets.ids and stream.applied == self._applied and stream.resume():
            self._position_known = False
            return stream
        if stream:
            stream.close()
        return None

    def _confirm_resets(self, applied: int) -> None:
        """Not the very last command: until another follows, it can be repeated."""
        while self._unconfirmed_resets and self._unconfirmed_resets[0][0] < applied:
            self._unconfirmed_resets.popleft()

    def _relearn_position(self, connection: Connection) -> None:
        needed, self._position_known = min(self._changed_at, self._applied), False
        with contextlib.closing(Stream(connection, self.id, 0, NO_DATASETS)) as stream:
            stream.finish()
        self._confirm_resets(stream.applied)
        for sequence, names in self._unconfirmed_resets:
            self._unsent_resets |= names - self._variables.unwritten.keys()
            # A fit begins by zeroing its metrics. If only that is lost, doing it again is enough.
            needed -= sequence == needed > stream.applied
        self._unconfirmed_resets.clear()
        self._changed_at = min(self._changed_at, stream.applied)
        self.note_finished(stream)
        if stream.applied < needed:
            was_gone = self.loss and not isinstance(self.loss, AbortedError)
            self.loss = (
                rollback.gone(self.loss)
                if self.loss and was_gone
                else rollback.rolled_back(stream.step)
            )
            self._refuse_if_lost()

    def _create_graph(self, key: Hashable, graph: graph_pb2.Graph) -> int:
        self._suspend_session()
        with self._noting_failure():
            self.connection().links.check(self.id)
            return self._graphs.create(self._declare()._service(), self.id, key, graph)

    def _format_for(self, graph_id: int, inputs: Sequence[Array]) -> StepFormat:
        key = self.id, graph_id, *[(each.shape, each.dtype) for each in inputs]
        if not (found := self._formats.get(key)):
            if len(self._formats) >= _MAX_FORMATS:
                self._formats.clear()
            found = self._formats[key] = StepFormat(self.id, graph_id, inputs)
        return found

    def _predict(self, step: StepFormat, inputs: Sequence[Array], repeatable: bool) -> list[Array]:
        connection, sequence = self._connection or self.connection(), 0
        transport = connection._service()
        if not repeatable:
            self._changed_at = sequence = self._applied + 1
            self._position_known = False
        request = step.request(inputs, sequence)
        attempt = partial(self._attempt_prediction, transport, connection.links, request)
        try:
            response = transport.persist(attempt, repeatable=repeatable)
            check_position(response.applied, self._applied)
        except Error as failure:
            self.note_failure(failure)
            raise
        if not repeatable:
            self._applied, self._position_known = response.applied.sequence, True
        if response.notice:
            connection._say_once(response.notice, plain(response.notice))
        return [array_of(each) for each in response.outputs]

    def _attempt_prediction(
        self, transport: Transport, links: Links, request: bytes
    ) -> service_pb2.PredictResponse:
        # Opening a link takes longer than one call without it.
        link = links.take(self.id, may_open=time.monotonic() - self._predicted_at < IDLE_SECONDS)
        if link:
            try:
                packed = link.predict(request)
            except BaseException:
                link.close()
                raise
            links.keep(self.id, link)
            response = service_pb2.PredictResponse.FromString(packed)
        else:
            message = service_pb2.PredictRequest.FromString(request)
            with transport.kept.predicting(self.id):
                response = transport.predict.once(message, None)
        self._predicted_at = time.monotonic()
        return response

    def _take_over(
        self, commands: Sequence[Command], data: Iterable[Array], receiver: ArrayReceiver
    ) -> None:
        """Finishes, on a stream, a numbered step whose response did not come. It is the last."""
        with self._noting_failure(), contextlib.closing(self._stream(self.connection())) as stream:
            for command in commands[:-1]:
                stream.take_over(command, (), None)
            stream.take_over(commands[-1], data, receiver)
            stream.finish()
        self.note_finished(stream)

    def _declare(self) -> Connection:
        connection = self.connection()
        self._variables.declare(connection._service, self.id)
        return connection

    def _create(self, connection: Connection) -> Connection:
        transport = connection._service()
        # The memory of a model dropped a moment ago may be needed for this one.
        if connection.leases.has_held:
            size = self._variables.size_bytes
            garbage.collect(is_urgent=size >= _LARGE_BYTES and _is_short_of_room(transport, size))
        connection.leases.wait_for_deletions()
        workspace = transport.create_workspace(service_pb2.CreateWorkspaceRequest()).workspace
        connection.leases.hold(workspace)
        weakref.finalize(self, connection.leases.drop, workspace.id).atexit = False
        self.id, self._connection = workspace.id, connection
        return connection

    def _writing(self, values: Mapping[str, Array]) -> tuple[Command, Iterator[Array]]:
        return Command(write_variables=VariableNames(names=list(values))), self._blocks(values)

    def _blocks(self, values: Mapping[str, Array]) -> Iterator[Array]:
        for name, array in values.items():
            yield from converted_blocks(array, self._variables.types[name].dtype)
