"""The protocol's rules, kept and broken."""

import grpc
import numpy as np
import pytest

from recurd.v1.graph_pb2 import TensorType
from recurd.v1.stream_pb2 import Command, Resume, Snapshot, VariableNames
from wire import (
    MAX_MESSAGE_BYTES,
    Adder,
    Code,
    Learner,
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

INT32 = "DATA_TYPE_INT32"


def position(point):
    return point.sequence, point.step


def test_commands_apply_in_order(device, wire):
    adder = Adder(wire)
    responses = wire.run(
        adder.id,
        write("total", floats([10])),
        adder.add([1, 2]),
        Command(reset_variables=VariableNames(names=["total"])),
        adder.add([4]),
        read("total"),
    )
    assert outputs(responses) == [11, 13, 4, 4]
    assert responses[0].device.name == ("cpu" if device == "cpu" else "cuda:0")
    assert position(responses[-1].applied) == (6, 0)
    firsts = [result for each in responses for result in each.results if result.outputs]
    assert [result.sequence for result in firsts] == [2, 5, 6]


def test_commands_sent_again_are_applied_once(device, wire):
    adder = Adder(wire)
    start = write("total", floats([100]), sequence=1)
    assert outputs(wire.run(adder.id, start, adder.add([1, 2], sequence=2))) == [101, 103]

    again = wire.run(adder.id, start, adder.add([1, 2, 4, 8], sequence=2))

    assert outputs(again) == [107, 115]
    assert next(result.sequence for each in again for result in each.results) == 4
    assert again[-1].applied.sequence == 5


def test_a_gap_in_the_numbers_is_refused_after_earlier_results(wire):
    adder = Adder(wire)
    stream = wire.stream(adder.id)
    stream.send(adder.add([1, 2], sequence=1), adder.add([4], sequence=7))
    with refused(Code.FAILED_PRECONDITION, "Command 7 leaves a gap", "expects number 3"):
        stream.finish()
    assert outputs(stream.responses) == [1, 3]
    assert outputs(wire.run(adder.id, read("total", sequence=3))) == [3]


def test_a_client_that_ignores_its_credit_is_cut_off(wire):
    learner = Learner(wire, units=32)
    stream = wire.stream(learner.id)
    # The first message is minutes of work, so no slot comes free.
    stream.send(learner.learn(np.ones(100_000)))
    credit = stream.receive_until(lambda response: True).credit
    assert 2 <= credit <= 9
    for _ in range(credit + 2):
        stream.send_regardless(learner.learn([1]))
    with refused(Code.RESOURCE_EXHAUSTED, "credit"):
        stream.finish()
    assert wire.run(learner.id)[-1].applied.step == learner.count(wire) < 100_000


def test_a_tensor_spans_messages_in_both_directions(device, wire):
    values = np.arange(1_500_000, dtype="<f4")
    workspace = wire.workspace(declaration("big", values.shape))
    stream = wire.stream(workspace)
    stream.send(write("big"))
    data, odd_length = values.tobytes(), 400_001
    for start in range(0, len(data), odd_length):
        stream.send(Command(data=data[start : start + odd_length]))
    stream.send(read("big"))
    responses = stream.finish()

    assert outputs(responses) == values.tolist()
    assert max(response.ByteSize() for response in responses) <= MAX_MESSAGE_BYTES
    credits = [response.credit for response in responses]
    assert credits == sorted(credits)


def test_data_that_runs_over_is_refused(wire):
    adder = Adder(wire)
    with refused(Code.INVALID_ARGUMENT, "too long"):
        wire.run(adder.id, write("total", floats([1, 2])))
    assert outputs(wire.run(adder.id, read("total"))) == [0]


def test_a_held_step_equals_a_plain_one_once_resumed(device, wire):
    plain, held = Learner(wire), Learner(wire)
    loss, weight = outputs(wire.run(plain.id, plain.learn([3]), read("weight")))
    assert (loss, weight) == (9, pytest.approx(0.5, rel=1e-4))

    assert outputs(wire.run(held.id, held.learn([3], 1, "hold"), read("weight"))) == [loss, 0]
    responses = wire.run(held.id, Command(resume=Resume(held=1)), read("weight"))

    assert outputs(responses) == [loss, weight]
    assert responses[-1].applied.step == 1
    with refused(Code.NOT_FOUND):
        wire.run(held.id, Command(resume=Resume(held=1)))


def test_a_held_step_can_only_be_dropped_after_a_write(device, wire):
    learner = Learner(wire)
    wire.run(learner.id, learner.learn([3], 1, "hold"), write("weight", floats([7])))
    with refused(Code.FAILED_PRECONDITION):
        wire.run(learner.id, Command(resume=Resume(held=1)))
    responses = wire.run(learner.id, Command(resume=Resume(held=1, drop=True)), read("weight"))
    assert outputs(responses) == [7]


def test_what_was_durable_survives_a_crash(device, make_daemon):
    daemon = make_daemon(device=device).start()
    with Wire(daemon.address) as wire:
        learner = Learner(wire)
        assert position(wire.run(learner.id, learner.learn([1, 2], 1))[-1].durable) == (0, 0)
        rest = [learner.learn([3, 4], 4), read("weight", 6)]
        responses = wire.run(learner.id, Command(sequence=3, snapshot=Snapshot()), *rest)
    assert position(responses[-1].applied) == (6, 4)
    assert position(responses[-1].durable) == (3, 2)

    daemon.crash()
    daemon.start()

    with Wire(daemon.address) as wire:
        assert position(wire.run(learner.id)[-1].applied) == (3, 2)
        assert outputs(wire.run(learner.id, learner.learn([1, 2], 1), *rest)) == outputs(responses)


def test_a_new_stream_takes_over(wire, daemon):
    adder = Adder(wire)
    old = wire.stream(adder.id)
    # It stops half-way through a step's data, as a dead connection might.
    old.send(steps("evaluate", adder.graph_id, 2, floats([1, 2])[:6], sequence=1))
    old.receive_until(lambda response: response.applied.sequence == 1)
    with Wire(daemon.address) as other:
        assert outputs(other.run(adder.id, adder.add([1, 2], sequence=1))) == [3]
    with refused(Code.ABORTED, "taken over"):
        old.finish()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused_with_its_step(bad, device, wire):
    adder = Adder(wire)
    with refused(Code.INVALID_ARGUMENT, "Batch 3 of 4", '"x"', "[0]"):
        wire.run(adder.id, adder.add([1, 1, bad, 1]))
    assert outputs(wire.run(adder.id, read("total"))) == [2]


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused_with_its_position(label, device, wire):
    workspace = wire.workspace(declaration("logits", [6, 3]))
    nodes = [variable("logits"), node("loss", "sparse_softmax_crossentropy", "logits", "ids")]
    graph_id = wire.graph(workspace, [declaration("ids", [6], INT32)], nodes, ["loss"])
    ids = np.array([0, 1, 2, 0, label, 1], "<i4").tobytes()
    command = steps("evaluate", graph_id, 1, ids, shapes=[TensorType(dtype=INT32, shape=[6])])
    with refused(Code.INVALID_ARGUMENT, '"ids"', "[4]", str(label)):
        wire.run(workspace, command)


def test_only_train_runs_an_optimizer(wire):
    learner = Learner(wire)
    with refused(Code.INVALID_ARGUMENT):
        wire.run(learner.id, learner.learn([1], action="evaluate"))
    with refused(Code.INVALID_ARGUMENT):
        wire.predict(learner.id, learner.graph_id, floats([1]))
    assert learner.count(wire) == 0


def test_a_prediction_too_large_for_a_message_is_refused(wire):
    workspace = wire.workspace(declaration("big", [200_000]))
    graph_id = wire.graph(workspace, [declaration("x", [1])], [variable("big")], ["big"])
    with refused(Code.UNIMPLEMENTED):
        wire.predict(workspace, graph_id, floats([0]))


def test_what_does_not_exist_is_not_found(wire):
    adder = Adder(wire)
    for workspace in ("0" * 32, "no such id", ""):
        with refused(Code.NOT_FOUND, "workspace"):
            wire.run(workspace)
    wire.call("DeleteGraph", workspace_id=adder.id, graph_id=adder.graph_id)
    with refused(Code.NOT_FOUND, "graph"):
        wire.run(adder.id, adder.add([1]))
    wire.delete_workspaces()
    with refused(Code.NOT_FOUND, "workspace"):
        wire.call("RenewLease", workspace_id=adder.id)


def test_variables_are_declared_all_or_none(wire):
    adder = Adder(wire)
    variables = [declaration("new"), declaration("total")]
    with refused(Code.ALREADY_EXISTS, '"total"'):
        wire.call("CreateVariables", workspace_id=adder.id, variables=variables)
    with refused(Code.INVALID_ARGUMENT, '"new"'):
        wire.run(adder.id, read("new"))


def test_garbage_is_refused(wire):
    adder, garbage = Adder(wire), b"\xff" * 100
    with refused(Code.INVALID_ARGUMENT):
        wire.call_with_bytes("CreateGraph", garbage)
    for is_first in (True, False):
        stream = wire.stream(adder.id)
        if not is_first:
            stream.send()
            stream.receive_until(lambda response: response.credit > 1)
        stream.send_bytes(garbage)
        with refused(Code.INVALID_ARGUMENT):
            stream.finish()
    assert outputs(wire.run(adder.id, adder.add([1]))) == [1]


def test_an_oversized_message_is_refused(wire):
    adder = Adder(wire)
    with pytest.raises(grpc.RpcError) as caught:
        wire.run(adder.id, adder.add(np.ones(MAX_MESSAGE_BYTES // 4)))
    assert caught.value.code() == Code.RESOURCE_EXHAUSTED
    assert outputs(wire.run(adder.id, adder.add([1]))) == [1]


def test_an_unknown_method_is_unimplemented(wire):
    with refused(Code.UNIMPLEMENTED, "Levitate"):
        wire.call_with_bytes("Levitate", b"")
    assert wire.call("GetStatus").version
