"""What happens to a held step while it waits to be resumed."""

import pytest

from recurd.v1.stream_pb2 import Command, Resume, Snapshot
from wire import (
    Code,
    Wire,
    declaration,
    floats,
    node,
    outputs,
    read,
    refused,
    steps,
    variable,
    write,
)

MIB = 2**20


def resume(held, sequence=0):
    return Command(sequence=sequence, resume=Resume(held=held))


class Descent:
    """Two weights, each with a graph that moves it by `rate` towards its input."""

    def __init__(self, wire, width=1):
        names = [name + slot for name in "ab" for slot in ("", " mean", " variance")]
        counter = declaration("count", dtype="DATA_TYPE_INT32")
        variables = [declaration(name, [1]) for name in names]
        self.id = wire.workspace(
            counter, declaration("rate"), declaration("row", [width]), *variables
        )
        self.graphs = {name: self._graph(wire, name) for name in "ab"}

    def _graph(self, wire, name):
        slots = [name, f"{name} mean", f"{name} variance"]
        nodes = [
            *(variable(each) for each in [*slots, "rate", "count", "row"]),
            node("error", "subtract", name, "x"),
            node("errors", "add", "error", "row"),
            node("squares", "square", "errors"),
            node("loss", "mean", "squares"),
            node("derivative", "gradient", "loss", name),
            node("update", "adam", *slots, "derivative", "rate", "count"),
        ]
        return wire.graph(self.id, [declaration("x", [1])], nodes, ["loss"])

    def step(self, name, x, action="hold"):
        return steps(action, self.graphs[name], 1, floats([x]))


def test_a_held_step_outlasts_whatever_leaves_its_weights_alone(device, wire):
    model = Descent(wire)
    assert outputs(wire.run(model.id, model.step("a", 3), model.step("b", -2))) == [9, 4]

    wire.call("CreateVariables", workspace_id=model.id, variables=[declaration("later", [4096])])
    nodes = [variable("later"), node("all", "add", "later", "x"), node("sum", "sum", "all")]
    other = wire.graph(model.id, [declaration("x", [1])], nodes, ["sum"])
    assert wire.predict(model.id, other, floats([1])).outputs[0].data == floats([4096])
    wire.call("DeleteGraph", workspace_id=model.id, graph_id=model.graphs["a"])
    between = [write("rate", floats([0.25])), Command(snapshot=Snapshot()), read("a")]
    assert outputs(wire.run(model.id, *between)) == [0]

    responses = wire.run(model.id, resume(2), resume(1), read("a"), read("b"))
    assert outputs(responses) == pytest.approx([4, 9, 0.25, -0.25], rel=1e-4)


def test_a_step_on_the_same_weights_makes_it_stale(device, wire):
    model = Descent(wire)
    wire.run(model.id, model.step("a", 3), model.step("a", 1, "train"))
    with refused(Code.FAILED_PRECONDITION, 'variable "a" has been written since step 1'):
        wire.run(model.id, resume(1))


def test_plain_and_held_steps_alternate(device, wire):
    plain, mixed = Descent(wire, 500), Descent(wire, 500)
    start = write("rate", floats([0.1]))
    wire.run(plain.id, start, *(plain.step("a", x, "train") for x in range(30)))
    commands = [start]
    for x in range(30):
        commands.append(mixed.step("a", x, "train" if x % 10 else "hold"))
        commands += [] if x % 10 else [resume(len(commands))]
    wire.run(mixed.id, *commands)
    assert outputs(wire.run(mixed.id, read("a"))) == outputs(wire.run(plain.id, read("a")))


def test_a_resume_that_is_sent_again_is_applied_once(wire):
    model = Descent(wire)
    wire.run(model.id, model.step("a", 3), resume(1, sequence=2))
    again = wire.run(model.id, resume(1, sequence=2))
    assert (outputs(again), again[-1].applied.step) == ([], 1)


def test_a_loss_that_is_not_finite_stops_the_resume(device, wire):
    model = Descent(wire)
    held = wire.run(model.id, write("rate", floats([1])), model.step("a", 1e30))
    assert outputs(held) == [float("inf")]
    with refused(Code.OUT_OF_RANGE, "at step 1"):
        wire.run(model.id, resume(2))
    assert outputs(wire.run(model.id, read("a"), model.step("a", 2, "train"))) == [0, 4]


def test_a_held_step_needs_no_more_memory_than_a_plain_one(make_daemon, device):
    daemon = make_daemon("--device-memory", "16M", device=device).start()
    with Wire(daemon.address) as wire:
        model = Descent(wire, 4 * MIB // 4)
        wire.run(model.id, model.step("a", 1, "train"), model.step("a", 1))
        uses = {use.name: use.bytes for use in wire.call("GetStatus").devices[0].memory.uses}
        assert 6 * MIB < uses["activations"] < 10 * MIB
        with refused(Code.RESOURCE_EXHAUSTED, "One step needs"):
            wire.run(model.id, model.step("b", 1))
        assert outputs(wire.run(model.id, resume(2), model.step("b", 1))) == [1, 1]


def test_a_forgotten_step_is_the_last_to_make_way(make_daemon, device):
    daemon = make_daemon("--device-memory", "16M", device=device).start()
    with Wire(daemon.address) as wire:
        model = Descent(wire, MIB // 4)
        wire.run(model.id, model.step("a", 1), model.step("b", 1))
        wire.workspace(declaration("idle", [4 * MIB // 4]))
        wire.workspace(declaration("newer", [4 * MIB // 4]))
        assert outputs(wire.run(model.id, resume(1))) == [1]
        wire.workspace(declaration("large", [15 * MIB // 4]))
        with refused(Code.NOT_FOUND, "holds no step 2"):
            wire.run(model.id, resume(2))
