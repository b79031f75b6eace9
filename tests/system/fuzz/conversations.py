"""A conversation is a list of calls. It is recorded from a real program, and can be played back."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from harness import TIMEOUT_SECONDS
from wire import SERVICE, Wire, request_for, response_of

_ID_FIELDS = ("workspace_id", "graph_id", "scores_graph_id", "id")
_MADE_IDS = {
    "CreateWorkspace": lambda response: response.workspace.id,
    "CreateGraph": lambda response: response.graph_id,
    "CreateToken": lambda response: response.token.id,
    "FetchJobModel": lambda response: response.workspace_id,
    "OpenModel": lambda response: response.workspace_id,
}


@dataclasses.dataclass(frozen=True)
class Call:
    method: str
    messages: tuple[bytes, ...]
    # The id that it returned when it was recorded, which later calls use.
    made: object = None

    def requests(self):
        """Raises DecodeError if its bytes have been damaged."""
        return [request_for(self.method).FromString(each) for each in self.messages]

    def with_requests(self, requests):
        return dataclasses.replace(self, messages=tuple(r.SerializeToString() for r in requests))

    def __repr__(self):
        try:
            texts = [text_format.MessageToString(r, as_one_line=True) for r in self.requests()]
        except DecodeError:
            texts = self.messages
        return f"{self.method} {texts}\n"


def parts_of(message):
    """The message, and all that are in it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if isinstance(value, Message) else value:
                yield from parts_of(each)


def _with_ids(call, ids):
    try:
        requests = call.requests()
    except DecodeError:
        return _with_workspace_ids(call.messages, ids)
    for request in requests:
        # A graph is large, and holds no id.
        for part in [request] if call.method == "CreateGraph" else parts_of(request):
            for name in _ID_FIELDS:
                if getattr(part, name, None) in ids:
                    setattr(part, name, ids[getattr(part, name)])
    return [each.SerializeToString() for each in requests]


def _with_workspace_ids(messages, ids):
    for old in (each for each in ids if isinstance(each, str)):
        messages = [each.replace(old.encode(), ids[old].encode()) for each in messages]
    return messages


def _until_idle(method, answers):
    """After its one response, OpenLink would wait for its ticket."""
    for answer in answers:
        yield answer
        if method == "OpenLink":
            answers.cancel()
            return


class Player:
    """Makes recorded calls, with the ids that the daemon gives now."""

    def __init__(self, wire, seconds=TIMEOUT_SECONDS):
        self.wire, self.seconds, self.ids = wire, seconds, {}

    def play(self, call, seconds=None):
        seconds = seconds or self.seconds
        messages, path = _with_ids(call, self.ids), SERVICE + call.method
        if len(messages) == 1:
            answers = self.wire.channel.unary_stream(path)(messages[0], seconds)
        else:
            answers = self.wire.channel.stream_stream(path)(iter(messages), seconds)
        responses = [response_of(call.method, each) for each in _until_idle(call.method, answers)]
        if call.made and responses:
            self.ids[call.made] = _MADE_IDS[call.method](responses[0])
        return responses


class _Recorder(grpc.GenericRpcHandler):
    def __init__(self, wire):
        self.wire, self.calls = wire, []

    def service(self, details):
        method = details.method.rpartition("/")[2]

        def relay(requests, context):
            sent, made = [], None
            try:
                call = self.wire.channel.stream_stream(details.method)
                for packed in _until_idle(method, call(self._noting(method, requests, sent))):
                    if method in _MADE_IDS:
                        made = _MADE_IDS[method](response_of(method, packed))
                    yield packed
            except grpc.RpcError as failure:
                context.set_trailing_metadata(failure.trailing_metadata())
                context.abort(failure.code(), failure.details())
            if method != "Train":
                self.calls.append(Call(method, tuple(sent), made))

        return grpc.stream_stream_rpc_method_handler(relay)

    def _noting(self, method, requests, sent):
        """Each message of a Train stream becomes a call, so that none need wait for credit."""
        with contextlib.suppress(grpc.RpcError):
            for packed in requests:
                sent.append(packed)
                if method == "Train":
                    first, latest = Call(method, (sent[0], packed)).requests()
                    latest.workspace_id = first.workspace_id
                    latest.dataset_ids[:] = first.dataset_ids
                    self.calls.append(Call(method, (latest.SerializeToString(),)))
                yield packed


@contextlib.contextmanager
def recording(daemon):
    """Gives an address that leads to the daemon, and the list of the calls that went through."""
    address = f"unix:{daemon.directory}/recorder.sock"
    with Wire(daemon.address) as wire:
        recorder = _Recorder(wire)
        server = grpc.server(ThreadPoolExecutor(8), [recorder])
        server.add_insecure_port(address)
        server.start()
        try:
            yield address, recorder.calls
        finally:
            server.stop(TIMEOUT_SECONDS).wait()
