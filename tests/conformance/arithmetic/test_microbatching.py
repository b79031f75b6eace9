"""A batch that does not fit is split, with the results of the whole batch.

Every axis has the batch's length, so that nothing can tell the batch from another axis by size.
"""

import numpy as np
import pytest

from recurd.v1.graph_pb2 import Graph, TensorType
from recurd.v1.stream_pb2 import Command, Resume, Snapshot
from wire import (
    Code,
    Wire,
    declaration,
    floats,
    last_totals,
    node,
    outputs,
    read,
    refused,
    steps,
    variable,
    write,
)

N = 5
INT32 = "DATA_TYPE_INT32"
VARIABLES = {"scale": [N], "square": [N, N], "cube": [N, N, N], "bias": [N]}
VARIABLES |= {f"gates {count}": [N, count * N] for count in (3, 4)}
# The widths of ballast at which, in units of the cap, 3, 2 and 1 rows fit.
# The variable and each row take 4 bytes for each unit of width.
BALLAST = {2: 1 / 22, 4: 1 / 15.8, 8: 1 / 11.5}


def op(operation, *inputs, name="y", **attributes):
    return node(name, operation, *inputs, **attributes)


# Each makes "y" from "cubes" (N, N, N), "squares" (N, N), "row" (N), "ids" (N, N) and "mask",
# which come from the batch, and from VARIABLES. "batch" is its length and "step" a counter.
ROW_BY_ROW = {
    "a variable that every row sees": [op("multiply", "cubes", "square")],
    "a variable with a row for each": [op("multiply", "squares", "square")],
    "where": [op("where", "mask", "squares", "bias")],
    "dropout": [op("dropout", "cubes", "step", rate=0.5, seed=1)],
    "a mask shared by steps": [
        op("dropout", "cubes", "step", rate=0.5, seed=1, noise_shape=[0, 1, 0])
    ],
    "a mask shared by rows": [op("dropout", "cubes", "step", rate=0.5, seed=1, noise_shape=[N])],
    "noise": [
        op("random_normal", "step", "batch", name="noise", seed=3),
        op("add", "row", "noise"),
    ],
    "the rows' numbers": [op("arange", "batch", name="numbers"), op("add", "row", "numbers")],
    "the batch's length as a number": [op("divide", "squares", "batch")],
    "batch and time merged": [
        op("reshape", "cubes", name="merged", shape=[-1, N]),
        op("dropout", "merged", "step", name="thinned", rate=0.5, seed=2),
        op("dense", "thinned", "square", "bias", name="dense"),
        op("constant", name="rest", value=-1, dtype="int32"),
        op("reshape", "dense", "batch", "rest"),
    ],
    "a learned first state": [
        op("broadcast", "bias", "batch", "batch", name="first"),
        op("gru", "cubes", "gates 3", "gates 3", "", "first"),
    ],
    "broadcast": [
        op("expand_dims", "row", name="column", axis=1),
        op("broadcast", "column", "batch", "batch"),
    ],
    "transpose": [op("transpose", "cubes", axes=[0, 2, 1])],
    "the last step": [
        op("slice", "cubes", name="last", axis=1, start=-1),
        op("squeeze", "last", axis=1),
    ],
    "pad": [op("pad", "squares", axis=1, before=2)],
    "tile": [op("tile", "squares", axis=-1, count=2)],
    "repeat": [op("repeat", "squares", axis=1, count=2)],
    "concatenate": [op("concatenate", "squares", "square", "mask", axis=1)],
    **{name: [op(name, "cubes", axes=[1])] for name in ("sum", "mean", "prod", "max", "min")},
    **{name: [op(name, "cubes", axis=1)] for name in ("cumsum", "softmax", "log_softmax")},
    **{name: [op(name, "cubes")] for name in ("argmax", "argmin", "identity", "stop_gradient")},
    **{name: [op(name, "cubes", axis=1)] for name in ("cumprod", "argsort")},
    "searchsorted": [
        op("exp", "bias", name="gaps"),
        op("cumsum", "gaps", name="edges", axis=0),
        op("searchsorted", "edges", "cubes"),
    ],
    "fft": [op("fft", "squares", "square")],
    "a block read and written": [
        op("slice_at", "cubes", "step", name="block", axis=1, count=2),
        op("slice_update", "x", "block", "step", axis=1),
    ],
    "top_k": [op("top_k", "squares", k=2)],
    "in_top_k": [op("in_top_k", "cubes", "ids", k=2)],
    "embedding": [op("embedding", "square", "ids")],
    "take from a table": [op("take", "square", "ids", axis=0)],
    "take from each row": [op("take", "squares", "ids", axis=1)],
    "take_along_axis": [op("take_along_axis", "squares", "ids", axis=1)],
    "one_hot": [op("one_hot", "ids", depth=N)],
    "dense": [op("dense", "squares", "square", "bias")],
    "a product in each row": [op("matmul", "cubes", "cubes", transpose_b=1)],
    "a product with a variable": [op("matmul", "squares", "square")],
    "a variable on the left": [op("matmul", "square", "cubes")],
    "conv1d": [op("conv1d", "cubes", "cube", "bias", padding="causal")],
    **{name: [op(name, "cubes", size=2)] for name in ("max_pool1d", "average_pool1d")},
    **{
        name: [op(name, "squares", "mask")]
        for name in ("mse", "sigmoid_crossentropy", "softmax_crossentropy")
    },
    "sparse_softmax_crossentropy": [op("sparse_softmax_crossentropy", "cubes", "ids")],
    "lstm": [op("lstm", "cubes", "gates 4", "gates 4", "", "squares", "square")],
    "lstm with a mask and dropout": [
        op(
            "lstm",
            *("cubes", "gates 4", "gates 4", "", "", "", "mask", "step"),
            dropout=0.3,
            recurrent_dropout=0.3,
            seed=4,
        )
    ],
    "simple_rnn": [op("simple_rnn", "cubes", "square", "square", "bias", "squares", "mask")],
}

ACROSS_ROWS = {
    "a row's values as columns": [op("add", "squares", "row")],
    "a row broadcast to columns": [op("broadcast", "row", "batch", "batch")],
    "transpose": [op("transpose", "squares")],
    "reshape": [op("reshape", "squares", shape=[N, N])],
    "expand_dims": [op("expand_dims", "row", axis=0)],
    "reversal": [op("slice", "squares", axis=0, step=-1)],
    "tile": [op("tile", "squares", axis=-2, count=2)],
    "concatenate": [op("concatenate", "squares", "mask", axis=0)],
    "max": [op("max", "squares", axes=[0])],
    "cumsum": [op("cumsum", "squares", axis=0)],
    "softmax": [op("softmax", "row")],
    "argsort": [op("argsort", "row")],
    "fft": [op("fft", "row", "bias")],
    "slice_update": [op("slice_update", "squares", "mask", "step", axis=0)],
    "segment_sum": [
        op("max", "ids", name="segments", axes=[1]),
        op("segment_sum", "squares", "segments", count=N),
    ],
    "top_k": [op("top_k", "row", k=N)],
    "the batch as a table": [op("embedding", "squares", "ids")],
    "take": [op("take", "squares", "ids", axis=0)],
    "take_along_axis": [op("take_along_axis", "squares", "ids", axis=0)],
    "the batch as a kernel": [op("dense", "squares", "squares")],
    "the batch as a bias": [op("dense", "squares", "square", "row")],
    "all pairs of rows": [op("matmul", "squares", "squares", transpose_b=1)],
    "a product over rows": [op("matmul", "squares", "square", transpose_a=1)],
    "batch normalisation": [
        op("mean", "squares", name="centre", axes=[0]),
        op("subtract", "squares", "centre"),
    ],
    "a weighted mean": [
        op("sum", "mask", name="count"),
        op("multiply", "squares", "mask", name="kept"),
        op("divide", "kept", "count"),
    ],
    "counts above thresholds": [
        op("sum_above", "squares", "mask", "bias", name="counts"),
        op("multiply", "row", "counts"),
    ],
    "a recurrent layer that reads no input": [
        op("gru", "cube", "gates 3", "gates 3", name="encoded"),
        op("add", "cubes", "encoded"),
    ],
}


@pytest.fixture
def cap(device):
    """What cuDNN asks for on a real GPU is not known in advance, so there it is made small."""
    return 2**28 if device == "cuda" else 2**19


@pytest.fixture
def capped(make_daemon, device, cap):
    with Wire(make_daemon("--device-memory", str(cap), device=device).start().address) as wire:
        yield wire


def ballast(source, offset):
    """Makes "heavy" (N) from rows and a scalar, by way of rows as wide as "ballast".

    A product reads those, so fusion cannot keep them out of memory. It adds 0 at any width.
    """
    return [
        node("as floats", "cast", source, dtype="float32"),
        node("the rest", "constant", value=-1, dtype="int32"),
        node("flat", "reshape", "as floats", "batch", "the rest"),
        node("waves", "sin", "flat"),
        node("means", "mean", "waves", axes=[1], keepdims=1),
        node("one each", "add", "means", offset),
        node("wide", "add", "one each", "ballast"),
        node("zeros", "expand_dims", "ballast", axis=1),
        node("nothing", "matmul", "wide", "zeros"),
        node("narrow", "add", "one each", "nothing"),
        node("bent", "tanh", "narrow"),
        node("heavy", "mean", "bent", axes=[1]),
    ]


class Case:
    """Its outputs are y, the loss, and the gradients of the variables and of x."""

    def __init__(self, wire, nodes, width, heavy_from):
        shapes = VARIABLES | {"ballast": [int(width)]}
        self.variables = [declaration(*each) for each in shapes.items()]
        self.variables.append(declaration("step", dtype=INT32))
        nodes = [
            *(variable(each.name) for each in self.variables),
            node("batch", "length", "x", axis=0),
            node("cubes", "multiply", "x", "scale"),
            node("squares", "mean", "cubes", axes=[1]),
            node("row", "mean", "squares", axes=[1]),
            node("mask", "greater", "ids", "step"),
            *nodes,
            node("offset", "mean", "scale"),
            *ballast(heavy_from, "offset"),
            node("y as floats", "cast", "y", dtype="float32"),
            node("of y", "square", "y as floats"),
            node("mean of y", "mean", "of y"),
            node("mean of heavy", "mean", "heavy"),
            node("loss", "multiply", "mean of y", "mean of heavy"),
            node("derivatives", "gradient", "loss", "x", *VARIABLES),
        ]
        inputs = [declaration("x", [N, N, N]), declaration("ids", [N, N], INT32)]
        derivatives = [f"derivatives:{i}" for i in range(1 + len(VARIABLES))]
        self.wire, self.id = wire, wire.workspace(*self.variables)
        self.graph_id = wire.graph(self.id, inputs, nodes, ["y as floats", "loss", *derivatives])

    def run(self, ids=None):
        """Returns the parts, and each output."""
        rng = np.random.default_rng(0)
        writes = [write(n, floats(rng.uniform(-1, 1, shape))) for n, shape in VARIABLES.items()]
        ids = rng.integers(0, N, (N, N)) if ids is None else ids
        data = floats(rng.uniform(-2, 3, (N, N, N))) + ids.astype("<i4").tobytes()
        shapes = [(N, N, N), TensorType(dtype=INT32, shape=(N, N))]
        command = steps("evaluate", self.graph_id, 1, data, shapes=shapes)
        responses = self.wire.run(self.id, *writes, command)
        self.wire.delete_workspaces()
        first = first_result(responses)
        ends = np.cumsum([np.prod(each.shape, dtype=int) for each in first.outputs])
        return first.parts, np.split(outputs(responses), ends[:-1])


def first_result(responses):
    return next(result for each in responses for result in each.results)


def assert_split_is_whole(wire, capped, cap, cases, heavy_from):
    for name, nodes in cases.items():
        parts, expected = Case(wire, nodes, 1, heavy_from).run()
        assert parts == 1 and np.isfinite(np.concatenate(expected)).all(), name
        for wanted_parts in (4, 8):
            parts, got = Case(capped, nodes, cap * BALLAST[wanted_parts], heavy_from).run()
            assert parts == wanted_parts, name
            for number, (one, other) in enumerate(zip(got, expected, strict=True)):
                tolerance = 1e-4 * np.abs(other).max()
                np.testing.assert_allclose(one, other, 0, tolerance, err_msg=f"{name}: {number}")


def test_what_goes_row_by_row_runs_in_parts(wire, capped, cap):
    assert_split_is_whole(wire, capped, cap, ROW_BY_ROW, "y")


def test_what_mixes_rows_gets_them_all_from_the_parts_before_it(wire, capped, cap):
    assert_split_is_whole(wire, capped, cap, ACROSS_ROWS, "cubes")


def test_what_follows_a_mixing_of_rows_is_not_split_and_the_error_says_so(capped, cap):
    for nodes in ACROSS_ROWS.values():
        with refused(Code.RESOURCE_EXHAUSTED, "One step needs", "takes all its rows at once"):
            Case(capped, nodes, cap * BALLAST[8], "y").run()


def test_two_gradients_are_not_split(capped, cap):
    nodes = [node("other", "gradient", "mean of heavy", "scale"), op("stop_gradient", "other")]
    with refused(Code.RESOURCE_EXHAUSTED, "cannot be split", "more than one gradient"):
        Case(capped, nodes, cap * BALLAST[8], "cubes").run()


def test_ids_are_checked_in_the_whole_batch(capped, cap):
    ids = np.zeros((N, N))
    ids[3, 1] = N
    with refused(Code.INVALID_ARGUMENT, '"ids"', "[3, 1]"):
        Case(capped, ROW_BY_ROW["embedding"], cap * BALLAST[8], "y").run(ids)


class Trainer:
    """A stateful GRU with dropout, a weighted loss, a penalty and a clipped gradient."""

    def __init__(self, wire, width):
        shapes = {name: [N, 3 * N] for name in ("weight", "mean", "variance")}
        shapes |= {"state": [N, N], "ballast": [int(width)]}
        self.variables = [declaration(*each) for each in shapes.items()]
        self.variables.append(declaration("step", dtype=INT32))
        nodes = [
            *(variable(each.name) for each in self.variables),
            node("batch", "length", "x", axis=0),
            node("thinned", "dropout", "x", "step", rate=0.3, seed=1),
            node("gru", "gru", "thinned", "weight", "weight", "", "state"),
            node("keep", "assign", "state", "gru:1"),
            *ballast("gru", "penalty"),
            node("weighted", "multiply", "heavy", "weights"),
            node("total", "sum", "weighted"),
            node("count", "sum", "weights"),
            node("error", "divide", "total", "count"),
            node("squares", "square", "weight"),
            node("penalty", "mean", "squares"),
            node("loss", "add", "error", "penalty"),
            node("derivative", "gradient", "loss", "weight"),
            node("clipped", "clip", "derivative", min=-0.01, max=0.01),
            node("rate", "constant", value=0.05),
            node("update", "adam", "weight", "mean", "variance", "clipped", "rate", "step"),
            node("tick", "increment", "step"),
        ]
        inputs = [declaration("x", [N, N, N]), declaration("weights", [N])]
        self.graph = Graph(inputs=inputs, nodes=nodes, outputs=["loss"])
        self.id = wire.workspace(*self.variables)
        self.graph_id = wire.graph(self.id, inputs, nodes, ["loss"])
        rng = np.random.default_rng(0)
        wire.run(self.id, write("weight", floats(rng.uniform(-1, 1, shapes["weight"]))))
        self.batches = rng.uniform(0.1, 1, (6, N**3 + N))

    def train(self, first=0, end=6, action="train", **fields):
        data, shapes = floats(self.batches[first:end]), [(N, N, N), (N,)]
        return steps(action, self.graph_id, end - first, data, shapes=shapes, **fields)


@pytest.mark.parametrize("parts", BALLAST)
def test_training_in_parts_is_training_on_the_batch(parts, wire, capped, cap):
    whole, split = Trainer(wire, 1), Trainer(capped, cap * BALLAST[parts])
    expected = outputs(wire.run(whole.id, whole.train(), read("weight"), read("state")))

    held = capped.run(split.id, split.train(0, 1, "hold"), Command(resume=Resume(held=2)))
    summed = capped.run(split.id, split.train(1, 4, sum_outputs=True))
    rest = capped.run(split.id, split.train(4, 6), read("weight"), read("state"))

    assert [first_result(each).parts for each in (held, summed, rest)] == [parts] * 3
    assert outputs(held) == pytest.approx(expected[:1] * 2, rel=1e-5)
    assert last_totals(summed) == {4: (3, [pytest.approx(sum(expected[1:4]), rel=1e-5)])}
    assert outputs(rest) == pytest.approx(expected[4:], abs=1e-4)
    inputs = [each.type for each in split.graph.inputs]
    estimate = capped.call(
        "EstimateMemory", variables=split.variables, graph=split.graph, inputs=inputs
    )
    assert estimate.parts == parts and estimate.device_memory.used_bytes <= cap


def test_a_loss_that_is_not_finite_stops_a_split_step(capped, cap):
    split = Trainer(capped, cap * BALLAST[4])
    before = outputs(capped.run(split.id, split.train(0, 2), read("weight"), read("state")))[2:]
    split.batches[2, -N:] = 0
    with refused(Code.OUT_OF_RANGE, "at step 3"):
        capped.run(split.id, split.train(2, 6))
    assert outputs(capped.run(split.id, read("weight"), read("state"))) == before


def test_a_resumed_run_keeps_its_split_on_a_daemon_with_more_memory(make_daemon, device, cap):
    daemon = make_daemon("--device-memory", str(cap), device=device).start()
    with Wire(daemon.address) as wire:
        split = Trainer(wire, cap * BALLAST[4])
        wire.run(split.id, split.train(0, 3), Command(snapshot=Snapshot()))
        uninterrupted = wire.run(split.id, split.train(3, 6), read("weight"))
    daemon.crash()
    daemon.command[-1] = str(4 * cap)
    with Wire(daemon.start().address) as wire:
        resumed = wire.run(split.id, split.train(3, 6), read("weight"))
        fresh = Trainer(wire, cap * BALLAST[4])
        assert first_result(wire.run(fresh.id, fresh.train())).parts == 1
    assert first_result(resumed).parts == 4
    assert outputs(resumed) == outputs(uninterrupted)


def test_the_split_does_not_depend_on_other_work(capped, cap):
    split = Trainer(capped, cap * BALLAST[2])
    hog = capped.stream(capped.workspace(declaration("big", [cap // 8])))
    hog.send()
    hog.receive_until(lambda response: response.HasField("applied"))
    stream = capped.stream(split.id)
    stream.send(split.train())
    stream.receive_until(lambda response: response.waiting)
    hog.finish()
    assert first_result(stream.finish()).parts == 2


def test_what_earlier_steps_took_makes_way_for_a_workspaces_own_needs(make_daemon):
    with Wire(make_daemon("--host-memory", "96M").start().address) as wire:
        split = Trainer(wire, 2**24 * BALLAST[4])
        assert first_result(wire.run(split.id, split.train(0, 1))).parts > 1
        more = [declaration("more", [2**20])]
        wire.call("CreateVariables", workspace_id=split.id, variables=more)
        responses = wire.run(split.id, split.train(1, 2), read("more"), split.train(2, 3))
        assert responses[-1].applied.step == 3
