"""Train and Predict calls through shared memory, straight to a worker on this machine.

docs/protocol.md describes the exchange.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from recurd._transport.held_call import HeldCall
from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.rpc import MAX_MESSAGE_BYTES, StreamEndedError, Transport
from recurd._types import Array
from recurd.errors import AbortedError, Error, InternalError, UnsupportedError
from recurd.v1.service_pb2 import OpenLinkRequest

# A worker ends a link that has had no call for this long.
IDLE_SECONDS = 0.25
_REFUSED_SECONDS = 1.0
# Falling asleep and waking take longer than a small step.
_POLLING_SECONDS = 100e-6
# Polling that takes this long has lost its core to other work, and then does harm for a while.
_CROWDED_SECONDS, _CROWDED_PAUSE_SECONDS = 1e-3, 0.2
_REPLY_SLOTS = 2
_SIGNAL = struct.Struct("=II")
_REQUEST, _END, _PREDICT, _READ, _REGION, _RESPONSE, _DONE = range(1, 8)
_IS_INTACT, _ALL_IS_READ, _IS_OPEN = range(3)
_ENDING, _HAS_READ, _IS_DONE = (_SIGNAL.pack(kind, 0) for kind in (_END, _READ, _DONE))


class Link:
    """It belongs to one call at a time. `opening` is the OpenLink call, which says why it ended."""

    def __init__(
        self,
        opening: HeldCall,
        signals: socket.socket,
        region: mmap.mmap,
        request_slots: int,
    ) -> None:
        self._opening = opening
        self._socket = signals
        self._region = region
        self._view = memoryview(region)
        self.request_slots = request_slots
        self._flags = (_REPLY_SLOTS + request_slots) * MAX_MESSAGE_BYTES
        self._signals = b""
        self._poller = select.poll()
        self._poller.register(signals, select.POLLIN)
        self._last_wait = self._polls_from = 0.0
        self._requests = self._responses = 0
        # The number of the last write, and copies of its values. No other stream can have reached
        # the workspace, nor can it have been lost, for as long as this link is open.
        self.written: tuple[int, dict[str, Array]] = 0, {}

    def send(self, message: bytes, data: Iterable[Any], is_last: bool) -> None:
        """A stream's next request, for which there must be credit, and the data attached to it."""
        slot = _REPLY_SLOTS + self._requests % self.request_slots
        self._requests += 1
        self._region.seek(slot * MAX_MESSAGE_BYTES)
        for piece in (message, *data):
            self._region.write(piece)
        self._signal(_SIGNAL.pack(_REQUEST, len(message)) + (_ENDING if is_last else b""))

    def end(self) -> None:
        self._signal(_ENDING)

    def predict(self, request: bytes) -> bytes:
        start = _REPLY_SLOTS * MAX_MESSAGE_BYTES
        self._region[start : start + len(request)] = request
        self._signal(_SIGNAL.pack(_PREDICT, len(request)))
        response = self.receive()
        if response is None or self.receive() is not None:
            raise _garbled()
        return response

    def receive(self, take: Callable[[memoryview, int, int], bytes] | None = None) -> bytes | None:
        """The call's next response, or None after its last.

        `take` reads it from between two places in the region, of which it must keep no view.
        """
        while len(self._signals) < _SIGNAL.size:
            self._signals += self._wait()
        kind, size = _SIGNAL.unpack_from(self._signals)
        self._signals = self._signals[_SIGNAL.size :]
        if kind == _DONE:
            self._requests = self._responses = 0
            self._region[self._flags + _ALL_IS_READ] = 1
            return None
        if kind != _RESPONSE:
            raise _garbled()
        start = self._responses % _REPLY_SLOTS * MAX_MESSAGE_BYTES
        end = start + size
        response = take(self._view, start, end) if take else self._region[start:end]
        self._responses += 1
        if not self._region[self._flags + _IS_INTACT]:
            raise self.outcome()
        if not self._signals.endswith(_IS_DONE):
            self._signal(_HAS_READ)
        return response

    @property
    def is_closing(self) -> bool:
        return self._region[self._flags + _IS_OPEN] == 0

    def has_ended(self) -> bool:
        """Between calls. Unlike `is_closing`, it also shows a worker's death."""
        try:
            return not self._socket.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK)
        except OSError as failure:
            return not isinstance(failure, BlockingIOError)

    def outcome(self) -> Error:
        """Of a link that the worker has ended. It leaves a call unanswered only if it fails."""
        self._hang_up()
        try:
            self._opening.receive()
        except Error as failure:
            return failure.with_traceback(None)
        ended = StreamEndedError("The daemon has closed its link", "Make the call again.")
        ended.never_sent = not self._responses
        return ended

    def cancel(self) -> None:
        """Any thread may call this."""
        self._hang_up()
        self._opening.cancel()

    def close(self) -> None:
        with interrupt_deferred():
            self._hang_up()
            self._opening.close()
            self._socket.close()
            self._view.release()
            self._region.close()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _signal(self, signals: bytes) -> None:
        # If the worker has closed its end, the next wait finds that out.
        try:  # noqa: SIM105
            self._socket.sendall(signals, socket.MSG_NOSIGNAL)
        except ConnectionError:
            pass

    def _poll(self, started: float) -> None:
        now = started
        while now - started < _POLLING_SECONDS and not self._poller.poll(0):
            os.sched_yield()
            now = time.perf_counter()
        if now - started > _CROWDED_SECONDS:
            self._polls_from = now + _CROWDED_PAUSE_SECONDS

    def _wait(self) -> bytes:
        started = time.perf_counter()
        # A longer step needs this core.
        if self._last_wait < 3 * _POLLING_SECONDS and started >= self._polls_from:
            self._poll(started)
        try:
            signals = self._socket.recv(64)
        except ConnectionError:
            signals = b""
        self._last_wait = time.perf_counter() - started
        if not signals:
            raise self.outcome()
        return signals


def _garbled() -> InternalError:
    return InternalError("The daemon sent a signal out of turn", "Please report this as a bug.")


class Links:
    """A connection's links that are between calls, by workspace. Any thread may use it.

    After `on_keep` is called, `sweep` must be, until it returns false.
    """

    def __init__(self, transport: Transport, on_keep: Callable[[], None]) -> None:
        self._transport = transport
        self._on_keep = on_keep
        self.is_possible = (
            transport.route.path is not None
            and sys.platform == "linux"
            and os.environ.get("RECURD_SHARED_MEMORY") != "0"
        )
        self.has_opened = self._is_swept = self._was_used = False
        self._refused_until = 0.0
        self._idle: dict[str, Link] = {}
        # A worker's death is reported once, and that may be to a link which had no call.
        self._losses: dict[str, Error] = {}

    @property
    def is_usable(self) -> bool:
        return self.is_possible and time.monotonic() >= self._refused_until

    def take(self, workspace_id: str, *, may_open: bool = True) -> Link | None:
        """It goes back to `keep` after a call that succeeds, and is otherwise closed."""
        link = self._idle.pop(workspace_id, None)
        if link and not link.is_closing:
            return link
        if link:
            self._retire(workspace_id, link)
        if workspace_id in self._losses:
            raise self._losses.pop(workspace_id)
        return self._open(workspace_id) if may_open and self.is_usable else None

    def keep(self, workspace_id: str, link: Link) -> None:
        self._idle[workspace_id], self._was_used = link, True
        if not self._is_swept:
            self._is_swept = True
            self._on_keep()

    def check(self, workspace_id: str, *, may_open: bool = False) -> None:
        """Raises what a call on its link would."""
        if link := self.take(workspace_id, may_open=may_open):
            self.keep(workspace_id, link)

    def forget(self, workspace_id: str) -> None:
        """For a workspace that has been deleted, which also ends its link."""
        if link := self._idle.pop(workspace_id, None):
            link.close()
        self._losses.pop(workspace_id, None)

    def sweep(self) -> bool:
        """Frees those that have ended. True if there may be others."""
        for workspace_id, seen in self._idle.copy().items():
            if seen.has_ended() and (link := self._idle.pop(workspace_id, None)):
                if link.has_ended():
                    self._retire(workspace_id, link)
                else:
                    self._idle.setdefault(workspace_id, link)
        # In this order, so that a link which is being kept just now is not missed.
        self._is_swept = False
        is_needed, self._was_used = self._was_used or bool(self._idle), False
        if is_needed:
            self._is_swept = True
        return is_needed

    def _retire(self, workspace_id: str, link: Link) -> None:
        with contextlib.closing(link):
            outcome = link.outcome()
        if isinstance(outcome, AbortedError):
            self._losses[workspace_id] = outcome

    def _open(self, workspace_id: str) -> Link | None:
        opening, link = HeldCall(self._transport), None
        try:
            request = OpenLinkRequest(workspace_id=workspace_id)
            opening.start(lambda: self._transport.open_link(request))
            response = opening.receive()
            link = self._attach(opening, response.ticket) if response and response.ticket else None
            # The worker may have said why it took none.
            if not link and self.is_possible:
                opening.receive()
        except UnsupportedError:
            self.is_possible = False
        finally:
            if not link:
                opening.close()
        if link:
            self.has_opened = True
        else:
            self._refused_until = time.monotonic() + _REFUSED_SECONDS
        return link

    def _attach(self, opening: HeldCall, ticket: str) -> Link | None:
        with contextlib.ExitStack() as undo:
            try:
                signals = undo.enter_context(socket.socket(socket.AF_UNIX))
                signals.settimeout(None)
                signals.connect(str(self._transport.route.path))
                signals.sendall(ticket.encode(), socket.MSG_NOSIGNAL)
                first, files, _, _ = socket.recv_fds(signals, _SIGNAL.size, 1)
                if not first:
                    return None
                if not files:
                    # A tunnel or a proxy passes no descriptors.
                    self.is_possible = False
                    return None
                try:
                    region = mmap.mmap(files[0], 0)
                finally:
                    os.close(files[0])
            except ConnectionError:
                return None
            except OSError:
                self.is_possible = False
                return None
            undo.pop_all()
        return Link(opening, signals, region, _SIGNAL.unpack(first)[1])
