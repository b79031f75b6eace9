"""Batches.samples: batches that the daemon cuts from data sets."""

import fcntl
import os

import numpy as np
import pytest

from echo import FLOAT32, INT32, Echo, documented_order
from recurd.v1.dataset_pb2 import Column, Samples
from wire import (
    Adder,
    Code,
    Wire,
    declaration,
    floats,
    last_totals,
    node,
    outputs,
    refused,
    steps,
    store_dataset,
)


@pytest.mark.parametrize("count", [1, 2, 64, 65, 1000, 4097])
def test_the_order_is_the_documented_permutation(count, wire):
    echo = Echo(wire, np.arange(count, dtype="<i4"), 1, INT32)
    for seed in (0, 1, 2**64 - 1):
        order = echo.run(echo.command(count, count, seed=seed))
        assert order == documented_order(count, seed)
        assert sorted(order) == list(range(count))
    assert count < 64 or abs(np.corrcoef(order, range(count))[0, 1]) < 0.4


def test_random_layouts_match_numpy(device, wire):
    rng = np.random.default_rng(0)
    for trial in range(36):
        kind = ["<f4", "<i4", "<i2", "<u2", "i1", "u1"][trial % 6]
        width, window, stride, dilation, first_row, count = map(int, rng.integers(1, 6, 6))
        count, stride = 4 * count + 3, stride * int(rng.choice([1, 3000]))
        dilation *= int(rng.choice([1, 1, 2000]))
        rows = first_row + (count - 1) * stride + (window - 1) * dilation + 1
        one_hot = int(rng.choice([0, 0, 7]))
        table = rng.integers(*((0, 7) if one_hot else (-70000, 70000)), (rows, width)).astype(kind)
        dtype = INT32 if kind != "<f4" and rng.integers(2) else FLOAT32
        seed = int(rng.choice([0, trial + 1]))
        echo = Echo(wire, table, window * width * max(one_hot, 1), dtype)
        layout = {"first_row": first_row, "stride": stride, "window": window}
        layout |= {"dilation": dilation, "one_hot": one_hot}

        got = echo.run(
            echo.command(count, 4, seed=seed, column=layout),
            echo.command(count, 3, seed=seed, first=count - 3, column=layout),
        )

        starts = first_row + stride * np.array(documented_order(count, seed))
        expected = table[starts[:, None] + dilation * np.arange(window)]
        expected = np.eye(7)[expected.astype(int)] if one_hot else expected
        assert got == expected.ravel().tolist(), (kind, layout)


@pytest.mark.parametrize("seed", [0, 5])
def test_a_sample_may_be_larger_than_the_read_buffer(seed, wire):
    table = np.random.default_rng(0).integers(-999, 999, (4, 300_001)).astype("<i2")
    echo = Echo(wire, table, 300_001)
    expected = table[documented_order(4, seed)].ravel().tolist()
    assert echo.run(echo.command(4, 2, seed=seed)) == expected


def test_columns_stay_in_step_and_can_be_summed(device, wire):
    series = np.arange(101, dtype="<f4") ** 2
    dataset_id = store_dataset(wire, series)
    workspace = wire.workspace()
    nodes = [node("rises", "subtract", "y", "x"), node("all", "sum", "rises")]
    graph = wire.graph(workspace, [declaration(name, [-1]) for name in "xy"], nodes, ["all"])
    columns = [Column(dataset_id=dataset_id, row_elements=1, first_row=row) for row in (0, 1)]
    samples = Samples(columns=columns, count=100, shuffle_seed=3)
    command = steps("evaluate", graph, 20, shapes=[(5,), (5,)], samples=samples, sum_outputs=True)
    responses = wire.run(workspace, command, dataset_ids=[dataset_id, dataset_id])
    assert last_totals(responses) == {1: (20, [100**2])}


def test_steps_sent_again_go_on_where_they_stopped(device, wire):
    echo = Echo(wire, np.arange(12, dtype="<f4"), 1)
    begun = echo.run(echo.command(12, 2, n_steps=4, seed=9, sequence=1))
    rest = echo.run(echo.command(12, 2, seed=9, sequence=1))
    assert begun + rest == documented_order(12, 9)
    assert echo.run(echo.command(12, 2, seed=9, sequence=1)) == []


HUGE = 2**64 - 1
REFUSALS = [
    ({"count": 11}, "reaches row 10, but the data set has 10 rows"),
    ({"column": {"first_row": 1}}, "reaches row 10"),
    ({"column": {"first_row": HUGE}}, "the data set has 10 rows"),
    ({"count": 3, "column": {"stride": 2**63}}, "the data set has 10 rows"),
    ({"count": HUGE, "n_steps": 1}, "the data set has 10 rows"),
    ({"column": {"row_elements": 1, "window": 2, "dilation": HUGE}}, "has 20 rows"),
    ({"column": {"row_elements": 0}}, "takes 2 elements for each sample, but the column gives 0"),
    ({"column": {"row_elements": 2**63 + 1, "window": 2}}, "takes 2 elements"),
    ({"column": {"one_hot": 3}}, "the column gives 6"),
    ({"column": {"element_type": 99}}, "Unknown element type 99"),
    ({"column": {"element_type": "ELEMENT_TYPE_FLOAT32"}}, "cannot be read from float32"),
    ({"column": {"dataset_id": "f" * 64}}, "does not hold the data set"),
    ({"batch": 3, "n_steps": 4}, "run past the end of 10 samples"),
    ({"first": HUGE, "n_steps": 2}, "run past the end"),
    ({"count": 0, "n_steps": 1}, "run past the end of 0 samples"),
    ({"data": b"1234"}, "both samples and data"),
]


@pytest.mark.parametrize(("change", "phrase"), REFUSALS)
def test_a_bad_layout_is_refused_before_the_first_step(change, phrase, wire):
    echo = Echo(wire, np.arange(20, dtype="<i4").reshape(10, 2), 2, INT32)
    with refused(Code.INVALID_ARGUMENT, phrase):
        echo.run(echo.command(**{"count": 10} | change))
    assert wire.run(echo.id)[-1].applied.sequence == 0


def test_every_input_needs_a_column_and_the_batch_axis(wire):
    dataset_id = store_dataset(wire, np.zeros(4, "<f4"))
    workspace = wire.workspace()
    graph = wire.graph(workspace, [declaration("x", [2]), declaration("rate")], [], ["x"])
    for count, phrase in [(1, "given 1 columns"), (2, "the batch as their first axis")]:
        samples = Samples(columns=[Column(dataset_id=dataset_id, row_elements=1)] * count, count=4)
        command = steps("evaluate", graph, 1, shapes=[(2,), ()], samples=samples)
        with refused(Code.INVALID_ARGUMENT, phrase):
            wire.run(workspace, command, dataset_ids=[dataset_id])


def test_a_field_of_a_later_release_is_not_ignored(wire):
    echo = Echo(wire, np.zeros(1, "<f4"), 1)
    command = echo.command(1)
    command.evaluate.samples.columns[0].MergeFromString(bytes([15 << 3, 1]))
    with refused(Code.UNIMPLEMENTED, "field 15"):
        echo.run(command)


@pytest.mark.parametrize("bad", [-1, 3, 0.5, np.nan])
def test_a_bad_class_id_is_refused_with_its_sample(bad, wire):
    echo = Echo(wire, np.array([0, 1, 2, bad], "<f4"), 3)
    with refused(Code.INVALID_ARGUMENT, "Batch 2 of 2", '"x", sample 3', f"id {bad}", "0 to 2"):
        echo.run(echo.command(4, 2, column={"one_hot": 3}))
    assert wire.run(echo.id)[-1].applied.sequence == 1


def test_a_stored_value_that_is_not_finite_is_refused(wire):
    echo = Echo(wire, np.array([0, 1, 2, np.inf], "<f4"), 1)
    with refused(Code.INVALID_ARGUMENT, "Batch 2 of 2", "infinity at [1, 0]"):
        echo.run(echo.command(4, 2))


def test_a_stream_names_only_data_sets_that_exist(wire):
    workspace = wire.workspace()
    stream = wire.stream(workspace, ["0" * 64])
    stream.send()
    with refused(Code.NOT_FOUND, "no data set " + "0" * 64):
        stream.finish()
    assert stream.responses == []
    for malformed in ("", "../lock", "A" * 64, "0" * 65):
        with refused(Code.INVALID_ARGUMENT, "cannot be the id"):
            wire.run(workspace, dataset_ids=[malformed])
    with refused(Code.INVALID_ARGUMENT, "the limit is 64"):
        wire.run(workspace, dataset_ids=["0" * 64] * 65)


def test_a_stream_keeps_its_data_sets_and_marks_them_as_used(wire, daemon):
    echo = Echo(wire, np.array([41, 42], "<f4"), 1)
    path = daemon.datasets()[echo.dataset_id]
    an_hour_ago = path.stat().st_mtime - 3600
    os.utime(path, (an_hour_ago, an_hour_ago))
    stream = wire.stream(echo.id, [echo.dataset_id])
    stream.send()
    stream.receive_until(lambda _: True)
    assert path.stat().st_mtime > an_hour_ago + 3000
    with path.open() as file:
        with pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        stream.finish()
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_data_set_that_is_damaged_meanwhile_fails_only_its_stream(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        echo = Echo(wire, np.arange(512, dtype="<f4"), 1)
        stream = wire.stream(echo.id, [echo.dataset_id])
        stream.send()
        stream.receive_until(lambda _: True)
        os.truncate(daemon.datasets()[echo.dataset_id], 1024 + 8)
        stream.send(echo.command(512))
        # What is left of the second block cannot be checked, and so is not used.
        with refused(Code.DATA_LOSS, "Batch 257 of 512", "cut short"):
            stream.finish()
        assert outputs(stream.responses) == list(range(256))


def test_a_long_command_reports_keeps_its_lease_and_lets_others_run(make_daemon):
    daemon = make_daemon("--lease", "1s").start()
    with Wire(daemon.address) as wire:
        count = 2**26  # Minutes of steps.
        echo = Echo(wire, np.zeros(count, "u1"), 1)
        stream = wire.stream(echo.id, [echo.dataset_id])
        stream.send(echo.command(count, sum_outputs=True))
        # Responses are at least 50 ms apart, so these outlast the lease.
        stream.receive_until(lambda _: len(stream.responses) > 40)
        adder = Adder(wire)
        assert outputs(wire.run(adder.id, adder.add([1, 2]))) == [1, 3]
        assert wire.predict(adder.id, adder.graph_id, floats([4])).outputs[0].data == floats([7])
        applied = [response.applied.sequence for response in stream.responses]
        assert applied == sorted(applied) and applied[-1] > applied[1]
