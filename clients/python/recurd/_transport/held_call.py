"""A gRPC call that outlasts the function which made it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.rpc import Transport


class HeldCall:
    """The only reference to it, so that gRPC's code never runs where Ctrl-C can arrive."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._call: Any = None
        # False once a wait has been cut short, which may have freed the call's queue of events.
        self._can_wait = True

    @property
    def is_started(self) -> bool:
        return self._call is not None

    @property
    def is_active(self) -> bool:
        with interrupt_deferred():
            return bool(self._call and self._call.is_active())

    def start(self, make: Callable[[], object]) -> None:
        with interrupt_deferred():
            self._call = make()

    def receive(self) -> Any:
        """Its next response, or None after its last."""
        self._can_wait = False
        response = self._transport.next_response(self._call)
        self._can_wait = True
        return response

    def cancel(self) -> None:
        """Any thread may call this."""
        with interrupt_deferred():
            call = self._call
            if call:
                call.cancel()
            del call

    def close(self) -> None:
        with interrupt_deferred():
            self.cancel()
            call, self._call = self._call, None
            if self._can_wait:
                _take_last_events(call)
            # Its destructor runs here, where it cannot swallow an interrupt.
            del call


def _take_last_events(call: Any) -> None:
    """gRPC frees a cancelled call that has no thread only then, and has no public way to do it."""
    if hasattr(call, "_consume_next_event"):
        while getattr(call._state, "due", None):
            call._consume_next_event()
