"""Subgraphs and `scan`: what is refused, odd loops that work, and which keep their rows apart."""

import numpy as np
import pytest

from recurd.v1.graph_pb2 import Graph, TensorType
from wire import (
    Code,
    declaration,
    floats,
    node,
    outputs,
    read,
    refused,
    scan,
    steps,
    subgraph,
    variable,
    whole_number,
    write,
)

X = np.arange(6.0).reshape(3, 2)
SUM = subgraph("h x", [node("next", "add", "h", "x")], "next h")


def run(wire, bodies, nodes, results=("y",), count=3):
    """The graph has "x" (3, 2), "zeros" (2), "count", and the variable "v", which starts as x."""
    workspace = wire.workspace(declaration("v", X.shape))
    given = [variable("v"), whole_number("count", count), node("zeros", "fill", value=0, shape=[2])]
    graph = wire.graph(workspace, [declaration("x", X.shape)], given + nodes, results, bodies)
    step = steps("evaluate", graph, 1, floats(X), shapes=[X.shape])
    return outputs(wire.run(workspace, write("v", floats(X)), step, read("v")))


def summing(**attributes):
    return [scan("y", 0, "count", "zeros", "x", **{"states": 1, "sequences": 1} | attributes)]


def nested(depth):
    """Bodies that add 1 to their state, each in a loop of the next."""
    one = [node("one", "constant", value=1), node("next", "add", "h", "one")]
    loops = ([scan("next", i, "n", "h", "n", states=1)] for i in range(depth - 1))
    bodies = [subgraph("h n", nodes, "next") for nodes in (one, *loops)]
    return bodies, [scan("y", depth - 1, "count", "zeros", "count", states=1)]


def in_body(*nodes, results="next"):
    return [subgraph("h x", nodes, results)], summing()


MANY = [f"n{i}" for i in range(1100)]
REFUSALS = {
    "only 1 come before it": ([SUM], [scan("y", 1, "count")]),
    "only 0 come before it": in_body(scan("next", 0, "h")),
    'needs the attribute "body"': ([], [node("y", "scan", "count")]),
    '"body" must be a subgraph': ([], [node("y", "scan", "count", body=0)]),
    "more than 4 deep": nested(5),
    "cannot hold variable": in_body(node("next", "variable", name="v")),
    "cannot hold assign": in_body(node("keep", "assign", "h", "x"), results="h"),
    '"zeros" is neither an input nor a node': in_body(node("next", "add", "h", "zeros")),
    "has a cycle": in_body(node("next", "add", "h", "next")),
    'Two nodes are named "h"': in_body(node("h", "tanh", "x"), results="h"),
    "that node has 0 results": in_body(results=""),
    "outputs, and the limit is 256": in_body(results="h " * 257),
    "inputs, and the limit is 1023": ([subgraph(" ".join(MANY[:1024]), [], "n0")], summing()),
    "nodes, and the limit is 4096": (
        [subgraph("h", [node(each, "tanh", "h") for each in MANY], "h")],
        [scan(name, 0, "count", "zeros") for name in "yabc"],
    ),
    "cannot be left out": ([SUM], [scan("y", 0, "count", "", "x")]),
    "its body has 2": ([SUM], [scan("y", 0, "count", "zeros")]),
    "states": ([SUM], summing(states=3)),
    "sequences": ([SUM], summing(sequences=2)),
    "axis": ([SUM], summing(axis=2)),
    "count": ([SUM], [scan("y", 0, "zeros", "zeros", "x", states=1, sequences=1)]),
    "has 3 steps, but a sequence has shape (3, 2)": ([SUM], summing(axis=1)),
    "() has no axis 0": ([SUM], [scan("y", 0, "count", "zeros", "count", states=1, sequences=1)]),
    "a step gives it shape ()": in_body(node("next", "sum", "h")),
    "a step gives it shape int32 (2,)": in_body(node("next", "cast", "h", dtype="int32")),
    'Node "y" (scan): Node "next" (dense)': in_body(node("next", "dense", "h", "x")),
    "7 axes": in_body(node("wide", "reshape", "x", shape=[2, 1, 1, 1, 1, 1]), results="h wide"),
}


def test_a_wrong_loop_is_refused(wire, subtests):
    for phrase, (bodies, nodes) in REFUSALS.items():
        with subtests.test(phrase), refused(Code.INVALID_ARGUMENT, phrase):
            run(wire, bodies, nodes)


@pytest.mark.parametrize(
    ("depth", "count", "phrase"),
    [(1, 0, "count is 0"), (1, -1, "count is -1"), (1, 2**20 + 1, "1048577"), (2, 1025, "1050625")],
)
def test_the_steps_are_limited_with_those_of_the_loops_around_them(wire, depth, count, phrase):
    with refused(Code.INVALID_ARGUMENT, phrase):
        run(wire, *nested(depth), count=count)


def test_an_estimate_gives_a_loops_own_steps_although_checkpoints_were_tried(wire):
    bodies, nodes = nested(2)
    given = [whole_number("count", 1025), node("zeros", "identity", "x")]
    graph = Graph(inputs=[declaration("x")], nodes=given + nodes, outputs=["y"], subgraphs=bodies)
    with refused(Code.INVALID_ARGUMENT, "1050625"):
        wire.call("EstimateMemory", graph=graph, inputs=[TensorType()])


def test_loops_may_lie_four_deep(wire):
    assert run(wire, *nested(4))[:2] == [81, 81]


def test_the_time_to_follow_gradients_through_states_is_limited(wire):
    """Each gradient has to go round the loop once for each of its states."""
    names = MANY[:256]
    ring = subgraph(" ".join(names), [], " ".join([*names[1:], names[0]]))
    loop = [scan("y", 0, "count", "x", *["v"] * 255, states=256), node("one", "constant", value=1)]
    gradients = [node(f"d{i}", "gradient", "one", "x") for i in range(40)]
    assert run(wire, [ring], loop + gradients[:20], ["y:253"])[:6] == list(X.flat)
    with refused(Code.INVALID_ARGUMENT, "from one state to another more than 8192 times"):
        run(wire, [ring], loop + gradients)


def test_a_graph_of_fixed_shapes_may_need_checkpoints(wire):
    loop = [whole_number("count", 2**20), scan("y", 0, "count", "x", states=1)]
    gradient = [node("loss", "sum", "y"), node("d", "gradient", "loss", "x")]
    x, bodies = [declaration("x", [4096])], [subgraph("h", [node("next", "sin", "h")], "next")]
    assert wire.graph(wire.workspace(), x, loop + gradient, ["d"], bodies)


def test_a_loop_without_outputs_does_nothing(wire):
    assert run(wire, [subgraph("", [], "")], [scan("y", 0, "count")], ["zeros"])[:2] == [0, 0]


def test_states_may_pass_through_change_places_and_share_a_value(wire):
    body = subgraph("a b c d e x w", [node("s", "add", "a", "x")], "s s d c e x w e s")
    first = [node("ones", "exp", "zeros"), node("twos", "add", "ones", "ones")]
    given = ["zeros", "zeros", "ones", "twos", "twos", "x", "ones"]
    loop = scan("y", 0, "count", *given, states=5, sequences=1, reverse=1)
    got = run(wire, [body], [*first, loop], [f"y:{i}" for i in range(9)])
    sums = X[::-1].cumsum(0)[::-1]
    expected = [sums[0], sums[0], [2, 2, 1, 1, 2, 2], X, [1] * 6, [2] * 6, sums, X]
    assert got == np.concatenate(expected, axis=None).tolist()


def test_a_variable_that_is_updated_is_read_as_the_step_found_it(wire):
    body = subgraph("h x", [node("next", "add", "h", "x")], "next next x")
    loop = scan("y", 0, "count", "zeros", "v", states=1, sequences=1)
    got = run(wire, [body], [loop, node("keep", "assign", "v", "y:1")], ["y:2"])
    assert got == [*X.flat, *X.cumsum(0).flat]


def test_a_fault_in_a_late_step_names_its_node_and_stops_the_updates(wire):
    nodes = [node("next", "multiply", "n", "n")]
    workspace = wire.workspace(declaration("v", dtype="DATA_TYPE_INT32"))
    loop = [whole_number("count", 9), scan("y", 0, "count", "count", states=1)]
    update = [variable("v"), node("keep", "assign", "v", "y")]
    x, bodies = [declaration("x", [1])], [subgraph("n", nodes, "next")]
    graph = wire.graph(workspace, x, loop + update, ["x"], bodies)
    with refused(Code.INVALID_ARGUMENT, '"next"', "int32 cannot hold"):
        wire.run(workspace, steps("evaluate", graph, 1, floats([0])))
    assert outputs(wire.run(workspace, read("v")), "<i4") == [0]


ROWS = node("rows", "length", "h", axis=0)
# Each makes "next" from the state "h", the element "x" and the variable "w", all (4, 4).
APART = {
    "a product with a variable": [node("next", "dense", "h", "w")],
    "a constant in each row": [
        ROWS,
        node("ones", "fill", "rows", "width", value=1),
        node("next", "add", "ones", "x"),
    ],
    "a state that ignores its past": [node("next", "softmax", "x")],
}
NOT_APART = {
    "a variable with a row for each": [node("next", "add", "h", "w")],
    "the batch's length as a number": [ROWS, node("next", "divide", "h", "rows")],
    "the batch's length from outside": [node("next", "divide", "h", "batch")],
    "a state that becomes a variable": [node("next", "tanh", "w")],
    "a softmax over the rows": [node("next", "softmax", "h", axis=0)],
    "a transposition": [node("next", "transpose", "h")],
    "dropout": [node("next", "dropout", "h", "width", rate=0.5, seed=1)],
    "the batch as a kernel": [node("next", "dense", "h", "x")],
}


def are_apart(wire, nodes, count="steps", first="zeros", axis=1):
    body = subgraph("h x w batch width", nodes, "next next")
    given = [first, "x", "w", "batch", "width"]
    outer = [
        variable("w"),
        *(node(name, "length", "x", axis=i) for i, name in enumerate(["batch", "steps", "width"])),
        node("zeros", "fill", "batch", "width", value=0),
        scan("y", 0, count, *given, states=1, sequences=1, axis=axis),
    ]
    x = declaration("x", [4, 4, 4])
    graph = Graph(inputs=[x], nodes=outer, outputs=["y", "y:1"], subgraphs=[body])
    fields = {"variables": [declaration("w", [4, 4])], "inputs": [TensorType(shape=[4, 4, 4])]}
    return wire.call("EstimateMemory", graph=graph, **fields).rows_are_independent


def test_a_scan_keeps_rows_apart_if_its_body_does(wire):
    found = [name for name, nodes in (APART | NOT_APART).items() if are_apart(wire, nodes)]
    assert found == list(APART)


@pytest.mark.parametrize("change", [{"count": "batch"}, {"first": "w"}, {"axis": 0}])
def test_what_a_scan_is_given_may_mix_rows(wire, change):
    assert not are_apart(wire, APART["a product with a variable"], **change)
