"""The thread that keeps a connection's temporary data sets on the daemon's disk."""

from __future__ import annotations

import contextlib
import queue
import threading
import time

from recurd._transport.interrupts import interrupt_deferred
from recurd._transport.rpc import Transport
from recurd.errors import Error
from recurd.v1.dataset_pb2 import RenewDatasetsRequest

_MAX_RENEWED = 256
_CALL_TIMEOUT_SECONDS = 5.0
_RENEWALS_PER_LEASE = 3


class DatasetRenewal:
    """It renews the latest ones. One that lapses all the same is uploaded again when needed."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._requests: queue.SimpleQueue[tuple[str, float] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def hold(self, dataset_id: str, lease_seconds: float) -> None:
        self._requests.put((dataset_id, lease_seconds))
        with interrupt_deferred():
            if not self._thread:
                self._thread = threading.Thread(target=self._run, name="recurd-data", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        """A finalizer may call this at any point."""
        self._requests.put(None)

    def join(self) -> None:
        if self._thread:
            self._thread.join(_CALL_TIMEOUT_SECONDS)

    def _run(self) -> None:
        held: list[str] = []
        renewed_at, period = time.monotonic(), 60.0
        while True:
            if time.monotonic() >= renewed_at + period:
                renewed_at = time.monotonic()
                # gRPC raises ValueError if the channel has just been closed.
                with contextlib.suppress(Error, ValueError):
                    renewal = RenewDatasetsRequest(dataset_ids=held)
                    reply = self._transport.renew_datasets.once(renewal, _CALL_TIMEOUT_SECONDS)
                    period = reply.lease_seconds / _RENEWALS_PER_LEASE
            try:
                request = self._requests.get(timeout=max(renewed_at + period - time.monotonic(), 0))
            except queue.Empty:
                continue
            if request is None:
                return
            held = [*(each for each in held if each != request[0]), request[0]][-_MAX_RENEWED:]
            period = request[1] / _RENEWALS_PER_LEASE
