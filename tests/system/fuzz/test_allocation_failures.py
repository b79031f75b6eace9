"""Each allocation fails in turn, in conversations that make every RPC."""

import contextlib
import itertools

import grpc
import numpy as np
import pytest

import recurd
import seeds
from conversations import Player
from harness import wait_until
from job_cases import everything
from probe import NEVER
from recurd.v1.job_pb2 import JobState
from small_models import assert_same_bits, small_data, small_model
from wire import Code, Wire

OUT_OF_MEMORY = "The system refused the daemon an allocation"
SHORT_SECONDS = 0.2
SHORT_TRIALS = 150


def results(responses):
    """What was computed, as against ids and times."""
    lists = [getattr(each, name, ()) for each in responses for name in ("results", "outputs")]
    return b"".join(part.data for parts in lists for part in parts)


class Interruption(Exception):
    """A job has failed and says why, so the conversation cannot go on as it was recorded."""


def hurry_jobs(wire):
    """One that is hindered would try again only after seconds."""
    for job in wire.call("ListJobs", unfinished_only=True).jobs:
        for action in ("PAUSE", "RESUME") if OUT_OF_MEMORY in job.reason else ():
            with contextlib.suppress(grpc.RpcError):  # it has ended meanwhile
                wire.call("ControlJob", job={"name": job.name}, action=f"JOB_ACTION_{action}")


def play_through(player, call):
    """A call that was refused is made again. Gives the results of its last attempt."""
    try:
        responses = player.play(call, SHORT_SECONDS if call.method == "WatchJob" else None)
    except grpc.RpcError as failure:
        if call.method == "WatchJob" and failure.code() == Code.DEADLINE_EXCEEDED:
            hurry_jobs(player.wire)
            return play_through(player, call)
        # A call can also be lost as a connection is replaced for its age.
        if "max_age" not in failure.details():
            assert failure.code() == Code.RESOURCE_EXHAUSTED, failure
            assert OUT_OF_MEMORY in failure.details(), failure
        player.play(call)
        return None
    if call.method == "WatchJob" and responses[-1].job.state == JobState.JOB_STATE_FAILED:
        assert OUT_OF_MEMORY in responses[-1].job.reason
        raise Interruption
    return results(responses)


@pytest.mark.parametrize("tour", seeds.TOURS)
@pytest.mark.parametrize("countdown", ["allocations_to_failure", "library_allocations_to_failure"])
def test_a_call_is_refused_and_nothing_is_lost(countdown, tour, make_rig, is_long, record_property):
    rig = make_rig()
    calls = seeds.record_tour(rig.daemon, seeds.TOURS[tour])
    rig.settle()
    setattr(rig.probe, countdown, NEVER)
    expected = [results(each) for each in map(Player(rig.wire).play, calls)]
    stride = 1 if is_long else 1 + (NEVER - getattr(rig.probe, countdown)) // SHORT_TRIALS
    rig.settle()
    refusals = 0
    for number in itertools.count(1, stride):
        print(f"Allocation {number} fails.")
        player = Player(rig.wire)
        setattr(rig.probe, countdown, number)
        try:
            for call, result in zip(calls, expected, strict=True):
                found = play_through(player, call)
                assert found in (result, None), call
                refusals += found is None
        except Interruption:
            refusals += 1
        has_failed = getattr(rig.probe, countdown) == 0
        setattr(rig.probe, countdown, 0)
        assert "damaged" not in rig.settle()
        if not has_failed:
            break
    # These two tours store nothing, and so make no allocation in a library.
    is_unused = countdown == "library_allocations_to_failure" and tour in ("workspace", "loop")
    assert refusals > 0 or is_unused
    record_property("measurement", [f"{countdown}, {tour}", "the last", str(number), ""])


def test_a_client_on_a_link_loses_no_step_and_takes_none_twice(make_rig):
    rig, (x, y) = make_rig(), small_data(4)

    def again_if_refused(call, *arguments):
        try:
            return call(*arguments)
        except recurd.ResourceExhaustedError as refusal:
            assert OUT_OF_MEMORY in refusal.cause
            return call(*arguments)

    def train_and_predict(model):
        calls = [(model.train_on_batch, x, y), (model.predict_on_batch, x)]
        return [np.float32(again_if_refused(*each)).ravel() for each in calls]

    with rig.daemon.connect() as connection:
        model, twin = small_model(), small_model()
        train_and_predict(model), train_and_predict(twin)
        for number in itertools.count(1):
            print(f"Allocation {number} fails.")
            wait_until(lambda: connection.status().streams == 0, "the links have ended")
            wait_until(lambda: connection.links.is_usable, "the client would open a link")
            rig.probe.allocations_to_failure = number
            found = train_and_predict(model)
            has_failed, rig.probe.allocations_to_failure = not rig.probe.allocations_to_failure, 0
            assert_same_bits(found, train_and_predict(twin))
            if not has_failed:
                break
        assert connection.links.has_opened and number > 2
        assert_same_bits(everything(model), everything(twin))
    rig.settle()


def test_a_refused_allocation_lets_no_wrong_token_in(make_rig):
    rig = make_rig("--listen", "127.0.0.1:0")
    secret, address = rig.wire.call("CreateToken").secret, rig.daemon.addresses[-1]
    with Wire(address, token=secret) as right, Wire(address, token=secret[:-1] + "x") as wrong:
        for number in itertools.count(1):
            right.call("ListTokens")
            rig.probe.library_allocations_to_failure = number
            with pytest.raises(grpc.RpcError) as caught:
                wrong.call("ListTokens")
            # The first is for the digest, without which no token may be looked up.
            assert number > 1 or OUT_OF_MEMORY in caught.value.details()
            if rig.probe.library_allocations_to_failure:
                break
    rig.probe.library_allocations_to_failure = 0
    assert number > 1
