"""A connection to one daemon."""

from __future__ import annotations

import atexit
import os
import weakref

from recurd._display import markup
from recurd._display.console import say
from recurd._reporting import briefly, warn
from recurd._text import plain
from recurd._transport.leases import LeaseKeeper
from recurd._transport.local_sockets import is_own_socket
from recurd._transport.own_daemon import ClientLock
from recurd._transport.private import PrivateDaemon
from recurd._transport.renewal import DatasetRenewal
from recurd._transport.retry import NOTEBOOK_TIMEOUT_SECONDS
from recurd._transport.routes import Route
from recurd._transport.rpc import TIMEOUT_SECONDS, Transport
from recurd._transport.status import DaemonStatus
from recurd._transport.tls import Tls
from recurd._transport.tokens import as_pasted, metadata_for
from recurd._transport.uploads import Uploads
from recurd.errors import DeviceWarning, Error, FailedPreconditionError
from recurd.v1 import metrics_pb2, service_pb2, status_pb2

_connections: weakref.WeakSet[Connection] = weakref.WeakSet()
_connected_pid = 0


def check_not_forked() -> None:
    """gRPC's threads do not survive a fork, and a child that uses it anyway may hang."""
    global _connected_pid
    _connected_pid = _connected_pid or os.getpid()
    if _connected_pid != os.getpid():
        raise FailedPreconditionError(
            "recurd cannot be used in a process that was forked after its parent had connected",
            'Start processes with multiprocessing\'s "spawn" method, or before the first model.',
        )


class Connection:
    """Made by `recurd.connect`. It lasts as long as its models do, or until `close`."""

    def __init__(
        self,
        address: str,
        token: str | None,
        timeout: float,
        private: PrivateDaemon | None = None,
        *,
        tls: Tls | None = None,
        patience: float = TIMEOUT_SECONDS,
    ) -> None:
        check_not_forked()
        token = as_pasted(token)
        route = Route(address, tls)
        metadata = metadata_for(token, route)
        self.address = address
        self._timeout, self._patience = timeout, patience
        self._private = private
        self._shown_warnings: set[str] = set()
        self._topics_said: set[str] = set()
        self._transport = Transport(
            route, metadata, timeout, patience, private.has_ended if private else bool
        )
        self.leases = LeaseKeeper(self._transport)
        self.links = self.leases.links
        self._renewal = DatasetRenewal(self._transport)
        self.uploads = Uploads(self._renewal)
        self._release = weakref.finalize(self, _stop_threads, self._renewal, self.leases)
        self._release.atexit = False
        if private:
            weakref.finalize(self, private.stop_without_waiting).atexit = False
        self._client_lock = ClientLock() if route.path and is_own_socket(route.path) else None
        _connections.add(self)
        try:
            self._wait_for_daemon()
        except BaseException:
            self.close()
            raise
        self._pass_token_on()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<recurd.Connection to {plain(self.address)}>"

    def _repr_html_(self) -> str:
        try:
            method = self._service(waits=False).get_status
            found = method.once(service_pb2.GetStatusRequest(), NOTEBOOK_TIMEOUT_SECONDS)
        except Error as failure:
            return markup.output(markup.notice(str(failure), markup.RED))
        return DaemonStatus(found, self.address)._repr_html_()

    @property
    def is_private(self) -> bool:
        """Whether the daemon was started for this process."""
        return self._private is not None

    @property
    def _usable(self) -> bool:
        """False once it is closed, or its private daemon has ended."""
        return self._release.alive and not (self._private and self._private.has_ended())

    @briefly
    def status(self) -> DaemonStatus:
        """The daemon's version, devices and memory ledger."""
        found = self._service().get_status(service_pb2.GetStatusRequest(), timeout=self._timeout)
        return DaemonStatus(found, self.address)

    @briefly
    def metrics(self, *, all_users: bool = False) -> metrics_pb2.GetMetricsResponse:
        """The host, its devices, and your jobs and fits that are training: see docs/metrics.md."""
        request = metrics_pb2.GetMetricsRequest(all_users=all_users)
        found = metrics_pb2.GetMetricsResponse()
        while True:
            found.MergeFrom(self._service().get_metrics(request, timeout=self._timeout))
            request.page, found.next_page = found.next_page, 0
            if not request.page:
                return found

    @briefly
    def doctor(self) -> list[status_pb2.Finding]:
        """What `recurd doctor` says, about the daemon's machine."""
        return list(self._service().diagnose(service_pb2.DiagnoseRequest()).findings)

    def close(self) -> None:
        """Deletes the models made on this connection, and stops its private daemon."""
        if os.getpid() != _connected_pid:
            return
        # Not by calling the finalizer, which does nothing once the interpreter is exiting.
        if self._release.detach():
            _stop_threads(self._renewal, self.leases)
        self.leases.join()
        self._renewal.join()
        if self._private:
            self._private.stop()
        if self._client_lock:
            self._client_lock.release()

    def _service(self, *, waits: bool = True) -> Transport:
        """The service's methods. After a lost connection this `waits` for the daemon to return."""
        if not self._release.alive:
            raise FailedPreconditionError(
                f"The connection to {self.address} was closed, and its models deleted",
                "Connect again, and build a new model.",
            )
        check_not_forked()
        if self._transport.unreachable and waits:
            self._wait_for_daemon()
        return self._transport

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._topics_said:
            self._topics_said.add(topic)
            say(message)

    def _show_warnings(self, device: status_pb2.Device) -> None:
        for text in device.warnings:
            if text not in self._shown_warnings:
                self._shown_warnings.add(text)
                warn(text, DeviceWarning)

    def _pass_token_on(self) -> None:
        """Models whose token has been refused would otherwise be out of reach."""
        own = self._transport
        for other in [each._transport for each in list(_connections)]:
            is_alike = other.address == own.address and bool(other.route.tls) == bool(own.route.tls)
            if is_alike and other.was_denied:
                other.metadata, other.was_denied = own.metadata, False

    def _wait_for_daemon(self) -> None:
        for device in self._transport.wait_for_daemon().devices:
            self._show_warnings(device)


def _stop_threads(renewal: DatasetRenewal, leases: LeaseKeeper) -> None:
    renewal.stop()
    leases.stop()


@atexit.register
def _close_connections() -> None:
    # Otherwise the daemon would keep every finished script's models until --retention.
    for connection in list(_connections):
        connection.close()
