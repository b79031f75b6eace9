"""Each allocation fails in turn, in conversations that make every RPC."""

import itertools

import grpc
import pytest

import seeds
from conversations import Player
from recurd.v1.job_pb2 import JobState
from wire import Code

OUT_OF_MEMORY = "The system refused the daemon an allocation"


def results(responses):
    """What was computed, as against ids and times."""
    parts = [part for each in responses for name in ("results", "outputs") for part in getattr(each, name, ())]
    return b"".join(part.data for part in parts)


class Interruption(Exception):
    """The conversation cannot go on as it was recorded, and the client has been told why."""


def play_through(player, call):
    """A call that was refused is made again. Gives the results of its last attempt."""
    try:
        responses = player.play(call)
    except grpc.RpcError as failure:
        assert failure.code() in (Code.RESOURCE_EXHAUSTED, Code.ABORTED), failure
        assert OUT_OF_MEMORY in failure.details(), failure
        if failure.code() == Code.ABORTED:
            raise Interruption from None
        player.play(call)
        return None
    if call.method == "WatchJob" and responses[-1].job.state == JobState.JOB_STATE_FAILED:
        assert OUT_OF_MEMORY in responses[-1].job.reason
        raise Interruption
    return results(responses)


@pytest.mark.parametrize("tour", seeds.TOURS)
@pytest.mark.parametrize("countdown", ["allocations_to_failure", "library_allocations_to_failure"])
def test_a_call_is_refused_and_nothing_is_lost(countdown, tour, make_rig, is_long):
    rig = make_rig()
    calls = seeds.record_tour(rig.daemon, seeds.TOURS[tour])
    rig.settle()
    expected = [results(each) for each in map(Player(rig.wire).play, calls)]
    rig.settle()
    stride = 37 if countdown.startswith("library") and not is_long else 1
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
        log = rig.settle(worker_may_die=True)
        assert "Sanitizer" not in log and "signal" not in log and "damaged" not in log, log
        if not has_failed:
            break
    assert refusals > 0
