"""A model that has stopped changing is on the disk, and saving one holds nobody else up."""

import os
import resource
import signal
import time

import numpy as np
import pytest

import recurd
from harness import is_running, wait_until
from job_cases import everything
from recurd.v1.stream_pb2 import Command, Snapshot
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, train
from wire import Adder, Code, Wire, declaration, node, outputs, read, refused, steps

IDLE_SECONDS = 3


def worker_of(connection):
    return connection.status().devices[0].worker_pid


def kill_worker(connection):
    worker = worker_of(connection)
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: worker_of(connection) != worker, "the server has noticed")


@pytest.mark.parametrize("victim", ["the worker", "both processes"])
def test_an_idle_model_outlives_a_crash_and_nobody_need_be_told(make_daemon, device, victim):
    daemon = make_daemon(device=device).start()
    connection = daemon.connect()
    model = model_with_all_kinds_of_state()
    train(model)
    time.sleep(IDLE_SECONDS)
    if victim == "the worker":
        kill_worker(connection)
    else:
        daemon.crash()
        daemon.start()
    train(model)
    twin = model_with_all_kinds_of_state()
    train(twin, epochs=4)
    assert_same_bits(everything(model), everything(twin))


def test_a_model_that_only_predicts_is_saved_meanwhile(make_daemon):
    connection = make_daemon().start().connect()
    model = recurd.Sequential([recurd.Input((3,)), recurd.layers.Dense(1)])
    weights = [np.ones((3, 1), np.float32), np.ones(1, np.float32)]
    model.set_weights(weights)
    deadline = time.monotonic() + IDLE_SECONDS
    while time.monotonic() < deadline:
        model.predict_on_batch(np.ones((1, 3)))
    kill_worker(connection)
    assert_same_bits(model.get_weights(), weights)


def test_a_workspace_is_not_saved_before_it_has_variables(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        empty, declared = wire.workspace(), wire.workspace(declaration("w", [1]))

        def saved():
            return " ".join(os.listdir(daemon.state_dir / "workspaces"))

        wait_until(lambda: declared in saved(), "the later one is saved")
        time.sleep(0.5)
        assert empty not in saved()


def test_a_loop_of_short_fits_is_not_saved_between_them(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    model, data = model_with_all_kinds_of_state(), small_data()
    model.fit(*data, batch_size=4, verbose=0)
    versions = set()
    for _ in range(200):
        model.fit(*data, batch_size=4, verbose=0)
        versions |= {each.inode() for each in os.scandir(daemon.state_dir / "workspaces")}
    # A busy machine may keep the client waiting for long enough now and then.
    assert len(versions) < 10


def test_others_are_served_while_a_large_snapshot_is_written(make_daemon):
    daemon = make_daemon("--host-memory", "1G", "--snapshot-interval", "never").start()
    with Wire(daemon.address) as wire:
        adder, large = Adder(wire), wire.workspace(declaration("table", [100_000_000]))
        stream = wire.stream(large)
        stream.send(Command(snapshot=Snapshot()))
        directory, served = daemon.state_dir / "workspaces", 0
        wait_until(lambda: any(directory.iterdir()), "it has begun")
        while not (directory / f"{large}.safetensors").exists() and served < 10:
            wire.run(adder.id, adder.add([1]))
            served += 1
        assert stream.finish()[-1].durable.sequence == 1
        assert outputs(wire.run(adder.id, read("total"))) == [served]
        assert served > 3


def test_a_small_snapshot_does_not_wait_for_large_ones(make_daemon):
    daemon = make_daemon("--host-memory", "2G", "--snapshot-interval", "never").start()
    directory = daemon.state_dir / "workspaces"
    with Wire(daemon.address) as wire:
        large = [wire.workspace(declaration("table", [100_000_000])) for _ in range(3)]
        adder, streams = Adder(wire), [wire.stream(each) for each in large]
        for stream in streams:
            stream.send(Command(snapshot=Snapshot()))
        for stream in streams:
            stream.receive_until(lambda response: True)
        wire.run(adder.id, Command(snapshot=Snapshot()))
        assert not any((directory / f"{each}.safetensors").exists() for each in large)
        for stream in streams:
            stream.cancel()
        wait_until(lambda: wire.call("GetStatus").streams == 0, "they have ended")
        wire.delete_workspaces()


def test_deleting_a_model_during_its_save_leaves_nothing(make_daemon):
    daemon = make_daemon("--host-memory", "1G").start()
    directory = daemon.state_dir / "workspaces"
    with Wire(daemon.address) as wire:
        wire.workspace(declaration("table", [100_000_000]))
        wait_until(lambda: any(directory.iterdir()), "it has begun")
        wire.delete_workspaces()
        wait_until(lambda: not any(directory.iterdir()), "its save has been dropped")
    assert "error" not in daemon.log


def test_a_large_model_that_cannot_be_parked_is_not_tried_for_ever(make_lab):
    lab = make_lab("--host-memory", "256M")
    owner, other = lab.wire("owner"), lab.wire("other")
    asker = other.workspace(declaration("small", [1]))
    # Nothing is fused with a running sum, so the step needs memory for it.
    nodes = [node("y", "cumsum", "x", axis=0), node("z", "mean", "y")]
    graph_id = other.graph(asker, [declaration("x", [-1])], nodes, ["z"])
    worker = lab.admin.call("GetStatus").devices[0].worker_pid
    _, most = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (8 << 20, most))
    owner.workspace(declaration("table", [30_000_000]))
    with refused(Code.RESOURCE_EXHAUSTED):
        other.run(asker, steps("evaluate", graph_id, 1, shapes=[[6_000_000]]))
    assert lab.daemon.log.count("Cannot write the snapshot") < 50
    owner.delete_workspaces()


def test_a_daemon_that_was_suspended_keeps_its_worker(make_daemon):
    daemon = make_daemon("--hang-timeout", "1s").start()
    connection = daemon.connect()
    job = model_with_all_kinds_of_state().submit(
        *small_data(), name="job", batch_size=4, epochs=1_000_000, verbose=0
    )
    wait_until(lambda: job.epoch > 0, "it runs")
    worker = worker_of(connection)
    for process in (worker, daemon.process.pid):
        os.kill(process, signal.SIGSTOP)
    time.sleep(2.5)
    os.kill(daemon.process.pid, signal.SIGCONT)
    time.sleep(0.1)
    os.kill(worker, signal.SIGCONT)
    reached = job.epoch
    wait_until(lambda: job.epoch > reached + 1, "it goes on")
    assert is_running(worker) and worker_of(connection) == worker
