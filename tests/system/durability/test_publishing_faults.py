"""Whichever write is the last or fails, a version of a published model is whole or absent."""

import contextlib
import errno
import itertools
import os
import signal

import grpc
import pytest

from harness import is_running, wait_until
from recurd.v1.graph_pb2 import Tensor, TensorType
from test_durability import FOR_EVER, KILL, Disk, worker_of
from wire import Scaler, Wire, floats

NAME = {"name": "model"}
ONE = Tensor(type=TensorType(shape=[1]), data=floats([1]))
# The versions, and whether they are public, around each change. Version N multiplies by N.
STAGES = [([], False), ([1], False), ([1], True), ([1, 2], True), ([2], True), ([2], False)]


def changes(wire):
    first, second = Scaler(wire, 1), Scaler(wire, 2)
    return [
        lambda: first.publish("model"),
        lambda: wire.call("ShareModel", model=NAME, everyone=True),
        lambda: second.publish("model"),
        lambda: wire.call("DeleteModel", model=NAME | {"version": 1}),
        lambda: wire.call("ShareModel", model=NAME, everyone=True, revoke=True),
    ]


def count_acknowledged(calls):
    for count, call in enumerate(calls):
        try:
            call()
        except grpc.RpcError:
            return count
    return len(calls)


def stop_dead(daemon, worker):
    """Either may have been killed already."""
    daemon.process.send_signal(signal.SIGSTOP)
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGKILL)
    daemon.kill()
    wait_until(lambda: not is_running(worker), "the worker is gone")


@pytest.mark.dev_only
@pytest.mark.parametrize(
    ("cause", "count"),
    [(KILL, 1), (errno.EIO, 1), (errno.ENOSPC, FOR_EVER)],
    ids=["killed", "once", "full"],
)
def test_each_write_in_turn(cause, count, make_daemon):
    daemon, reached = make_daemon("--threads", "1"), set()
    disk = Disk(daemon)
    daemon.start()
    for number in itertools.count(1):
        with Wire(daemon.address) as wire:
            wire.call("DeleteUserData", user=wire.call("GetStatus").user)
            calls, worker = changes(wire), worker_of(wire)
            disk.fail(number, cause, count)
            done = count_acknowledged(calls)
        if not disk.has_failed():
            break
        stop_dead(daemon, worker)
        disk.heal()
        reached.add(done)
        with Wire(daemon.start().address) as wire:
            found = wire.call("ListModels").models
            versions = [each.version for each in found]
            assert (versions, any(each.is_public for each in found)) in STAGES[done : done + 2]
            for each in versions:
                response = wire.call("Predict", model=NAME | {"version": each}, inputs=[ONE])
                assert response.outputs[0].data == floats([each])
        assert len(list((daemon.state_dir / "models").iterdir())) == len(versions)
    disk.heal()
    assert reached >= set(range(len(calls)))
