"""Speaks the protocol with none of the client's logic, so that tests can break its rules."""

import contextlib
import hashlib
import queue

import grpc
import numpy as np
import pytest
from google.protobuf import message_factory

from harness import TIMEOUT_SECONDS
from recurd.v1 import service_pb2
from recurd.v1.dataset_pb2 import UploadDatasetRequest
from recurd.v1.graph_pb2 import (
    Attribute,
    Declaration,
    Graph,
    Integers,
    Node,
    Subgraph,
    Tensor,
    TensorType,
)
from recurd.v1.status_pb2 import ErrorDetail
from recurd.v1.stream_pb2 import Batches, Command, TrainRequest, TrainResponse, VariableNames

SERVICE = "/recurd.v1.RecurdService/"
MAX_MESSAGE_BYTES = 512 * 1024
Code = grpc.StatusCode
METHODS = service_pb2.DESCRIPTOR.services_by_name["RecurdService"].methods_by_name


def request_for(method, **fields):
    return message_factory.GetMessageClass(METHODS[method].input_type)(**fields)


def response_of(method, packed):
    return message_factory.GetMessageClass(METHODS[method].output_type).FromString(packed)


def floats(values):
    return np.asarray(values, "<f4").tobytes()


def declaration(name, shape=(), dtype="DATA_TYPE_FLOAT32"):
    return Declaration(name=name, type=TensorType(dtype=dtype, shape=shape))


def _attribute(name, value):
    if isinstance(value, list):
        return Attribute(name=name, integers=Integers(values=value))
    return Attribute(name=name, **{"text" if isinstance(value, str) else "number": value})


def node(node_name, operation, *inputs, **attributes):
    settings = [_attribute(*each) for each in attributes.items()]
    return Node(name=node_name, operation=operation, inputs=inputs, attributes=settings)


def scan(node_name, body, count, *inputs, **attributes):
    """`body` is a position among the graph's subgraphs."""
    loop = node(node_name, "scan", count, *inputs, **attributes)
    loop.attributes.append(Attribute(name="body", subgraph=body))
    return loop


def subgraph(inputs, nodes, body_outputs):
    """The inputs and the outputs are names with spaces between them."""
    return Subgraph(inputs=inputs.split(), nodes=nodes, outputs=body_outputs.split())


def whole_number(name, value):
    return node(name, "constant", value=value, dtype="int32")


def variable(name):
    return node(name, "variable", name=name)


def steps(action, graph_id, count, data=b"", *, shapes=((1,),), sequence=0, **fields):
    types = [each if isinstance(each, TensorType) else TensorType(shape=each) for each in shapes]
    batches = Batches(graph_id=graph_id, steps=count, inputs=types, **fields)
    return Command(sequence=sequence, data=data, **{action: batches})


def write(name, data=b"", sequence=0):
    return Command(sequence=sequence, data=data, write_variables=VariableNames(names=[name]))


def read(name, sequence=0):
    return Command(sequence=sequence, read_variables=VariableNames(names=[name]))


def outputs(responses, dtype="<f4"):
    data = b"".join(result.data for response in responses for result in response.results)
    return np.frombuffer(data, dtype).tolist()


def totals(responses):
    """Each set of running totals, as (the command's number, steps covered, values)."""
    sets = []
    for result in (result for response in responses for result in response.results):
        if result.summed_steps:
            sets.append((result.sequence, result.summed_steps, bytearray()))
        if sets and sets[-1][0] == result.sequence:
            sets[-1][2].extend(result.data)
    return [(number, count, np.frombuffer(data, "<f4").tolist()) for number, count, data in sets]


def last_totals(responses):
    """By the command's number."""
    return {number: (count, values) for number, count, values in totals(responses)}


def store_dataset(wire, array):
    """Uploads it, and returns its id."""
    data = array.tobytes()
    dataset_id = hashlib.sha256(data).hexdigest()
    pieces = (data[at : at + 500_000] for at in range(0, len(data), 500_000))
    requests = [UploadDatasetRequest(dataset_id=dataset_id, size_bytes=len(data))]
    requests += [UploadDatasetRequest(data=piece) for piece in pieces]
    wire.exchange("UploadDataset", *requests)
    return dataset_id


@contextlib.contextmanager
def refused(code, *phrases):
    """Expects the daemon's own error: a statement with these phrases, and a hint."""
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code() == code, caught.value.details()
    detail = ErrorDetail.FromString(dict(caught.value.trailing_metadata())["recurd-error-bin"])
    assert detail.statement and detail.statement in caught.value.details()
    assert detail.hint and detail.hint in caught.value.details()
    for phrase in phrases:
        assert phrase in detail.statement


class Stream:
    def __init__(self, wire, workspace_id, dataset_ids=()):
        self.responses = []
        self.sent = 0
        self._ids = {"workspace_id": workspace_id, "dataset_ids": dataset_ids}
        self._outbox = queue.SimpleQueue()
        method = wire.channel.stream_stream(SERVICE + "Train", None, TrainResponse.FromString)
        self._call = method(iter(self._outbox.get, None), TIMEOUT_SECONDS, wire.metadata)

    def send_bytes(self, message):
        self._outbox.put(message)
        self.sent += 1

    def send_regardless(self, *commands):
        request = TrainRequest(commands=commands, **self._ids)
        self.send_bytes(request.SerializeToString())

    def send(self, *commands):
        if self.sent:
            self.receive_until(lambda response: response.credit > self.sent)
        self.send_regardless(*commands)

    def receive_until(self, condition):
        while not (self.responses and condition(self.responses[-1])):
            self.responses.append(next(self._call))
        return self.responses[-1]

    def finish(self):
        self._outbox.put(None)
        for response in self._call:
            self.responses.append(response)
        return self.responses

    def cancel(self):
        self._call.cancel()
        self._outbox.put(None)


class Wire:
    """A client with a connection of its own."""

    def __init__(self, address, credentials=None, token=None):
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, options)
        else:
            self.channel = grpc.insecure_channel(address, options)
        self._workspaces = []
        self._streams = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for stream in self._streams:
            stream.cancel()
        self.channel.close()

    def call_with_bytes(self, method, message):
        return self.channel.unary_unary(SERVICE + method)(message, TIMEOUT_SECONDS, self.metadata)

    def call(self, method, **fields):
        request = request_for(method, **fields).SerializeToString()
        return response_of(method, self.call_with_bytes(method, request))

    def exchange(self, method, *requests):
        """Sends all of them to a method of any kind, and gives all that it answers."""
        packed = (each.SerializeToString() for each in requests)
        call = self.channel.stream_stream(SERVICE + method)(packed, TIMEOUT_SECONDS, self.metadata)
        return [response_of(method, each) for each in call]

    def workspace(self, *variables):
        workspace_id = self.call("CreateWorkspace").workspace.id
        self._workspaces.append(workspace_id)
        self.call("CreateVariables", workspace_id=workspace_id, variables=variables)
        return workspace_id

    def delete_workspaces(self):
        while self._workspaces:
            self.call("DeleteWorkspace", workspace_id=self._workspaces.pop())

    def graph(self, workspace_id, inputs, nodes, graph_outputs, subgraphs=()):
        graph = Graph(inputs=inputs, nodes=nodes, outputs=graph_outputs, subgraphs=subgraphs)
        return self.call("CreateGraph", workspace_id=workspace_id, graph=graph).graph_id

    def predict(self, workspace_id, graph_id, data, shape=(1,)):
        tensor = Tensor(type=TensorType(shape=shape), data=data)
        return self.call("Predict", workspace_id=workspace_id, graph_id=graph_id, inputs=[tensor])

    def stream(self, workspace_id, dataset_ids=()):
        self._streams.append(Stream(self, workspace_id, dataset_ids))
        return self._streams[-1]

    def run(self, workspace_id, *commands, dataset_ids=()):
        """One message on a stream of its own. Returns the responses."""
        stream = self.stream(workspace_id, dataset_ids)
        stream.send(*commands)
        return stream.finish()


class Adder:
    """A workspace whose step adds its input to `total`, and returns the sum."""

    def __init__(self, wire):
        self.id = wire.workspace(declaration("total", [1]))
        nodes = [
            variable("total"),
            node("sum", "add", "total", "x"),
            node("keep", "assign", "total", "sum"),
        ]
        self.graph_id = wire.graph(self.id, [declaration("x", [1])], nodes, ["sum"])

    def add(self, values, sequence=0, **fields):
        data = floats(values)
        return steps("evaluate", self.graph_id, len(values), data, sequence=sequence, **fields)


class Scaler:
    """A workspace whose step multiplies its input by `factor`. It can be published."""

    def __init__(self, wire, factor=2, spare_elements=1):
        self.wire = wire
        self.id = wire.workspace(declaration("factor", [1]), declaration("spare", [spare_elements]))
        nodes = [variable("factor"), node("y", "multiply", "x", "factor")]
        self.graph_id = wire.graph(self.id, [declaration("x", [-1])], nodes, ["y"])
        self.set(factor)

    def set(self, factor):
        self.wire.run(self.id, write("factor", floats([factor])))

    def publish(self, name, **fields):
        ids = {"workspace_id": self.id, "graph_id": self.graph_id}
        return self.wire.call("PublishModel", name=name, **ids, **fields).model


class Learner:
    """A workspace whose step moves a weight to make its loss smaller, and counts itself.

    With `units` the loss comes from a long LSTM, so that four bytes of data make much work.
    """

    def __init__(self, wire, units=0):
        shape = [units, 4 * units] if units else [1]
        shapes = {"weight": shape, "mean": shape, "variance": shape}
        if units:
            shapes |= {"series": [8, 32, 1], "kernel": [1, 4 * units], "bias": [4 * units]}
            model = [
                node("shifted", "add", "series", "x"),
                node("y", "lstm", "shifted", "kernel", "weight", "bias"),
            ]
        else:
            model = [node("y", "subtract", "weight", "x")]
        counter = declaration("count", dtype="DATA_TYPE_INT32")
        self.id = wire.workspace(counter, *(declaration(*each) for each in shapes.items()))
        nodes = [
            *(variable(name) for name in ["count", *shapes]),
            *model,
            node("squares", "square", "y"),
            node("loss", "mean", "squares"),
            node("derivative", "gradient", "loss", "weight"),
            node("rate", "constant", value=0.5),
            node("update", "adam", "weight", "mean", "variance", "derivative", "rate", "count"),
            node("tick", "increment", "count"),
        ]
        x = [declaration("x", [1])]
        self.graph_id = wire.graph(self.id, x, nodes, ["loss"])
        self._count_graph_id = wire.graph(self.id, x, [variable("count")], ["count"])

    def learn(self, values, sequence=0, action="train", **fields):
        data = floats(values)
        return steps(action, self.graph_id, len(values), data, sequence=sequence, **fields)

    def count(self, wire):
        """The steps taken so far, asked for beside the stream."""
        reply = wire.predict(self.id, self._count_graph_id, floats([0]))
        return int.from_bytes(reply.outputs[0].data, "little")


class Looper:
    """A workspace that trains a gated cell with dropout, as a scan over (batch, steps, 1).

    The seed counter is one of the loop's states. A step gives its loss, and that of `predict_id`
    the last hidden state.
    """

    def __init__(self, wire, units):
        shapes = {"kernel": [1, units], "recurrent": [units, units]}
        self.variables = [declaration(*each) for each in shapes.items()]
        self.variables.append(declaration("seed", dtype="DATA_TYPE_INT32"))
        cell = [
            node("from x", "dense", "x", "kernel"),
            node("thinned", "dropout", "from x", "seed", rate=0.1, seed=1),
            node("from h", "dense", "h", "recurrent"),
            node("gate", "sigmoid", "from h"),
            node("kept", "multiply", "gate", "h"),
            node("sum", "add", "kept", "thinned"),
            node("next", "tanh", "sum"),
            node("y", "mean", "next", axes=[1]),
            whole_number("one", 1),
            node("later", "add", "seed", "one"),
        ]
        body = subgraph("h seed x kernel recurrent", cell, "next later y")
        forward = [
            *(variable(each.name) for each in self.variables),
            node("batch", "length", "x", axis=0),
            node("steps", "length", "x", axis=1),
            whole_number("units", units),
            node("zeros", "fill", "batch", "units", value=0),
            scan("loop", 0, "steps", "zeros", "seed", "x", *shapes, states=2, sequences=1, axis=1),
        ]
        training = [
            node("waves", "cos", "loop:2"),
            node("loss", "mean", "waves"),
            node("d", "gradient", "loss", *shapes),
            node("count", "assign", "seed", "loop:1"),
        ]
        for number, name in enumerate(shapes):
            training.append(node(f"new {name}", "subtract", name, f"d:{number}"))
            training.append(node(f"keep {name}", "assign", name, f"new {name}"))
        x = [declaration("x", [-1, -1, 1])]
        self.graph = Graph(inputs=x, nodes=forward + training, outputs=["loss"], subgraphs=[body])
        self.forward = Graph(inputs=x, nodes=forward, outputs=["loop"], subgraphs=[body])
        self.id = wire.workspace(*self.variables)
        self.graph_id, self.predict_id = (
            wire.call("CreateGraph", workspace_id=self.id, graph=each).graph_id
            for each in (self.graph, self.forward)
        )
        rng = np.random.default_rng(0)
        weights = {name: rng.normal(size=each) / each[0] ** 0.5 for name, each in shapes.items()}
        wire.run(self.id, *(write(name, floats(each)) for name, each in weights.items()))

    def run(self, batches, action="evaluate", graph_id=None, **fields):
        """`batches` is (count, batch, steps, 1)."""
        graph_id, shapes = graph_id or self.graph_id, [batches.shape[1:]]
        return steps(action, graph_id, len(batches), floats(batches), shapes=shapes, **fields)
