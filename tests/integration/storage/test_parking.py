"""Leases, parking and restarts."""

import os
import signal
import sys

import pytest

import recurd
from harness import TIMEOUT_SECONDS, idle_ledger, start_python, wait_for_ledger, wait_until
from small_models import assert_same_bits, model_with_all_kinds_of_state, train
from wire import Adder, Code, Wire, outputs, refused

TWO_FITS = """
import hashlib, sys
import small_models
model = small_models.model_with_all_kinds_of_state()
small_models.train(model)
print("half-way", flush=True)
sys.stdin.readline()
print(small_models.train(model))
print(hashlib.sha256(b"".join(each.tobytes() for each in model.get_weights())).hexdigest())
"""


def files_in(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


def test_a_sleeping_client_resumes_bit_for_bit(device, make_daemon, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    daemon = make_daemon("--lease", "1s", device=device).start()
    connection = daemon.connect()
    idle = idle_ledger(connection)
    uninterrupted, errors = start_python(TWO_FITS, RECURD_ADDRESS=daemon.address).communicate("\n")
    assert errors == ""

    client = start_python(TWO_FITS, RECURD_ADDRESS=daemon.address)
    half_way = client.stdout.readline()
    client.send_signal(signal.SIGSTOP)
    try:
        wait_for_ledger(connection, idle)
    finally:
        client.send_signal(signal.SIGCONT)

    assert half_way + client.communicate("\n")[0] == uninterrupted


def test_a_run_resumes_bit_for_bit_after_a_restart(device, make_daemon):
    daemon = make_daemon(device=device).start()
    connection = daemon.connect(patience=0.2)
    uninterrupted, resumed = model_with_all_kinds_of_state(), model_with_all_kinds_of_state()
    losses, weights = train(uninterrupted, epochs=4), uninterrupted.get_weights()
    first_half = train(resumed)

    daemon.stop()
    with pytest.raises(recurd.UnavailableError, match="Check that it is running"):
        train(resumed)
    daemon.start()
    connection._transport._patience = TIMEOUT_SECONDS

    assert connection.status().workspaces == 0
    assert first_half + train(resumed) == losses
    assert_same_bits(resumed.get_weights(), weights)


def test_going_back_to_a_snapshot_is_never_silent(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    model = model_with_all_kinds_of_state()
    train(model)
    daemon.stop()
    daemon.start()
    lost = train(model)
    daemon.crash()
    daemon.start()
    with pytest.raises(recurd.AbortedError, match="last snapshot, taken at training step 12"):
        train(model)
    model.accept_rollback()
    assert train(model) == lost


def test_an_idle_client_keeps_its_lease(make_daemon):
    daemon = make_daemon("--lease", "2s").start()
    connection = daemon.connect()
    model = model_with_all_kinds_of_state()
    train(model)
    # A workspace made later and never renewed is the clock.
    with Wire(daemon.address) as wire:
        for _ in range(2):
            wire.workspace()
            wait_until(lambda: connection.status().workspaces < 2, "a lease lapses")
            assert connection.status().workspaces == 1


def test_a_parked_workspace_comes_back_when_named_but_not_when_renewed(make_daemon):
    daemon = make_daemon("--lease", "1s").start()
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        stream = wire.stream(adder.id)
        stream.send(adder.add([1, 2], sequence=1))
        with refused(Code.ABORTED, "lease"):
            stream.receive_until(lambda response: False)
        wait_until(lambda: wire.call("GetStatus").workspaces == 0, "it is parked")

        assert wire.call("RenewLease", workspace_id=adder.id).workspace.lease_seconds == 1
        assert wire.call("GetStatus").workspaces == 0
        responses = wire.run(adder.id, adder.add([4], sequence=3))
        assert outputs(responses) == [7]
        assert responses[0].durable.sequence == 2


def test_a_parked_workspace_is_deleted_after_its_retention(make_daemon):
    daemon = make_daemon("--lease", "1s", "--retention", "2s").start()
    before = files_in(daemon.state_dir)
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        wait_until(lambda: wire.call("GetStatus").workspaces == 0, "it is parked")
        wait_until(lambda: files_in(daemon.state_dir) == before, "its snapshot is deleted")
        with refused(Code.NOT_FOUND, "workspace"):
            wire.run(adder.id)


def test_a_damaged_snapshot_is_reported(make_daemon):
    daemon = make_daemon().start()
    before = files_in(daemon.state_dir)
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
    daemon.stop()
    [snapshot] = files_in(daemon.state_dir) - before
    snapshot.write_bytes(snapshot.read_bytes()[:-3])
    daemon.start()
    with Wire(daemon.address) as wire:
        with refused(Code.DATA_LOSS, "snapshot"):
            wire.run(adder.id)
        assert Adder(wire).graph_id


def test_a_dead_workers_unfinished_snapshot_is_removed(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        partial = daemon.state_dir / "workspaces" / f"{wire.workspace()}.safetensors.partial"
        partial.touch()
        os.kill(wire.call("GetStatus").devices[0].worker_pid, signal.SIGKILL)
        wait_until(lambda: not partial.exists(), "it is removed")
