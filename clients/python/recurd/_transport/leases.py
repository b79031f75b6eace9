"""The thread that keeps a connection's workspaces alive, and frees what they no longer need."""

from __future__ import annotations

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from functools import partial

from recurd._display.console import say
from recurd._transport import garbage
from recurd._transport.links import IDLE_SECONDS, Links
from recurd._transport.probes import probe
from recurd._transport.retry import backoff_delays
from recurd._transport.rpc import Transport
from recurd.errors import AccessError, Error, ResourceExhaustedError, UnavailableError
from recurd.v1 import service_pb2

_CALL_TIMEOUT_SECONDS = 5.0
_RENEWALS_PER_LEASE = 3


def _do_nothing() -> None:
    """As a task, it wakes the thread."""


class LeaseKeeper:
    """`drop` and `stop` only post a task, so finalizers may call them at any point."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._tasks: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.has_held = False
        self.links = Links(transport, partial(self._tasks.put, _do_nothing))
        transport.kept.on_keep = partial(self._tasks.put, _do_nothing)
        # The thread alone touches these four.
        self._held: set[str] = set()
        self._dropped: list[str] = []
        self._renewal_seconds = 60.0
        self._is_denied = False
        self._thread = threading.Thread(target=self._run, name="recurd-leases", daemon=True)
        self._thread.start()

    def hold(self, workspace: service_pb2.Workspace) -> None:
        self.has_held = True
        self._tasks.put(partial(self._hold, workspace))

    def drop(self, workspace_id: str) -> None:
        self._tasks.put(partial(self._drop, workspace_id))

    def wait_for_deletions(self) -> None:
        # Not an Event, whose lock Ctrl-C can leave held.
        done: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._tasks.put(partial(done.put, None))
        with contextlib.suppress(queue.Empty):
            done.get(timeout=_CALL_TIMEOUT_SECONDS)

    def stop(self) -> None:
        """Has the thread delete every workspace and close the channel."""
        self._tasks.put(None)

    def join(self) -> None:
        self._thread.join(2 * _CALL_TIMEOUT_SECONDS)

    def _run(self) -> None:
        renewed_at = time.monotonic()
        while True:
            remaining = renewed_at + self._renewal_seconds - time.monotonic()
            if remaining <= 0:
                renewed_at = time.monotonic()
                self._renew_held()
                if self._held:
                    garbage.collect()
                self._delete_dropped()
            if self.links.sweep():
                remaining = min(remaining, IDLE_SECONDS)
            remaining = min(remaining, self._transport.kept.sweep())
            try:
                task = self._tasks.get(timeout=max(remaining, 0))
            except queue.Empty:
                continue
            if task is None:
                break
            task()
        self._dropped += self._held
        self._delete_dropped()
        self._transport.close()

    def _hold(self, workspace: service_pb2.Workspace) -> None:
        self._held.add(workspace.id)
        self._follow_terms(workspace)

    def _drop(self, workspace_id: str) -> None:
        self._held.discard(workspace_id)
        self._dropped.append(workspace_id)
        self._delete_dropped()

    def _follow_terms(self, workspace: service_pb2.Workspace) -> None:
        self._renewal_seconds = workspace.lease_seconds / _RENEWALS_PER_LEASE

    def _renew_held(self) -> None:
        # A missed renewal only parks a model, and its next call reports any lasting trouble.
        for workspace_id in self._held:
            request = service_pb2.RenewLeaseRequest(workspace_id=workspace_id)
            try:
                reply = self._transport.renew_lease.once(request, _CALL_TIMEOUT_SECONDS)
            except UnavailableError:
                return
            except AccessError as denial:
                self._note_denial(denial)
                return
            except Error:
                continue
            self._is_denied = False
            self._follow_terms(reply.workspace)

    def _note_denial(self, denial: AccessError) -> None:
        if not self._is_denied:
            say(f"the models at {self._transport.address} cannot be kept in use. {denial}")
        self._is_denied = True

    def _delete_dropped(self) -> None:
        deadline, waits = time.monotonic() + _CALL_TIMEOUT_SECONDS, backoff_delays()
        while self._dropped:
            if self._delete(self._dropped[-1]):
                self.links.forget(self._dropped.pop())
            elif time.monotonic() < deadline and probe(self._transport.route).may_be_busy:
                time.sleep(next(waits))
            else:
                return  # Tried again with the next renewals.

    def _delete(self, workspace_id: str) -> bool:
        """False if it is worth trying again."""
        request = service_pb2.DeleteWorkspaceRequest(workspace_id=workspace_id)
        try:
            self._transport.delete_workspace.once(request, _CALL_TIMEOUT_SECONDS)
        except Error as failure:
            return not isinstance(failure, (UnavailableError, ResourceExhaustedError))
        return True
