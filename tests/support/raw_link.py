"""A link with none of the client's logic, so that tests can break its rules."""

import contextlib
import mmap
import os
import socket
import struct

from harness import TIMEOUT_SECONDS
from recurd.v1.service_pb2 import OpenLinkResponse
from recurd.v1.stream_pb2 import TrainRequest, TrainResponse
from wire import MAX_MESSAGE_BYTES, SERVICE, request_for

REQUEST, END, PREDICT, READ, REGION, RESPONSE, DONE = range(1, 8)
SIGNAL = struct.Struct("=II")
FIRST_REQUEST = 2 * MAX_MESSAGE_BYTES


def ask_for_link(wire, workspace_id):
    """Gives the call and its ticket."""
    method = wire.channel.unary_stream(SERVICE + "OpenLink", None, OpenLinkResponse.FromString)
    request = request_for("OpenLink", workspace_id=workspace_id).SerializeToString()
    call = method(request, TIMEOUT_SECONDS, wire.metadata)
    return call, next(call).ticket


def present(daemon, ticket):
    """Gives the socket, the first signal and the descriptors that came with that."""
    signals = socket.socket(socket.AF_UNIX)
    signals.settimeout(TIMEOUT_SECONDS)
    signals.connect(str(daemon.socket))
    signals.sendall(ticket.encode())
    return signals, *socket.recv_fds(signals, SIGNAL.size, 1)[:2]


class RawLink(contextlib.AbstractContextManager):
    def __init__(self, daemon, wire, workspace_id):
        self.call, self.ticket = ask_for_link(wire, workspace_id)
        self.socket, first, (self.file,) = present(daemon, self.ticket)
        kind, self.request_slots = SIGNAL.unpack(first)
        assert kind == REGION
        self.region = mmap.mmap(self.file, 0)
        self.sent, self.responses = 0, []

    def __exit__(self, *exception):
        self.call.cancel()
        self.socket.close()
        self.region.close()
        os.close(self.file)

    def signal(self, *signals):
        """Each is a kind and a value. The worker may have hung up."""
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(b"".join(SIGNAL.pack(*each) for each in signals))

    def put(self, message, attached=b""):
        """Fills the next request slot, and gives the signal for it."""
        start = FIRST_REQUEST + self.sent % self.request_slots * MAX_MESSAGE_BYTES
        self.region[start : start + len(message) + len(attached)] = message + attached
        self.sent += 1
        return REQUEST, len(message)

    def send(self, *commands, attached=b""):
        self.signal(self.put(TrainRequest(commands=commands).SerializeToString(), attached))

    def next_signal(self):
        """None once the worker has hung up."""
        with contextlib.suppress(ConnectionError):
            if packed := self.socket.recv(SIGNAL.size):
                return SIGNAL.unpack(packed)
        return None

    def receive(self):
        """False if the call has no more responses."""
        kind, size = self.next_signal() or (DONE, 0)
        if kind == RESPONSE:
            start = len(self.responses) % 2 * MAX_MESSAGE_BYTES
            self.responses.append(TrainResponse.FromString(self.region[start : start + size]))
            self.signal((READ, 0))
        return kind == RESPONSE

    def finish(self):
        """Gives the stream's responses."""
        self.signal((END, 0))
        while self.receive():
            pass
        responses, self.responses, self.sent = self.responses, [], 0
        return responses

    def outcome(self):
        """Waits for the link to end, and raises its error."""
        assert list(self.call) == []
