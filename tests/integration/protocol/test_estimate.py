"""EstimateMemory says what a step would take, and takes none of it."""

from pathlib import Path

from recurd.v1.graph_pb2 import Graph, TensorType
from wire import Code, Wire, declaration, floats, node, refused, steps, variable

LINES = ("graphs", "variables", "activations", "staging")


def recurrent_model(units):
    shapes = {"kernel": [1, 4 * units], "bias": [4 * units]}
    shapes |= {name: [units, 4 * units] for name in ("weight", "mean", "variance")}
    variables = [declaration(*each) for each in shapes.items()]
    nodes = [
        *(variable(name) for name in ["count", *shapes]),
        node("y", "lstm", "x", "kernel", "weight", "bias"),
        node("errors", "mse", "y", "y"),
        node("loss", "mean", "errors"),
        node("derivative", "gradient", "loss", "weight"),
        node("rate", "constant", value=0.5),
        node("update", "adam", "weight", "mean", "variance", "derivative", "rate", "count"),
    ]
    graph = Graph(inputs=[declaration("x", [-1, -1, 1])], nodes=nodes, outputs=["loss"])
    return [*variables, declaration("count", dtype="DATA_TYPE_INT32")], graph


def estimate(wire, units, shape):
    variables, graph = recurrent_model(units)
    inputs = [TensorType(shape=shape)]
    return wire.call("EstimateMemory", variables=variables, graph=graph, inputs=inputs)


def lines(memory):
    found = {use.name: use.bytes for use in memory.uses}
    return [found.get(name, 0) for name in LINES]


def test_an_estimate_is_what_the_ledger_then_shows(make_daemon, device):
    daemon = make_daemon(device=device).start()
    with Wire(daemon.address) as wire:
        expected = estimate(wire, 16, (8, 20, 1))
        status = wire.call("GetStatus")
        assert status.workspaces == 0
        assert not any(lines(status.host_memory) + lines(status.devices[0].memory))

        variables, graph = recurrent_model(16)
        workspace = wire.workspace(*variables)
        graph_id = wire.call("CreateGraph", workspace_id=workspace, graph=graph).graph_id
        stream = wire.stream(workspace)
        stream.send(steps("train", graph_id, 1, floats([0] * 160), shapes=[(8, 20, 1)]))
        stream.receive_until(lambda response: response.results)
        status = wire.call("GetStatus")

    assert (expected.device, expected.parts) == (status.devices[0].name, 1)
    assert lines(expected.device_memory) == lines(status.devices[0].memory)
    assert lines(expected.host_memory) == lines(status.host_memory)
    for memory in (expected.host_memory, expected.device_memory):
        assert 0 < memory.used_bytes == sum(lines(memory)) < memory.limit_bytes


def test_a_model_far_beyond_the_machine_is_measured_without_harm(make_daemon, device):
    daemon = make_daemon("--device-memory", "64M", device=device).start()
    with Wire(daemon.address) as wire:
        estimate(wire, 1, (1, 1, 1))
        worker = Path(f"/proc/{wire.call('GetStatus').devices[0].worker_pid}/statm")
        pages_before = int(worker.read_text().split()[1])
        variables, graph = recurrent_model(20_000)
        variables += [declaration(f"table {number}", [2**31 - 1]) for number in range(10)]
        inputs = [TensorType(shape=(8, 100, 1))]
        answer = wire.call("EstimateMemory", variables=variables, graph=graph, inputs=inputs)
        assert int(worker.read_text().split()[1]) - pages_before < 256
    assert answer.parts == 0
    assert answer.device_memory.used_bytes > 100e9
    assert answer.device_memory.limit_bytes == 64 * 2**20


def test_what_could_not_run_cannot_be_estimated(wire):
    variables, graph = recurrent_model(4)
    good = {"variables": variables, "graph": graph, "inputs": [TensorType(shape=(1, 1, 1))]}
    for change, phrase in [
        ({"graph": None}, "no graph"),
        ({"variables": variables[1:]}, 'no variable "kernel"'),
        ({"inputs": []}, "has 1 inputs, but was given 0"),
        ({"inputs": good["inputs"] * 40}, "but was given 40"),
        ({"inputs": [TensorType(shape=(1, 1, 2))]}, "takes shape (None, None, 1)"),
    ]:
        with refused(Code.INVALID_ARGUMENT, phrase):
            wire.call("EstimateMemory", **good | change)
