"""Jobs outlast killed processes, failing disks and damaged files."""

import contextlib
import errno
import functools
import itertools
import os
import random
import signal
import sqlite3
import time
from pathlib import Path

import grpc
import numpy as np
import pytest

import recurd
from harness import binary, is_running, wait_until
from job_cases import checkpoints, cut_short, endless, everything, flip_a_bit, submit
from lab import WireJob, find_job, wait_for_job
from recurd import callbacks
from recurd.layers import GRU, LSTM, Dense, Dropout
from recurd.v1.job_pb2 import JobName, JobState
from small_models import assert_same_bits, small_data
from wire import Code, Learner, Wire, outputs, read, request_for

KILLS = 50
KILL, FOR_EVER = 0, 2**62


class Disk:
    """Under a daemon that has tests/support/c/disk_faults.c preloaded."""

    def __init__(self, daemon):
        path = daemon.directory / "faults"
        self._plan = np.memmap(path, np.int64, "w+", shape=4)
        daemon.environment |= {
            "LD_PRELOAD": str(Path(binary()).with_name("libdisk_faults.so")),
            "RECURD_FAULT_PLAN": str(path),
            "RECURD_FAULTY_DIR": str(daemon.state_dir),
        }

    def fail(self, number, cause, count=1):
        """From that call on, counted from now."""
        self.heal()
        first = self._plan[0] + number
        self._plan[3], self._plan[1], self._plan[2] = cause, first, first + count - 1

    def heal(self):
        self._plan[2] = 0

    def has_failed(self):
        return self._plan[0] >= self._plan[1]


def worker_of(wire):
    return wire.call("GetStatus").devices[0].worker_pid


def submit_eventful_job():
    recurd.backend.clear_session()
    recurd.utils.set_random_seed(1)
    layers = [LSTM(12, dropout=0.1, return_sequences=True), Dropout(0.2), GRU(6), Dense(1)]
    model = recurd.Sequential([recurd.Input((5, 3)), *layers])
    model.compile(recurd.optimizers.Adam(0.02), "mse", metrics=["mae"])
    job_callbacks = [
        callbacks.ReduceLROnPlateau(patience=3, factor=0.9),
        callbacks.EarlyStopping(patience=1000, restore_best_weights=True),
    ]
    return submit(model, *small_data(500), 7, 100, validation_split=0.2, callbacks=job_callbacks)


def kill_at_random(daemon, disk, name, chance):
    """Gives whether the job was still running, and the step that was said to be durable."""
    with Wire(daemon.address) as wire:
        wait_until(lambda: find_job(wire, name).state != JobState.JOB_STATE_QUEUED, "it runs")
        time.sleep(chance.uniform(0, 0.15))
        job, worker, server = find_job(wire, name), worker_of(wire), daemon.process.pid
        if job.state != JobState.JOB_STATE_RUNNING:
            return False, job.durable_step
        victims = chance.choice([[server], [worker], [server, worker], "whoever writes"])
        if victims == "whoever writes":
            disk.fail(chance.randint(1, 80), KILL)

            def is_over():
                with contextlib.suppress(grpc.RpcError):
                    return find_job(wire, name).state == JobState.JOB_STATE_FINISHED

            wait_until(lambda: disk.has_failed() or is_over(), "a write is reached")
            if not disk.has_failed():
                disk.heal()
                return False, job.durable_step
        else:
            for victim in victims:
                os.kill(victim, signal.SIGKILL)
        wait_until(lambda: not (is_running(server) and is_running(worker)), "one is gone")
    # A worker outlives its server only for as long as it takes to notice.
    time.sleep(0.02)
    if server in victims if isinstance(victims, list) else not is_running(server):
        daemon.process.wait()
        daemon.start()
    return True, job.durable_step


@pytest.mark.dev_only
def test_fifty_kills_change_no_bit(make_daemon):
    daemon = make_daemon("--snapshot-interval", "100ms", "--threads", "1")
    disk = Disk(daemon)
    daemon.start().connect()
    undisturbed = submit_eventful_job()
    history, expected = undisturbed.wait(verbose=0), everything(undisturbed.model())
    assert len(set(history["learning_rate"])) > 1

    chance, kills = random.Random(0), 0
    while kills < KILLS:
        job, durable_steps, was_running = submit_eventful_job(), [], True
        while was_running and kills < KILLS:
            was_running, durable_step = kill_at_random(daemon, disk, job.name, chance)
            durable_steps.append(durable_step)
            kills += was_running
        assert job.wait(verbose=0).history == history.history
        assert_same_bits(everything(job.model()), expected)
        assert durable_steps == sorted(durable_steps)
    assert "damaged" not in daemon.log


def variables_in(wire, workspace_id):
    replies = wire.run(workspace_id, *map(read, ("count", "weight", "mean", "variance")))
    return outputs(replies, "<u4")


def check_checkpoint(wire, samples):
    """It holds what so many steps give on a stream. Returns their number."""
    copy = wire.call("FetchJobModel", job=JobName(name="job"))
    count, twin = copy.job.durable_step, Learner(wire)
    for first in range(0, count, 100_000):
        wire.run(twin.id, twin.learn(np.arange(first, min(count, first + 100_000)) % samples))
    assert variables_in(wire, copy.workspace_id) == variables_in(wire, twin.id)
    assert "checkpoint before" not in copy.job.warning
    return count


@contextlib.contextmanager
def perhaps_refused():
    try:
        yield
    except grpc.RpcError as error:
        assert error.code() in (Code.RESOURCE_EXHAUSTED, Code.INTERNAL), error.details()
        assert "disk" in error.details() or "--state-dir" in error.details()


class FromStartToEnd:
    """The upload, the submission, the history and the last checkpoint."""

    def __init__(self, wire, disk, start_failing):
        self.job = None
        start_failing()
        with perhaps_refused():
            self.job = self._submit(wire)
            wait_until(
                lambda: disk.has_failed() or self.job.status().state == JobState.JOB_STATE_FINISHED,
                "the fault or the end is reached",
            )

    def _submit(self, wire):
        return WireJob(wire, "job", epochs=2, samples=2)

    def check_recovery(self, wire):
        if not self.job:
            self._submit(wire)
        wait_for_job(wire, "job", "FINISHED")
        assert check_checkpoint(wire, samples=2) == 4
        events = wire.exchange("WatchJob", request_for("WatchJob", job=JobName(name="job")))
        assert [each.step for part in events for each in part.epochs] == [2, 4]


class InTheMiddle:
    """Checkpoints that replace earlier ones, and changes of state."""

    def __init__(self, wire, disk, start_failing):
        self.job = job = WireJob(wire, "job", samples=50_000)
        job.wait_for("RUNNING")
        assert job.control("PAUSE").durable_step > 0
        start_failing()
        with perhaps_refused():
            job.control("RESUME")
            job.wait_for("RUNNING")
            wire.call("FetchJobModel", job=JobName(name="job"))
            job.control("PAUSE")
        self.acknowledged = job.status().durable_step

    def check_recovery(self, wire):
        assert check_checkpoint(wire, samples=50_000) >= self.acknowledged


@pytest.mark.dev_only
@pytest.mark.parametrize("story", [FromStartToEnd, InTheMiddle])
@pytest.mark.parametrize(
    ("cause", "count"), [(errno.EIO, 1), (errno.ENOSPC, FOR_EVER)], ids=["once", "full"]
)
def test_failing_each_write_in_turn_loses_nothing_acknowledged(cause, count, story, make_daemon):
    daemon = make_daemon("--threads", "1")
    disk = Disk(daemon)
    daemon.start()
    for number in itertools.count(1):
        with Wire(daemon.address) as wire:
            wire.call("DeleteUserData", user=wire.call("GetStatus").user)
            told = story(wire, disk, functools.partial(disk.fail, number, cause, count))
            if not disk.has_failed():
                break
        daemon.crash()
        disk.heal()
        with Wire(daemon.start().address) as wire:
            told.check_recovery(wire)
    disk.heal()
    assert number > 25


@pytest.mark.dev_only
def test_a_job_says_that_the_disk_is_full_and_goes_on_when_there_is_room(make_daemon):
    daemon = make_daemon("--snapshot-interval", "100ms")
    disk = Disk(daemon)
    daemon.start().connect()
    job = endless()
    disk.fail(1, errno.ENOSPC, FOR_EVER)
    wait_until(lambda: "disk" in job.reason, "it says why")
    stuck = job.status()
    assert stuck.state == "running"
    disk.heal()
    wait_until(lambda: job.durable_step > stuck.step, "it is saved again")
    assert job.reason == ""
    job.cancel()
    assert job.history.epoch == list(range(job.epoch))


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, Path.unlink])
def test_a_damaged_checkpoint_is_reported_and_the_one_before_is_used(damage, make_daemon):
    daemon = make_daemon("--snapshot-interval", "100ms").start()
    daemon.connect()
    job = endless()
    wait_until(lambda: job.durable_step > 0, "it is saved")
    job.pause()
    _, latest = checkpoints(daemon)
    damage(latest)
    job.resume()
    wait_until(lambda: job.warning, "it is reported")
    assert "went back to the checkpoint before" in job.warning
    assert job.warning in daemon.log
    reached = job.epoch
    wait_until(lambda: job.epoch > reached, "it goes on")
    job.pause()
    assert job.history.epoch == list(range(job.epoch))

    for each in checkpoints(daemon):
        damage(each)
    job.resume()
    with pytest.raises(recurd.Error, match="no checkpoint that can be read"):
        job.wait(verbose=0)


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short])
def test_a_damaged_result_is_never_handed_out(damage, make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    job = endless()
    job.cancel()
    damage(checkpoints(daemon)[-1])
    with pytest.raises(recurd.Error, match="damaged"):
        job.model()


def test_a_database_that_cannot_be_used_stops_the_start_and_is_left_alone(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        WireJob(wire, "job").control("PAUSE")
    daemon.stop()
    path = daemon.state_dir / "recurd.db"
    saved = checkpoints(daemon)

    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "schema version 99" in daemon.refusal()
    path.write_bytes(b"Not a database" * 100)
    assert "recurd restore" in daemon.refusal()
    assert path.read_bytes() == b"Not a database" * 100

    path.unlink()
    daemon.start()
    assert checkpoints(daemon) == saved


def test_two_daemons_cannot_share_a_state_directory(make_daemon):
    first = make_daemon().start()
    assert "another recurd" in make_daemon("--state-dir", str(first.state_dir)).refusal()


def test_an_old_job_expires_but_one_that_runs_does_not(make_daemon):
    daemon = make_daemon("--job-retention", "1s", "--retention", "2s", "--lease", "1s").start()
    with Wire(daemon.address) as wire:
        running = WireJob(wire, "running")
        WireJob(wire, "over", epochs=1, samples=2)
        wait_until(lambda: len(wire.call("ListJobs").jobs) == 1, "one has expired")
        wait_until(lambda: list(daemon.datasets()) == [running.dataset_id], "its data has gone")
        assert len({path.name[:32] for path in checkpoints(daemon)}) == 1
        running.wait_for("RUNNING")
