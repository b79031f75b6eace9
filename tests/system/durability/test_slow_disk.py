"""The server goes on while its disk is slow, and promises nothing that has not reached it."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fake_system import FakeSystem
from harness import TIMEOUT_SECONDS, wait_until
from job_cases import checkpoints
from lab import WireJob
from recurd.v1.dataset_pb2 import UploadDatasetRequest
from recurd.v1.job_pb2 import JobName
from wire import Adder, Code, Scaler, Wire, outputs, refused, store_dataset

pytestmark = pytest.mark.dev_only


@pytest.fixture
def system(make_daemon):
    daemon = make_daemon("--threads", "1", "--hang-timeout", "3s")
    system = FakeSystem(daemon)
    system.daemon = daemon.start()
    with Wire(daemon.address) as system.wire:
        system.wire.call("GetStatus")
        system.take_calls()
        yield system


def create_token(wire):
    return lambda: wire.call("CreateToken")


def revoke_token(wire):
    token = wire.call("CreateToken").token
    return lambda: wire.call("RevokeToken", id=token.id)


def submit(wire):
    job = WireJob(wire, "first", epochs=1, samples=2)
    job.wait_for("FINISHED")
    return lambda: wire.call("SubmitJob", workspace_id=job.learner.id, name="next", plan=job.plan)


def cancel(wire):
    job = WireJob(wire, "job")
    job.control("PAUSE")
    return lambda: job.control("CANCEL")


def resume_device(wire):
    return lambda: wire.call("DrainDevice", resume=True)


def purge(wire):
    wire.call("CreateToken", user="leaver")
    return lambda: wire.call("DeleteUserData", user="leaver")


def keep_temporary_data(wire):
    data = np.arange(8, dtype="<f4")
    first = UploadDatasetRequest(dataset_id=store_dataset(wire, data), size_bytes=data.nbytes)
    wire.call("DeleteDataset", dataset_id=first.dataset_id)
    first.is_temporary = True
    wire.exchange("UploadDataset", first, UploadDatasetRequest(data=data.tobytes()))
    return lambda: store_dataset(wire, data)


def publish(wire):
    scaler = Scaler(wire)
    return lambda: scaler.publish("model")


def share(wire):
    Scaler(wire).publish("model")
    return lambda: wire.call("ShareModel", model={"name": "model"}, everyone=True)


def unshare(wire):
    share(wire)()
    return lambda: wire.call("ShareModel", model={"name": "model"}, everyone=True, revoke=True)


def delete_model(wire):
    Scaler(wire).publish("model")
    return lambda: wire.call("DeleteModel", model={"name": "model"}, all_versions=True)


@pytest.mark.parametrize(
    "prepare",
    [
        *(create_token, revoke_token, submit, cancel, resume_device, purge, keep_temporary_data),
        *(publish, share, unshare, delete_model),
    ],
)
def test_a_promise_waits_for_the_disk_and_nobody_else_does(prepare, system):
    if prepare is resume_device:
        system.wire.call("DrainDevice")
    call = prepare(system.wire)
    system.take_calls()
    with ThreadPoolExecutor() as pool, Wire(system.daemon.address) as other:
        with system.having("slow-disk"):
            promise = pool.submit(call)
            wait_until(system.take_calls, "it has asked the disk")
            for _ in range(20):
                pool.submit(other.call, "ListJobs").result(TIMEOUT_SECONDS)
            assert not promise.done()
        promise.result(TIMEOUT_SECONDS)


def test_others_train_while_a_promise_waits(system):
    adder = Adder(system.wire)
    with ThreadPoolExecutor() as pool, system.having("slow-disk"):
        pool.submit(system.wire.call, "CreateToken")
        wait_until(system.take_calls, "it has asked the disk")
        steps = pool.submit(system.wire.run, adder.id, adder.add([1, 2]))
        assert outputs(steps.result(TIMEOUT_SECONDS)) == [1, 3]


def test_a_long_history_is_synced_off_the_loop_and_its_log_stays_short(system):
    job = WireJob(system.wire, "job", epochs=3000, samples=1)
    log, sizes = system.daemon.state_dir / "recurd.db-wal", []

    def has_finished():
        sizes.append(log.stat().st_size)
        return job.status().epoch == 3000

    wait_until(has_finished, "the job has finished")
    calls = system.take_calls()
    assert calls.count("sync pool") > 30 and "sync loop" not in calls
    assert max(sizes) < 4 << 20


def test_a_worker_that_waits_for_the_disk_has_not_hung(system):
    job = WireJob(system.wire, "job")
    job.wait_for("RUNNING")
    worker = system.wire.call("GetStatus").devices[0].worker_pid
    with ThreadPoolExecutor() as pool:
        with system.having("slow-disk"):
            paused = pool.submit(job.control, "PAUSE")
            time.sleep(5)
            assert not paused.done()
        assert paused.result(TIMEOUT_SECONDS).durable_step > 0
    os.kill(worker, 0)
    assert "hung" not in system.daemon.log


def test_a_checkpoint_counts_only_once_its_row_is_on_the_disk(system):
    job = WireJob(system.wire, "job", samples=10**6)
    job.wait_for("RUNNING")

    def save():
        return system.wire.call("FetchJobModel", job=JobName(name="job")).job.durable_step

    wait_until(lambda: save() and checkpoints(system.daemon)[0].name.split(".")[1] != "0", "saved")
    durable_step, saved = job.status().durable_step, checkpoints(system.daemon)
    wait_until(lambda: job.status().step > durable_step, "it has gone on")
    system.take_calls()
    with ThreadPoolExecutor() as pool:
        with system.having("slow-disk"):
            saving = pool.submit(save)
            wait_until(system.take_calls, "it has asked the disk")
            assert job.status().durable_step == durable_step
            assert set(saved) < set(checkpoints(system.daemon))
        assert saving.result(TIMEOUT_SECONDS) > durable_step
    assert saved[0] not in checkpoints(system.daemon)


def test_uploads_that_wait_for_the_disk_keep_nobody_from_logging_in(system):
    with ThreadPoolExecutor(8) as pool, system.having("slow-disk"):
        for length in range(1, 9):
            pool.submit(store_dataset, system.wire, np.arange(length))
        asked = []
        wait_until(lambda: asked.extend(system.take_calls()) or len(asked) >= 4, "four wait")
        with system.calling_as(61001, "newcomer"):
            assert system.wire.call("GetStatus").user == "newcomer"


def test_steady_changes_on_a_slow_disk_do_not_lengthen_the_log_for_ever(system):
    log, sizes = system.daemon.state_dir / "recurd.db-wal", []

    def create_tokens(number):
        with Wire(system.daemon.address) as wire:
            for _ in range(30):
                # So that they do not all come together, just after a sync.
                time.sleep(chance.uniform(0, 0.1))
                wire.call("CreateToken", user=f"user-{number}")
                sizes.append(log.stat().st_size)

    chance = random.Random(0)
    with system.having("sluggish-disk"), ThreadPoolExecutor(24) as pool:
        list(pool.map(create_tokens, range(24)))
    assert 1 << 20 < max(sizes) < 4 << 20


def test_a_job_keeps_its_files_until_its_deletion_is_on_the_disk(system):
    job = WireJob(system.wire, "job")
    job.control("PAUSE")
    saved = checkpoints(system.daemon)
    with ThreadPoolExecutor() as pool:
        with system.having("slow-disk"):
            deleted = pool.submit(job.control, "DELETE")
            wait_until(lambda: not system.wire.call("ListJobs").jobs, "its row has gone")
            assert saved and checkpoints(system.daemon) == saved
        deleted.result(TIMEOUT_SECONDS)
    assert checkpoints(system.daemon) == []


def test_after_a_failed_sync_the_next_promise_is_in_the_database_itself(system):
    database = system.daemon.state_dir / "recurd.db"
    with system.having("failing-disk"), refused(Code.INTERNAL, "a power cut would undo it"):
        system.wire.call("CreateToken")
    token = system.wire.call("CreateToken").token
    assert token.id.encode() in database.read_bytes()
