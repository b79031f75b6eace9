"""A disk that is full can be emptied. The disk is a small tmpfs, in a namespace of the daemon's."""

import errno
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

import recurd
from harness import wait_until
from job_cases import endless, everything, submit
from lab import Lab, WireJob
from small_models import assert_same_bits, small_data, small_model
from test_durability import FOR_EVER, Disk
from wire import Scaler

pytestmark = pytest.mark.dev_only

MOUNTING = 'mount -t tmpfs -o size=48M none "$0" && exec "$@"'
SQL = """
import sqlite3, sys
print(sqlite3.connect(sys.argv[1], isolation_level=None).execute(sys.argv[2]).fetchall())
"""
LONG_HISTORY = """
WITH RECURSIVE epochs(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM epochs WHERE n < 100000)
INSERT INTO job_epochs (job, epoch, record) SELECT number, n, zeroblob(100) FROM jobs, epochs
"""


@pytest.fixture
def lab(make_daemon):
    daemon = make_daemon("--listen", "127.0.0.1:0", "--disk-quota", "8M")
    daemon.state_dir.mkdir()
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNTING, str(daemon.state_dir)]
    daemon.command = [*wrapper, *daemon.command]
    with Lab(daemon.start()) as lab:
        lab.disk = Path(f"/proc/{daemon.process.pid}/root{daemon.state_dir}")
        yield lab
        # A daemon that cannot park its workspaces exits with an error.
        (lab.disk / "filling").unlink(missing_ok=True)


def fill(lab):
    with open(lab.disk / "filling", "ab", buffering=0) as file, pytest.raises(OSError) as full:
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC
    # The database's log has room of its own.
    with pytest.raises(grpc.RpcError, match="disk is full"):
        for number in range(2000):
            lab.token(f"spare-{number // 16}")


def names(wire):
    return [each.name for each in wire.call("ListJobs").jobs]


def test_jobs_can_be_cancelled_and_deleted(lab):
    wire = lab.wire("owner")
    finished = WireJob(wire, "finished", epochs=2, samples=2)
    finished.wait_for("FINISHED")
    paused, running = WireJob(wire, "paused"), WireJob(wire, "running")
    paused.control("PAUSE")
    running.wait_for("RUNNING")
    for job, action in [(running, "CANCEL"), (paused, "CANCEL"), (finished, "DELETE")]:
        fill(lab)
        job.control(action)
    assert names(wire) == ["paused", "running"]
    for job in (paused, running):
        job.wait_for("CANCELLED")


def test_a_published_model_can_be_taken_back_and_deleted(lab):
    wire, name = lab.wire("owner"), {"name": "model"}
    Scaler(wire).publish("model")
    wire.call("ShareModel", model=name, everyone=True)
    fill(lab)
    assert not wire.call("ShareModel", model=name, everyone=True, revoke=True).model.is_public
    fill(lab)
    assert wire.call("DeleteModel", model=name, all_versions=True).versions == 1
    assert list((lab.disk / "models").iterdir()) == []


def test_a_history_that_is_larger_than_the_reserve_is_deleted(lab):
    wire = lab.wire("owner")
    job = WireJob(wire, "long", epochs=2, samples=2)
    job.wait_for("FINISHED")
    # SQLite would follow the link in the path, out of the daemon's namespace.
    enter = [
        "nsenter",
        "--target",
        str(lab.daemon.process.pid),
        "--user",
        "--mount",
        "--preserve-credentials",
    ]

    def run(sql):
        command = [*enter, sys.executable, "-c", SQL, str(lab.daemon.state_dir / "recurd.db"), sql]
        return subprocess.check_output(command, text=True).strip()

    run(LONG_HISTORY)
    run("PRAGMA wal_checkpoint(TRUNCATE)")
    fill(lab)
    job.control("DELETE")
    assert names(wire) == [] and not list((lab.disk / "jobs").iterdir())
    assert run("SELECT (SELECT count(*) FROM job_epochs), count(*) FROM job_plans") == "[(0, 0)]"


def test_a_user_can_be_purged(lab):
    wire = lab.wire("leaver")
    jobs = [WireJob(wire, str(number)) for number in range(30)]
    jobs[0].wait_for("RUNNING")
    fill(lab)
    assert lab.admin.call("DeleteUserData", user="leaver").jobs == len(jobs)
    assert lab.usage("leaver").disk.used == 0


def test_a_delete_that_is_refused_leaves_the_model(make_daemon):
    daemon = make_daemon()
    disk = Disk(daemon)
    daemon.start().connect()
    job = submit(small_model(), *small_data())
    job.wait(verbose=0)
    expected = everything(job.model())
    disk.fail(1, errno.ENOSPC, FOR_EVER)
    with pytest.raises(recurd.ResourceExhaustedError, match="disk is full"):
        job.delete()
    disk.heal()
    assert_same_bits(everything(job.model()), expected)


def test_a_running_job_that_cannot_be_saved_says_how_old_its_model_is(make_daemon):
    daemon = make_daemon()
    disk = Disk(daemon)
    daemon.start().connect()
    job = endless()
    disk.fail(1, errno.ENOSPC, FOR_EVER)
    with pytest.warns(UserWarning, match="cannot be saved, so its model is from step 0 of"):
        assert int(job.model().optimizer.iterations) == 0
    disk.heal()


def test_a_job_waits_in_the_middle_of_an_epoch_rather_than_lose_points(make_daemon):
    daemon = make_daemon()
    disk = Disk(daemon)
    daemon.start().connect()
    x, y = small_data(100_000)
    job = submit(small_model(), x, y, batch_size=1, epochs=1000)
    wait_until(lambda: job.step > 0, "it has begun")
    disk.fail(1, errno.ENOSPC, FOR_EVER)
    wait_until(lambda: "disk" in job.reason, "it says why it waits")
    stuck = job.step
    disk.heal()
    wait_until(lambda: job.step > stuck, "it goes on")
    job.cancel()
    points = job.step_history()
    assert sum(point["steps"] for point in points) == points[-1]["step"] > stuck
