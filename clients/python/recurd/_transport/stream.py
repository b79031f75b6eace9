"""Numbered commands that are applied exactly once, on as many Train calls as that takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from recurd._text import plain
from recurd._transport.backlog import Backlog, Pending
from recurd._transport.connection import Connection
from recurd._transport.results import Receiver, bytes_of
from recurd._transport.rollback import rolled_back
from recurd._transport.rpc import ConnectionLostError, is_transient
from recurd._transport.train_call import PAYLOAD_BYTES as PAYLOAD_BYTES
from recurd._transport.train_call import TrainCall, ended_early
from recurd._types import Array
from recurd.errors import (
    Error,
    FailedPreconditionError,
    NotFoundError,
    UnavailableError,
)
from recurd.v1.metrics_pb2 import TimeSpent
from recurd.v1.stream_pb2 import Command, Position, TrainRequest, TrainResponse


def check_position(applied: Position, known_sequence: int) -> None:
    if applied.sequence < known_sequence:
        raise rolled_back(applied.step)


def is_missing_dataset(failure: Error) -> bool:
    return isinstance(failure, NotFoundError) and "data set" in failure.cause


def say_notices(connection: Connection, response: TrainResponse) -> None:
    for result in response.results:
        if result.parts > 1:
            connection._say_once(
                "split",
                f"each batch is split into {max(each.parts for each in response.results)} parts to "
                "fit in memory, which changes the results only by rounding",
            )
        if result.recomputes:
            connection._say_once(
                "recomputes",
                "loops keep only checkpoints and compute their steps twice to fit in memory, which "
                "changes the results only by rounding",
            )
    if response.notice:
        connection._say_once(response.notice, plain(response.notice))


class Datasets(NamedTuple):
    """Those that commands may read. `restore` uploads any that the daemon has deleted."""

    ids: Sequence[str]
    restore: Callable[[], None]


# It is also given the connection's `say_once`.
SpentListener = Callable[[TimeSpent, Callable[[str, str], None]], None]

NO_DATASETS = Datasets((), lambda: None)


class Stream:
    """When its call is cut off, it learns what was applied and sends the rest on a new one."""

    def __init__(
        self, connection: Connection, workspace_id: str, applied: int, datasets: Datasets
    ) -> None:
        self.device_name = ""
        self.step = 0
        self.on_spent: SpentListener | None = None
        self._connection = connection
        self._transport = connection._service()
        self._workspace_id = workspace_id
        self._datasets = datasets
        self._backlog = Backlog(applied)
        self._is_cancelled = self._is_broken = self._is_waiting = self._has_position = False
        # The daemon may have applied more than it has said.
        self._is_in_doubt = False
        self._restored_at: int | None = None
        self._call = self._new_call()

    @property
    def applied(self) -> int:
        return self._backlog.applied

    @property
    def last_sequence(self) -> int:
        return self._backlog.last_sequence

    def send(
        self, command: Command, data: Iterable[Array] = (), receiver: Receiver | None = None
    ) -> None:
        """Queues a command, with its data in contiguous arrays that are made as they are needed.

        They are not copied, and must stay as they are until it is applied.
        """
        if receiver and not self._backlog.has_room(receiver):
            self._wait_until(lambda: self._backlog.has_room(receiver))
        pending = self._backlog.add(command, receiver)
        self._queue(lambda: self._call.add_command(command))
        self._append(pending, data)

    def take_over(self, command: Command, data: Iterable[Array], receiver: Receiver | None) -> None:
        """As `send`, for the first commands, which a lost call may have applied already."""
        self._backlog.add(command, receiver).data.extend(map(bytes_of, data))
        self._is_broken = self._is_in_doubt = True

    def extend(self, receiver: Receiver, data: Iterable[Array]) -> bool:
        """Adds a step to `receiver`'s command, unless that has gone or another has followed it."""
        growing = self._call.growing
        pending = self._backlog.add_step(receiver) if growing else None
        if not growing or not pending:
            return False
        growing.steps += 1
        self._append(pending, data)
        return True

    def then(self, action: Callable[[], None]) -> None:
        """Calls `action` when the results of the commands so far are in."""
        self._backlog.then(action)

    def wait(self) -> None:
        """Waits until every command has been applied."""
        self._wait_until(lambda: not self._backlog)

    def finish(self) -> None:
        """Waits likewise, and for the call to end."""
        self._persist(lambda _: self._call.finish())
        if self._backlog:
            raise ended_early()

    def finish_or_keep(self) -> bool:
        """As `finish`, but true if the call stays open for the workspace's next commands."""
        kept = self._transport.kept
        # A link is kept instead, or was refused for lack of room.
        may_keep = not (self._datasets.ids or self._connection.links.is_possible)
        if not may_keep or not kept.wants(self._workspace_id, self._call.age):
            self.finish()
            kept.note_finished()
            return False
        self._wait_until(lambda: not self._backlog and self.applied >= self.last_sequence)
        self._datasets, self.on_spent = NO_DATASETS, None
        kept.note_finished()
        kept.keep(self._workspace_id, self)
        return True

    def resume(self) -> bool:
        """For one that was kept. False if it is of no more use."""
        return self._call.resume()

    def cancel(self) -> None:
        """Abandons whatever the daemon has not yet applied. Any thread may call this."""
        self._is_cancelled = True
        self._call.cancel()

    def close(self) -> None:
        self._call.close()
        self._backlog.clear()

    def _append(self, pending: Pending, arrays: Iterable[Array]) -> None:
        for array in arrays:
            self._append_piece(pending, bytes_of(array))
        if self._call.is_overdue:
            self._persist(lambda _: self._call.flush())

    def _append_piece(self, pending: Pending, piece: memoryview) -> None:
        pending.data.append(piece)
        self._queue(lambda: self._call.add_data(piece))

    def _queue(self, add: Callable[[], None]) -> None:
        """Gives the call what has just been put in the backlog, unless a new one has it all."""
        self._persist(lambda is_new: None if is_new else add())

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        def wait(_: bool) -> None:
            self._call.flush()
            while not condition():
                self._call.receive()

        self._persist(wait)

    def _persist(self, work: Callable[[bool], None]) -> None:
        """`work` is told whether the call is a new one."""

        def attempt() -> None:
            is_new = self._is_broken
            try:
                if is_new:
                    self._start_again()
                work(is_new)
            except Error as failure:
                raise self._note_failure(failure) from None

        self._transport.persist(
            attempt,
            progress=lambda: self._backlog.progress,
            is_abandoned=lambda: self._is_cancelled,
        )

    def _note_failure(self, failure: Error) -> Error:
        """Gives the error to raise."""
        if self._is_cancelled:
            return UnavailableError("The work was abandoned", "Start it again.")
        if is_missing_dataset(failure) and (self._backlog or self.device_name):
            return self._restore_datasets(failure)
        if is_transient(failure):
            was_refused = not self._call.is_answered and not isinstance(
                failure, ConnectionLostError
            )
            self._is_broken = True
            self._is_in_doubt |= not was_refused
        return failure

    def _restore_datasets(self, failure: Error) -> Error:
        """While there was no call to hold them, the daemon needed their room."""
        if self._restored_at == self.applied:
            return FailedPreconditionError(
                f"The data was deleted while the connection was down. {failure.cause}",
                "The model has kept its steps so far. Call this again.",
            )
        self._restored_at, self._is_broken = self.applied, True
        self._datasets.restore()
        return ConnectionLostError(failure.cause, failure.remedy)

    def _start_again(self) -> None:
        if self._is_in_doubt:
            self._recover()
        self._call.close()
        self._call = self._new_call()
        self._is_broken = False
        # Responses take from the backlog while it is being sent.
        for command, data in [(each.command, list(each.data)) for each in self._backlog.commands()]:
            self._call.add_command(command)
            for piece in data:
                self._call.add_data(piece)

    def _recover(self) -> None:
        """Ends the call before, if the daemon still has it, and takes the lost results."""
        responses: list[TrainResponse] = []
        request = TrainRequest(workspace_id=self._workspace_id, recover_results=True)
        self._call.close()
        self._call = TrainCall(self._transport, self._connection.links, request, responses.append)
        self._call.finish()
        for response in responses:
            self._note_status(response)
        self._backlog.recover(result for each in responses for result in each.kept_results)
        self._is_in_doubt = False

    def _new_call(self) -> TrainCall:
        self._has_position = False
        first = TrainRequest(
            workspace_id=self._workspace_id,
            dataset_ids=self._datasets.ids,
            keep_results_from=self.applied + 1,
        )
        return TrainCall(self._transport, self._connection.links, first, self._handle)

    def _handle(self, response: TrainResponse) -> None:
        if not response.waiting and not self._has_position:
            if self._backlog and response.applied.sequence > self.applied:
                raise ConnectionLostError(
                    "A call that had been given up reached the daemon after all",
                    "Check that no other program uses this model's workspace.",
                )
            self._has_position = True
        self._note_status(response)
        say_notices(self._connection, response)
        if self.on_spent and response.HasField("spent"):
            self.on_spent(response.spent, self._connection._say_once)
        times = [self._call.opened_at + each / 1e6 for each in response.ready_microseconds]
        self._backlog.deliver(response.results, times)

    def _note_status(self, response: TrainResponse) -> None:
        if not response.waiting:
            check_position(response.applied, self.applied)
            self._backlog.applied, self.step = response.applied.sequence, response.applied.step
        elif not self._is_waiting:
            self._transport.say_waiting(response.waiting)
        self._is_waiting = bool(response.waiting)
        if response.HasField("device"):
            self.device_name = response.device.name
            self._connection._show_warnings(response.device)
