"""Draining a device, and deleting a user's data."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import recurd
from harness import is_running, wait_until
from job_cases import everything
from lab import WireJob, find_job, wait_for_job
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data
from wire import Adder, Code, Wire, floats, read, refused


def test_a_drained_device_is_empty_through_a_restart_and_loses_nothing(device, make_daemon):
    daemon = make_daemon(device=device).start()
    with Wire(daemon.address) as wire:
        job, adder = WireJob(wire, "job"), Adder(wire)
        wire.predict(adder.id, adder.graph_id, floats([2]))
        job.wait_for("RUNNING")
        worker = wire.call("GetStatus").devices[0].worker_pid
        wire.call("DrainDevice")
        assert not is_running(worker)
        left = job.status()
        assert left.durable_step == left.step > 0
    daemon.stop()
    with Wire(daemon.start().address) as wire:
        assert "drained" in find_job(wire, "job").reason
        with refused(Code.RESOURCE_EXHAUSTED, "drained"):
            wire.predict(adder.id, adder.graph_id, floats([1]))
        assert wire.call("GetStatus").devices[0].worker_pid == 0
        wire.call("DrainDevice", resume=True)
        assert wait_for_job(wire, "job", "RUNNING").step >= left.step
        wait_until(lambda: find_job(wire, "job").step > left.step, "the job goes on")
        assert wire.predict(adder.id, adder.graph_id, floats([1])).outputs[0].data == floats([3])


def test_a_fit_rides_out_a_drain(device, make_daemon):
    daemon = make_daemon(device=device).start()
    daemon.connect()

    def fit(*callbacks):
        model = model_with_all_kinds_of_state()
        model.fit(*small_data(), 4, 6, shuffle=False, verbose=0, callbacks=list(callbacks))
        return everything(model)

    with Wire(daemon.address) as admin, ThreadPoolExecutor(1) as pool:

        def drain_and_resume():
            admin.call("DrainDevice")
            admin.call("DrainDevice", resume=True)

        drains = []
        drainer = recurd.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: drains.append(pool.submit(drain_and_resume))
        )
        disturbed = fit(drainer)
        assert [each.result() for each in drains] == [None] * 6
    assert_same_bits(disturbed, fit())


def test_an_unknown_device_cannot_be_drained(wire):
    with refused(Code.NOT_FOUND, "cuda:7"):
        wire.call("DrainDevice", device="cuda:7")


def test_deleting_a_users_data_ends_their_work_and_nobody_elses(make_lab):
    lab = make_lab()
    leaver, stayer = lab.wire("leaver"), lab.wire("stayer")
    theirs = WireJob(stayer, "stays")
    jobs = [WireJob(leaver, f"secret plan {number}") for number in range(2)]
    jobs[0].wait_for("RUNNING")
    jobs[1].control("PAUSE")
    stream = leaver.stream(jobs[0].learner.id)
    stream.send(read("count"))
    stream.receive_until(lambda response: response.results)
    wait_until(lambda: lab.usage("leaver").device_seconds > 0, "their time is on record")

    deleted = lab.admin.call("DeleteUserData", user="leaver")
    assert (deleted.jobs, deleted.workspaces, deleted.datasets) == (2, 2, 1)
    with refused(Code.ABORTED, "deleted"):
        stream.finish()
    left = lab.usage("leaver")
    assert (left.disk.used, left.host_memory.used, left.jobs.used) == (0, 0, 0)
    assert left.device_seconds > 0
    theirs.wait_for("RUNNING")
    lab.daemon.stop()
    for path in lab.daemon.state_dir.rglob("*"):
        assert not path.name.startswith(jobs[0].learner.id[:8])
        assert not (path.is_file() and b"secret plan" in path.read_bytes())


def test_deleting_a_users_data_revokes_their_tokens_for_good(make_lab, tmp_path):
    listed, tokens = "0123456789abcdef" * 2, tmp_path / "tokens"
    tokens.write_text(f"leaver = {listed}\n")
    tokens.chmod(0o600)
    lab = make_lab("--tokens", str(tokens))
    secrets, stayer = [lab.token("leaver").secret, listed], lab.token("stayer").secret
    for secret in secrets:
        assert lab.with_token(secret).call("GetStatus").user == "leaver"
    deleted = lab.admin.call("DeleteUserData", user="leaver")
    for _ in range(2):
        for secret in secrets:
            with refused(Code.UNAUTHENTICATED, "revoked"):
                lab.with_token(secret).call("GetStatus")
        assert lab.with_token(stayer).call("GetStatus").user == "stayer"
        lab.daemon.stop()
        lab.daemon.start()
    assert deleted.tokens == 2


def test_those_who_delete_their_own_data_keep_the_token_that_they_used(make_lab):
    lab = make_lab()
    used, other = lab.wire("user"), lab.wire("user")
    used.call("DeleteUserData", user="user")
    assert used.call("GetStatus").user == "user"
    with refused(Code.UNAUTHENTICATED, "revoked"):
        other.call("GetStatus")


@pytest.mark.parametrize(("user", "code"), [("", Code.INVALID_ARGUMENT), ("typo", Code.NOT_FOUND)])
def test_deleting_needs_the_name_of_a_user(user, code, wire):
    with refused(code):
        wire.call("DeleteUserData", user=user)
