"""Each limit of docs/limits.md: at the limit it works, and one more is refused."""

import re

import grpc
import numpy as np
import pytest

from harness import ROOT
from lab import learner_plan
from recurd.v1.graph_pb2 import Graph
from wire import (
    Adder,
    Code,
    Learner,
    Scaler,
    Wire,
    declaration,
    node,
    read,
    request_for,
    scan,
    store_dataset,
    subgraph,
    variable,
    whole_number,
)

FIRST_TABLE = (ROOT / "docs/limits.md").read_text().partition("\n## ")[0]
LIMITS = {
    what: int(number.replace(",", ""))
    for what, number in re.findall(r"^\| (.+) \| ([\d,]+) \|$", FIRST_TABLE, re.MULTILINE)
}
X = [declaration("x", [1])]


def define(wire, nodes=(), inputs=X, outputs=("x",), workspace_id=None):
    return wire.graph(workspace_id or wire.workspace(), inputs, nodes, outputs)


def estimate(wire, inputs, nodes, variables=(), subgraphs=()):
    """Checks every shape, and allocates nothing."""
    graph = Graph(inputs=inputs, nodes=nodes, outputs=[nodes[-1].name], subgraphs=subgraphs)
    types = [each.type for each in inputs]
    return wire.call("EstimateMemory", graph=graph, inputs=types, variables=variables)


def recur(wire, batch, steps):
    weights = [declaration("kernel", [1, 4]), declaration("inner", [1, 4])]
    nodes = [variable("kernel"), variable("inner"), node("y", "lstm", "x", "kernel", "inner")]
    estimate(wire, [declaration("x", [batch, steps, 1])], nodes, weights)


def loop(wire, depth=1, outputs=1, count=1):
    """Each body hands on its input, which is the count, or a loop over the body before."""
    bodies = [subgraph("n", [], "n " * outputs)]
    bodies += [subgraph("n", [scan("y", i, "n", "n")], "y") for i in range(depth - 1)]
    nodes = [whole_number("n", count), scan("y", depth - 1, "n", "n")]
    estimate(wire, X, nodes, subgraphs=bodies)


def large_message(wire, size):
    """The workspace's id is given again and again, which fills it without changing its meaning."""
    request = request_for("RenewLease", workspace_id=wire.workspace()).SerializeToString()
    count, left = divmod(size - 2 * len(request), len(request))
    filler = request_for("RenewLease", workspace_id="0" * (32 + left)).SerializeToString()
    message = filler + request * (count + 1)
    assert len(message) == size
    wire.call_with_bytes("CreateVariables", message)


def many_graphs(wire, count):
    workspace_id = wire.workspace()
    for _ in range(count):
        define(wire, workspace_id=workspace_id)


def many_holds(wire, count):
    learner = Learner(wire)
    wire.run(learner.id, *[learner.learn([1], action="hold")] * count)


def many_datasets(wire, count):
    ids = [store_dataset(wire, np.float32([n])) for n in range(count)]
    wire.run(Adder(wire).id, read("total"), dataset_ids=ids)


def submit(wire, names=("job",), epochs=1, description=b"", scores=1, traits=0, **more):
    learner = Learner(wire)
    plan = learner_plan(wire, learner, epochs, samples=1)
    if scores > 1:
        nodes = [node("loss", "sum", "sums")]
        inputs = [declaration("sums", [1]), declaration("means", [1]), declaration("rows")]
        plan.training.scores_graph_id = wire.graph(learner.id, inputs, nodes, ["loss"] * scores)
        plan.training.score_names[:] = map(str, range(scores))
    for name in names:
        fields = {"workspace_id": learner.id, "plan": plan, "description": description, **more}
        wire.call(
            "SubmitJob", name=name, traits=[{"name": str(n)} for n in range(traits)], **fields
        )


def cancel_with_reason(wire, size):
    submit(wire)
    wire.call("ControlJob", job={"name": "job"}, action="JOB_ACTION_CANCEL", reason="r" * size)


def many_versions(wire, count):
    scaler = Scaler(wire)
    for number in range(count):
        scaler.publish(str(number % 3))


def share_one_by_one(wire, count):
    Scaler(wire).publish("model")
    for number in range(count):
        wire.call("ShareModel", model={"name": "model"}, users=[str(number)])


def chain(count):
    return [node(str(n), "negative", str(n - 1) if n else "x") for n in range(count)]


CALLS = {
    "Bytes in a message": large_message,
    "Commands in a message": lambda wire, n: wire.run(Adder(wire).id, *[read("total")] * n),
    "Data sets that a stream reads": many_datasets,
    "Temporary data sets that one call renews": lambda wire, n: wire.call(
        "RenewDatasets", dataset_ids=["0" * 64] * n
    ),
    "Workspaces in memory": lambda wire, n: [wire.call("CreateWorkspace") for _ in range(n)],
    "Variables in a workspace": lambda wire, n: wire.workspace(
        *(declaration(str(each)) for each in range(n))
    ),
    "Graphs in a workspace": many_graphs,
    "Held steps in a workspace": many_holds,
    "Nodes in a graph": lambda wire, n: define(wire, chain(n), outputs=[str(n - 1)]),
    "Inputs of a graph": lambda wire, n: define(
        wire, inputs=[declaration(str(each)) for each in range(n)], outputs=["0"]
    ),
    "Outputs of a graph": lambda wire, n: define(wire, outputs=["x"] * n),
    "Inputs of a node": lambda wire, n: define(
        wire, [node("y", "concatenate", *["x"] * n, axis=0)], outputs=["y"]
    ),
    "Axes of a tensor": lambda wire, n: wire.workspace(declaration("v", [1] * n)),
    "Elements of a tensor": lambda wire, n: estimate(wire, [declaration("x", [n])], chain(1)),
    "Loops inside one another": lambda wire, n: loop(wire, depth=n),
    "Outputs of a loop's body": lambda wire, n: loop(wire, outputs=n),
    "Steps of a loop": lambda wire, n: loop(wire, count=n),
    "Width of a CTC beam": lambda wire, n: estimate(
        wire, [declaration("x", [1, 2, 3])], [node("y", "ctc_beam_decode", "x", beam_width=n)]
    ),
    "Steps in a sequence": lambda wire, n: recur(wire, 1, n),
    "Sequences in a batch": lambda wire, n: recur(wire, n, 1),
    "Bytes in the name of a variable": lambda wire, n: wire.workspace(declaration("v" * n)),
    "Bytes in the name of a node": lambda wire, n: define(wire, [node("y" * n, "square", "x")]),
    "Bytes in the name of a job": lambda wire, n: submit(wire, ["j" * n]),
    "Bytes in the name of a user": lambda wire, n: wire.call("CreateToken", user="u" * n),
    "Bytes in a job's description": lambda wire, n: submit(wire, description=bytes(n)),
    "Traits of a job": lambda wire, n: submit(wire, traits=n),
    "Parameters of a job": lambda wire, n: submit(
        wire, labels={"params": [{"name": str(i)} for i in range(n)]}
    ),
    "Tags of a job": lambda wire, n: submit(wire, labels={"tags": ["t"] * n}),
    "Bytes in a tag, or in a parameter's name": lambda wire, n: submit(
        wire, labels={"tags": ["t" * n]}
    ),
    "Bytes in a job's parameters and tags, packed": lambda wire, n: submit(
        wire, labels={"params": [{"name": "p", "text": "t" * (n - 9)}]}
    ),
    "Bytes in the reason for stopping a job": cancel_with_reason,
    "Epochs of a job": lambda wire, n: submit(wire, epochs=n),
    "Scores of a job's pass": lambda wire, n: submit(wire, scores=n),
    "Unfinished jobs of a user": lambda wire, n: submit(wire, map(str, range(n)), 1_000_000),
    "Bytes in the name of a published model": lambda wire, n: Scaler(wire).publish("m" * n),
    "Bytes in a published model's description": lambda wire, n: Scaler(wire).publish(
        "model", signature={"description": bytes(n)}
    ),
    "Versions of a user's published models, in all": many_versions,
    "Users that a model is shared with by name": share_one_by_one,
    "Tokens of a user": lambda wire, n: [wire.call("CreateToken") for _ in range(n)],
}


def lines(pattern, count):
    return "".join(pattern.format(each) + "\n" for each in range(count))


# The flag, and the file that it names.
FILES = {
    "Addresses to listen on": ("--config", lambda n: lines("listen = 127.0.0.{}1:0", n)),
    "Admins": ("--config", lambda n: lines("admin = user-{}", n)),
    "`[user]` sections": ("--config", lambda n: lines("[user user-{}]\nuser-jobs = 1", n)),
    "Bytes in the config file": ("--config", lambda n: "#" * n),
    "Tokens in a file": ("--tokens", lambda n: lines("user-{0} = {0:032}", n)),
}


def test_every_limit_is_tried():
    assert set(LIMITS) == {*CALLS, *FILES}


def names_limit(text, limit):
    forms = [str(limit), f"{limit:,}", f"{limit // 1024} KiB", f"{limit / 1024} KiB"]
    return any(form in text for form in forms)


@pytest.mark.parametrize("what", CALLS)
def test_a_call_at_the_limit_and_beyond_it(what, make_daemon):
    flags = ["--host-memory", "4G", "--lease", "1h", "--user-jobs", "1"]
    with Wire(make_daemon(*flags, "--private").start().address) as wire:
        CALLS[what](wire, LIMITS[what])
    with Wire(make_daemon(*flags, "--private").start().address) as wire:
        with pytest.raises(grpc.RpcError) as caught:
            CALLS[what](wire, LIMITS[what] + 1)
        assert caught.value.code() in (Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED)
        assert names_limit(caught.value.details(), LIMITS[what]), caught.value.details()
        assert wire.call("GetStatus").version


@pytest.mark.parametrize("what", FILES)
def test_a_file_at_the_limit_and_beyond_it(what, make_daemon, tmp_path):
    flag, text = FILES[what]
    (tmp_path / "at").write_text(text(LIMITS[what]))
    daemon = make_daemon(flag, tmp_path / "at", listen="default").start()
    daemon.process.terminate()
    daemon.process.communicate()
    assert daemon.process.returncode == 0
    (tmp_path / "beyond").write_text(text(LIMITS[what] + 1))
    refusal = make_daemon(flag, tmp_path / "beyond", listen="default").refusal()
    assert names_limit(refusal.replace(str(tmp_path), ""), LIMITS[what]), refusal


HUGE = 1 << 16
# Each would wrap around in 32 bits, or in 64, to a size that looks harmless.
OVERFLOWS = {
    "input": ([HUGE] * 4, node("y", "square", "x")),
    "axis": ([(1 << 32) + 1], node("y", "square", "x")),
    "tile": ([HUGE], node("y", "tile", "x", axis=0, count=HUGE)),
    "pad": ([2], node("y", "pad", "x", axis=0, before=2**31 - 1, after=2**31 - 1)),
    "broadcast": ([1], node("y", "broadcast", "x", shape=[HUGE] * 4)),
    "reshape": ([1], node("y", "reshape", "x", shape=[(1 << 32) + 1])),
    "concatenate": ([1 << 30], node("y", "concatenate", *["x"] * 4, axis=0)),
    "matmul": ([HUGE, 1], node("y", "matmul", "x", "x", transpose_b=1)),
    "arange": ([1], node("y", "arange", count=2.0**64)),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_a_size_that_overflows_is_refused(name, wire):
    shape, operation = OVERFLOWS[name]
    with pytest.raises(grpc.RpcError) as caught:
        estimate(wire, [declaration("x", shape)], [operation])
    assert caught.value.code() == Code.INVALID_ARGUMENT
    assert re.search("2147483647|2,147,483,647|2\\^31", caught.value.details())
