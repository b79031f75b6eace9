"""Batches.sum_outputs: running totals in place of each step's outputs."""

import numpy as np
import pytest

from wire import (
    Adder,
    Code,
    Learner,
    Wire,
    declaration,
    floats,
    last_totals,
    node,
    outputs,
    read,
    refused,
    steps,
    totals,
    variable,
)


def test_totals_are_the_sums_of_the_steps_outputs(device, wire):
    plain, summed = Learner(wire), Learner(wire)
    values = np.linspace(-3, 3, 40)
    *losses, weight = outputs(wire.run(plain.id, plain.learn(values), read("weight")))
    commands = [summed.learn(part, sum_outputs=True) for part in np.split(values, [1, 25])]
    responses = wire.run(summed.id, *commands, read("weight"))

    for number, count, [total] in totals(responses):
        assert total == pytest.approx(sum(losses[number - 1 :][:count]), rel=3e-7)
    counts = {number: count for number, (count, _) in last_totals(responses).items()}
    assert counts == {1: 1, 2: 24, 26: 15}
    assert outputs(responses)[-1] == weight
    typed = [result.sequence for each in responses for result in each.results if result.outputs]
    assert typed == [1, 2, 26, 41]


def test_summed_and_plain_commands_alternate(device, wire):
    adder = Adder(wire)
    commands = [adder.add([1] * 10, sum_outputs=number % 2 == 0) for number in range(4)]
    responses = wire.run(adder.id, *commands)
    assert last_totals(responses) == {1: (10, [55]), 21: (10, [255])}
    plain = [each for response in responses for each in response.results]
    data = b"".join(each.data for each in plain if each.sequence in (11, 31))
    assert data == floats([*range(11, 21), *range(31, 41)])


def test_several_outputs_are_summed_and_may_span_messages(device, wire):
    workspace = wire.workspace(declaration("zeros", [200_000]))
    nodes = [variable("zeros"), node("wide", "add", "zeros", "x"), node("squared", "square", "x")]
    graph = wire.graph(workspace, [declaration("x", [1])], nodes, ["squared", "wide", "x"])
    responses = wire.run(
        workspace, steps("evaluate", graph, 3, floats([1, 2, 3]), sum_outputs=True)
    )
    assert last_totals(responses) == {1: (3, [14] + [6] * 200_001)}


def test_small_terms_are_not_lost_beside_a_large_total(device, wire):
    workspace = wire.workspace()
    graph = wire.graph(workspace, [declaration("x", [1])], [], ["x"])
    data = floats([2**24] + [1] * 500)
    responses = wire.run(workspace, steps("evaluate", graph, 501, data, sum_outputs=True))
    assert last_totals(responses) == {1: (501, [2**24 + 500])}


def test_totals_come_now_and_then_while_a_command_runs(device, wire):
    adder = Adder(wire)
    nodes = [variable("total"), node("one", "constant", value=1)]
    graph = wire.graph(adder.id, [], nodes, ["one"])
    stream = wire.stream(adder.id)
    stream.send(steps("evaluate", graph, 2**32 - 1, shapes=[], sum_outputs=True))
    stream.receive_until(lambda _: len(totals(stream.responses)) >= 3)
    stream.cancel()
    sets = totals(stream.responses)
    assert all(values == [count] for _, count, values in sets)
    assert sets[-1][1] > len(sets)


def test_skipped_steps_are_not_among_the_totals(device, wire):
    adder = Adder(wire)
    wire.run(adder.id, adder.add([1, 2], 1, sum_outputs=True))
    again = wire.run(adder.id, adder.add([1, 2, 4, 8], 1, sum_outputs=True))
    assert last_totals(again) == {3: (2, [7 + 15])}


@pytest.mark.parametrize("bad_step", [1, 6, 7, 8, 9])
def test_a_step_that_is_not_finite_is_named_after_the_totals_before_it(bad_step, device, wire):
    values = [1.0] * 12
    plain, summed = Learner(wire), Learner(wire)
    losses = outputs(wire.run(plain.id, plain.learn(values)))[: bad_step - 1]
    values[bad_step - 1] = 1e30
    stream = wire.stream(summed.id)
    stream.send(*(summed.learn(part, sum_outputs=True) for part in (values[:7], values[7:])))
    with refused(Code.OUT_OF_RANGE, f"at step {bad_step}"):
        stream.finish()
    parts = {1: losses[:7], 8: losses[7:]}
    expected = {n: (len(part), [pytest.approx(sum(part))]) for n, part in parts.items() if part}
    assert last_totals(stream.responses) == expected
    assert summed.count(wire) == bad_step - 1


@pytest.mark.parametrize("data", [floats([1, 2, np.nan, 4]), floats([1, 2, 3])[:-1]])
def test_bad_data_is_refused_after_the_totals_before_it(data, device, wire):
    adder = Adder(wire)
    stream = wire.stream(adder.id)
    stream.send(steps("evaluate", adder.graph_id, 4, data, sum_outputs=True))
    with refused(Code.INVALID_ARGUMENT, "3 of 4"):
        stream.finish()
    assert last_totals(stream.responses) == {1: (2, [1 + 3])}


def test_a_stream_that_is_taken_over_gets_its_totals(device, wire, daemon):
    adder = Adder(wire)
    old = wire.stream(adder.id)
    old.send(steps("evaluate", adder.graph_id, 3, floats([1, 2]), sum_outputs=True))
    old.receive_until(lambda response: response.applied.sequence == 2)
    with Wire(daemon.address) as other:
        other.run(adder.id)
    with refused(Code.ABORTED, "taken over"):
        old.finish()
    assert last_totals(old.responses) == {1: (2, [1 + 3])}


def test_what_cannot_be_summed_is_refused(wire):
    learner = Learner(wire)
    graph = wire.graph(learner.id, [], [variable("count")], ["count"])
    with refused(Code.INVALID_ARGUMENT, "Output 0 is int32", "only float32"):
        wire.run(learner.id, steps("evaluate", graph, 1, shapes=[], sum_outputs=True))
    with refused(Code.INVALID_ARGUMENT, "held step"):
        wire.run(learner.id, learner.learn([1], action="hold", sum_outputs=True))


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_without_device_metrics_the_totals_are_kept_on_the_host(make_daemon, shared_daemon):
    without = make_daemon("--without", "device-metrics", device="fake_cuda").start()
    staged = []
    for daemon in (shared_daemon("fake_cuda"), without):
        with Wire(daemon.address) as wire:
            adder = Adder(wire)
            stream = wire.stream(adder.id)
            stream.send(adder.add([1] * 9, sum_outputs=True), adder.add([1, 1], sum_outputs=True))
            stream.receive_until(lambda response: response.applied.sequence == 11)
            uses = wire.call("GetStatus").devices[0].memory.uses
            staged.append(next(use.bytes for use in uses if use.name == "staging"))
            assert last_totals(stream.finish()) == {1: (9, [45]), 10: (2, [21])}
            wire.delete_workspaces()
    assert staged[0] > staged[1]


def test_a_sum_of_millions_of_terms_keeps_its_precision(wire, device):
    count = 2**24
    workspace = wire.workspace(declaration("zeros", [count]))
    nodes = [variable("zeros"), node("all", "add", "x", "zeros"), node("mean", "mean", "all")]
    graph = wire.graph(workspace, [declaration("x", [1])], nodes, ["mean"])
    [mean] = outputs(wire.run(workspace, steps("evaluate", graph, 1, floats([0.7]), shapes=[(1,)])))
    assert mean == pytest.approx(0.7, rel=5e-6)
