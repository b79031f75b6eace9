"""An admitted step allocates nothing in the worker, and what is freed goes back."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from harness import binary
from recurd.v1.dataset_pb2 import Column, Samples
from recurd.v1.graph_pb2 import Graph, TensorType
from recurd.v1.stream_pb2 import Command, Resume
from wire import Code, Wire, declaration, floats, node, refused, steps, store_dataset, variable

pytestmark = pytest.mark.dev_only

MIB = 2**20
BATCH, LENGTH, UNITS = 4, 3, 4


class Model:
    """An LSTM with dropout. `ballast` widens one tensor of its step."""

    def __init__(self, wire, ballast):
        shapes = {name: [UNITS, 4 * UNITS] for name in ("weight", "mean", "variance")}
        shapes |= {"kernel": [1, 4 * UNITS], "bias": [4 * UNITS], "ballast": [ballast]}
        counter = declaration("count", dtype="DATA_TYPE_INT32")
        self.id = wire.workspace(counter, *(declaration(*each) for each in shapes.items()))
        nodes = [
            *(variable(name) for name in ["count", *shapes]),
            node("thinned", "dropout", "x", "count", rate=0.2, seed=1),
            node("y", "lstm", "thinned", "kernel", "weight", "bias"),
            node("one each", "mean", "y:1", axes=[1], keepdims=1),
            node("wide", "add", "one each", "ballast"),
            node("loss", "mean", "wide"),
            node("derivative", "gradient", "loss", "weight"),
            node("rate", "constant", value=0.01),
            node("update", "adam", "weight", "mean", "variance", "derivative", "rate", "count"),
            node("tick", "increment", "count"),
        ]
        self.graph_id = wire.graph(self.id, [declaration("x", [-1, -1, 1])], nodes, ["loss"])

    def train(self, count, action="train", **fields):
        data = b"" if "samples" in fields else floats(np.ones(count * BATCH * LENGTH))
        return steps(action, self.graph_id, count, data, shapes=[(BATCH, LENGTH, 1)], **fields)


@pytest.mark.parametrize("ballast", [1, 40_000], ids=["whole", "split"])
def test_a_training_step_allocates_nothing(make_daemon, device, ballast, tmp_path):
    counter = Path(binary()).with_name("liballocation_counter.so")
    environment = {"LD_PRELOAD": str(counter), "RECURD_ALLOCATIONS_DIR": str(tmp_path)}
    daemon = make_daemon("--device-memory", "640K", device=device, environment=environment).start()
    with Wire(daemon.address) as wire:
        model = Model(wire, ballast)
        dataset_id = store_dataset(wire, np.arange(1000, dtype="<i2"))
        column = Column(
            dataset_id=dataset_id, element_type="ELEMENT_TYPE_INT16", row_elements=1, window=LENGTH
        )
        samples = Samples(columns=[column], count=900, shuffle_seed=1)
        counts = tmp_path / str(wire.call("GetStatus").devices[0].worker_pid)
        stream = wire.stream(model.id, [dataset_id])
        stream.send(model.train(1))
        stream.receive_until(lambda each: each.applied.step == 1)

        def allocations():
            """A GPU's libraries are not held to it."""
            return np.fromfile(counts, np.uint64)[0 if device == "cpu" else 1]

        def cost_of(step_count, *commands):
            last = stream.responses[-1].applied.step
            before = allocations()
            stream.send(*commands)
            stream.receive_until(lambda each: each.applied.step == last + step_count)
            return allocations() - before

        def held(count):
            numbers = itertools.count(stream.responses[-1].applied.sequence + 1, 2)
            pairs = [
                (model.train(1, "hold"), Command(resume=Resume(held=next(numbers))))
                for _ in range(count)
            ]
            return [command for pair in pairs for command in pair]

        kinds = {
            "streamed": lambda count: [model.train(count)],
            "summed": lambda count: [model.train(count, sum_outputs=True)],
            "from a data set": lambda count: [
                model.train(count, samples=samples, sum_outputs=True)
            ],
            "held": held,
        }
        assert allocations() > 10
        parts = {result.parts for each in stream.responses for result in each.results}
        assert (max(parts) > 1) == (ballast > 1)
        for kind, commands in kinds.items():
            cost_of(12, *commands(12))
            # Unpacking the message takes one block.
            assert cost_of(12, *commands(12)) == 1, kind


def resident_bytes(pid, line="RssAnon"):
    fields = dict(each.split(":") for each in Path(f"/proc/{pid}/status").read_text().splitlines())
    return 1024 * int(fields[line].split()[0])


def test_the_largest_requests_stay_in_the_workers_allowance_and_leave_nothing(make_daemon):
    names = [f"{number:0>100}" for number in range(3000)]
    variables = [declaration(name) for name in names]
    chain = [node(f"n{i}", "tanh", f"n{i - 1}") for i in range(1, 3500)]
    ending = [node("loss", "mean", "n3499"), node("derivative", "gradient", "loss", "n0")]
    graph = Graph(
        inputs=[declaration("n0", [-1, 10**5])], nodes=chain + ending, outputs=["derivative"]
    )
    shape = (64, 10**5)
    with Wire(make_daemon("--host-memory", "128M").start().address) as wire:
        wire.workspace()
        status = wire.call("GetStatus")
        worker = status.devices[0].worker_pid
        allowance = (
            next(use.bytes for use in status.host_memory.uses if use.name == "processes") // 2
        )
        idle = resident_bytes(worker)

        inputs = [TensorType(shape=shape)]
        assert not wire.call(
            "EstimateMemory", variables=variables, graph=graph, inputs=inputs
        ).parts
        workspace = wire.workspace(*variables)
        graph_id = wire.call("CreateGraph", workspace_id=workspace, graph=graph).graph_id
        with refused(Code.RESOURCE_EXHAUSTED, "One step needs"):
            wire.run(
                workspace, Command(snapshot={}), steps("evaluate", graph_id, 1, shapes=[shape])
            )
        wire.delete_workspaces()

        assert resident_bytes(worker, "VmHWM") < allowance
        assert resident_bytes(worker) - idle < 2 * MIB
