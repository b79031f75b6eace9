"""The commands of one fit or other piece of work, on as many Train calls as it takes."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.results import Receiver
from recurd._transport.stream import NO_DATASETS, Datasets, SpentListener, Stream
from recurd._types import Array
from recurd.v1.stream_pb2 import Command

if TYPE_CHECKING:
    from recurd._transport.workspace import Workspace

_IDLE_SECONDS = 0.5


class Session:
    """Leaving its block waits for its commands, or after an exception abandons them.

    It locks the workspace only while it sends. In between, callbacks, generators and other threads
    may use the model: the session is then suspended, which ends its call, and later opens another.
    If it is `watched`, that also happens when it is idle, which frees a stream for others.
    """

    def __init__(self, *, watched: bool = False) -> None:
        self.on_spent: SpentListener | None = None
        self._watched = watched
        self._workspace: Workspace | None = None
        self._stream: Stream | None = None
        self._datasets = NO_DATASETS
        self._used_at = 0.0
        # What went wrong while someone else was suspending it.
        self._failures: list[Exception] = []
        # While a watcher runs, what tells it to stop.
        self._watch_ended: queue.SimpleQueue[None] | None = None

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None:
                self.finish(may_keep=True)
        finally:
            if self._watch_ended:
                self._watch_ended.put(None)
            self._watch_ended = None
            stream = self._stream
            if stream and self._workspace:
                # The watcher may be waiting on the call, with the lock.
                stream.cancel()
                with self._workspace.lock:
                    self._release()
            self._failures.clear()

    @property
    def device_name(self) -> str:
        stream, workspace = self._stream, self._workspace
        return (stream and stream.device_name) or (workspace.device_name if workspace else "")

    def use(self, workspace: Workspace, datasets: Datasets = NO_DATASETS) -> None:
        """Says where the next commands go, and which data sets they may read."""
        if workspace is not self._workspace or datasets != self._datasets:
            self.finish()
            self._workspace, self._datasets = workspace, datasets

    def send(
        self, command: Command, data: Iterable[Array] = (), receiver: Receiver | None = None
    ) -> None:
        with self._locked() as workspace:
            if self._stream and workspace.has_unsent_variables:
                self._end_call()
            stream = self._stream or self._open(workspace, command)
            workspace.send_resets(stream)
            workspace.note_command(stream.last_sequence, command)
            stream.send(command, data, receiver)

    def extend(self, receiver: Receiver, data: Iterable[Array]) -> bool:
        """See `Stream.extend`."""
        with self._locked() as workspace:
            if not self._stream or workspace.has_unsent_resets:
                return False
            return self._stream.extend(receiver, data)

    def then(self, action: Callable[[], None]) -> None:
        """Calls `action`, on any thread, when the results of the commands so far are in."""
        if self._workspace:
            with self._locked():
                if self._stream:
                    self._stream.then(action)
                    return
        action()

    def wait(self) -> None:
        if self._workspace:
            with self._locked():
                if self._stream:
                    self._stream.wait()

    def finish(self, *, may_keep: bool = False) -> None:
        """Waits, and ends the call unless it is kept for the next session."""
        if self._workspace:
            with self._locked():
                self._end_call(may_keep=may_keep)

    def suspend(self) -> None:
        """`finish`, for those whom its failure does not concern. They hold the workspace's lock."""
        if not self._stream:
            return
        try:
            self.finish()
        except Exception as failure:
            self._failures.append(failure)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[Workspace]:
        assert self._workspace
        with self._workspace.lock:
            if self._failures:
                raise self._failures.pop()
            try:
                yield self._workspace
            except BaseException as failure:
                self._release()
                self._workspace.note_failure(failure)
                raise
            self._used_at = time.monotonic()

    def _open(self, workspace: Workspace, first: Command) -> Stream:
        overwriting = first.write_variables.names
        self._stream = workspace.open_stream(self, self._datasets, overwriting)
        self._stream.on_spent = self.on_spent
        if self._datasets.ids:
            # If one is missing, this fails before anything has been queued.
            self._stream.wait()
        if self._watched and not self._watch_ended:
            self._watch_ended = queue.SimpleQueue()
            watch = partial(self._watch, self._watch_ended)
            with interrupt_deferred():
                threading.Thread(target=watch, name="recurd-idle", daemon=True).start()
        return self._stream

    def _end_call(self, *, may_keep: bool = False) -> None:
        stream = self._stream
        if stream and self._workspace:
            if not may_keep:
                stream.finish()
            elif stream.finish_or_keep():
                self._stream = None
            self._workspace.note_finished(stream)
            self._release()

    def _release(self) -> None:
        stream, self._stream = self._stream, None
        if stream and self._workspace:
            stream.close()
            self._workspace.note_seen(stream)
        if self._workspace and self._workspace.holder is self:
            self._workspace.holder = None

    def _watch(self, ended: queue.SimpleQueue[None]) -> None:
        while True:
            with contextlib.suppress(queue.Empty):
                return ended.get(timeout=_IDLE_SECONDS / 2)
            workspace = self._workspace
            if workspace and workspace.lock.acquire(blocking=False):
                try:
                    idle = time.monotonic() - self._used_at > _IDLE_SECONDS
                    if idle and workspace.holder is self:
                        self.suspend()
                finally:
                    workspace.lock.release()
