"""A loop whose activations do not fit keeps only checkpoints, with the same results."""

import numpy as np
import pytest

from recurd.v1.graph_pb2 import TensorType
from recurd.v1.stream_pb2 import Command, Resume, Snapshot
from wire import Code, Looper, Wire, outputs, read, refused

UNITS, CAP = 64, 2**19


@pytest.fixture
def capped(make_daemon, device):
    with Wire(make_daemon("--device-memory", str(CAP), device=device).start().address) as wire:
        yield wire


def batches(count, rows, steps):
    return np.random.default_rng(1).normal(size=(count, rows, steps, 1))


def choice(responses):
    first = next(result for each in responses for result in each.results)
    return first.parts, first.recomputes


def estimate(wire, looper, rows, steps, graph=None):
    fields = {"variables": looper.variables, "inputs": [TensorType(shape=[rows, steps, 1])]}
    return wire.call("EstimateMemory", graph=graph or looper.graph, **fields)


def activations(response):
    return next(use.bytes for use in response.device_memory.uses if use.name == "activations")


@pytest.mark.parametrize(("rows", "steps", "is_split"), [(2, 410, False), (29, 130, True)])
def test_training_with_checkpoints_is_plain_training(wire, capped, rows, steps, is_split):
    data, state = batches(3, rows, steps), [read("kernel"), read("recurrent"), read("seed")]
    plain, small = Looper(wire, UNITS), Looper(capped, UNITS)
    expected = wire.run(plain.id, plain.run(data), *state)

    held = capped.run(small.id, small.run(data[:1], "hold"), Command(resume=Resume(held=3)))
    rest = capped.run(small.id, small.run(data[1:]), *state)

    parts, recomputes = choice(rest)
    assert choice(expected) == (1, False)
    assert recomputes and (parts > 1) == is_split and choice(held) == (parts, True)
    assert outputs(held) == pytest.approx(outputs(expected)[:1] * 2, rel=1e-5)
    assert outputs(rest) == pytest.approx(outputs(expected)[1:], abs=1e-5)
    assert outputs(rest, "<i4")[-1] == 3 * steps
    estimated = estimate(capped, small, rows, steps)
    assert (estimated.parts, estimated.recomputes) == (parts, True)
    assert estimated.device_memory.used_bytes <= CAP


def test_memory_grows_like_the_root_of_the_length(make_daemon):
    with Wire(make_daemon("--device-memory", "8M").start().address) as wire:
        looper = Looper(wire, 256)
        for graph in (looper.graph, looper.forward):
            short, long = (estimate(wire, looper, 1, n, graph) for n in (100**2, 200**2))
            assert (short.parts, long.parts) == (1, 1)
            assert activations(long) < 2.3 * activations(short)
            # Without a gradient, nothing runs twice.
            assert long.recomputes == (graph is looper.graph)


def test_a_prediction_in_chunks_is_the_same(wire, capped):
    data = batches(1, 2, 2000)
    plain, small = Looper(wire, UNITS), Looper(capped, UNITS)
    expected = wire.run(plain.id, plain.run(data, graph_id=plain.predict_id))
    got = capped.run(small.id, small.run(data, graph_id=small.predict_id))
    assert activations(estimate(wire, plain, 2, 2000, plain.forward)) > CAP
    assert choice(got) == (1, False)
    assert outputs(got) == pytest.approx(outputs(expected), abs=1e-5)


def test_a_stack_with_too_many_elements_for_a_tensor_leads_to_checkpoints(wire):
    rows, steps = 40, 1000**2
    assert rows * steps * UNITS > 2**31
    estimated = estimate(wire, Looper(wire, UNITS), rows, steps)
    assert estimated.parts > 0 and estimated.recomputes


def test_a_refusal_says_that_checkpoints_were_tried(capped):
    looper = Looper(capped, UNITS)
    with refused(Code.RESOURCE_EXHAUSTED, "with checkpoints in its loops, the model still needs"):
        capped.run(looper.id, looper.run(batches(1, 1, 60_000)))


def test_a_resumed_run_keeps_its_checkpoints_on_a_daemon_with_more_memory(make_daemon, device):
    data = batches(3, 2, 410)
    daemon = make_daemon("--device-memory", str(CAP), device=device).start()
    with Wire(daemon.address) as wire:
        looper = Looper(wire, UNITS)
        wire.run(looper.id, looper.run(data[:1]), Command(snapshot=Snapshot()))
        uninterrupted = wire.run(looper.id, looper.run(data[1:]), read("recurrent"))
    daemon.crash()
    daemon.command[-1] = str(16 * CAP)
    with Wire(daemon.start().address) as wire:
        resumed = wire.run(looper.id, looper.run(data[1:]), read("recurrent"))
        assert not estimate(wire, looper, 2, 410).recomputes
    assert choice(resumed) == (1, True)
    assert outputs(resumed) == outputs(uninterrupted)
