"""What a timer deletes, and when."""

import datetime
import signal
import subprocess
import time

import numpy as np
import pytest

from harness import binary, wait_until
from job_cases import submit
from lab import WireJob
from small_models import small_data, small_model
from wire import Adder, Wire, floats, store_dataset


def cli(daemon, *words):
    return subprocess.check_output([binary(), *words, "--address", daemon.address], text=True)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--job-retention", "30"),
        ("--job-retention", "6M"),
        ("--job-retention", "6m"),
        ("--retention", "7"),
        ("--retention", "1m"),
        ("--lease", "60"),
        ("--idle-release", "5M"),
    ],
)
def test_a_time_that_could_be_misread_stops_the_start(flag, value, make_daemon):
    assert f"{flag} takes" in make_daemon(flag, value).refusal()


def test_a_token_cannot_expire_in_what_may_be_months(daemon):
    command = [binary(), "token", "create", "--expires", "6m", "--address", daemon.address]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (2, "") and "5min" in run.stderr


def test_by_default_a_job_stays(daemon, connection):
    job = submit(small_model(), *small_data())
    job.wait(verbose=0)
    assert job.expires_at is None
    assert "xpires" not in cli(daemon, "jobs", job.name)


def test_the_date_of_expiry_is_shown(make_daemon):
    daemon = make_daemon("--job-retention", "90min").start()
    daemon.connect()
    job = submit(small_model(), *small_data())
    job.wait(verbose=0)
    status = job.status()
    kept = status.expires_at - status.changed_at
    assert datetime.timedelta(minutes=89.9) < kept < datetime.timedelta(minutes=91)
    for shown in (cli(daemon, "jobs"), cli(daemon, "jobs", job.name), job._repr_html_()):
        assert f"{status.expires_at:%Y-%m-%d %H:%M}" in shown


def test_so_is_that_of_a_stored_data_set(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        store_dataset(wire, np.arange(20, dtype="<f4"))
        [stored] = wire.call("ListDatasets").datasets
    assert stored.expires_at == stored.used_at + 7 * 86400
    assert time.strftime("%Y-%m-%d %H:%M", time.localtime(stored.expires_at)) in cli(
        daemon, "datasets"
    )


def test_a_paused_job_does_not_expire(make_daemon):
    daemon = make_daemon("--job-retention", "1s", "--lease", "1s").start()
    with Wire(daemon.address) as wire:
        paused = WireJob(wire, "paused")
        paused.control("PAUSE")
        WireJob(wire, "over", epochs=1, samples=2)
        wait_until(
            lambda: "over" not in [each.name for each in wire.call("ListJobs").jobs],
            "the later one has expired",
        )
        assert paused.status().expires_at == 0


def stop_for(daemon, seconds):
    daemon.stop()
    time.sleep(seconds)
    daemon.start()


def suspend_for(daemon, seconds):
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    daemon.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("absence", [stop_for, suspend_for])
def test_the_time_that_the_daemon_is_away_does_not_count(absence, make_daemon):
    daemon = make_daemon("--lease", "500ms", "--retention", "4s", "--job-retention", "5s").start()
    with Wire(daemon.address) as wire:
        WireJob(wire, "job", epochs=1, samples=2).wait_for("FINISHED")
        adder = Adder(wire)
        wire.predict(adder.id, adder.graph_id, floats([2]))
        wait_until(lambda: wire.call("GetStatus").workspaces == 0, "it is parked")
    absence(daemon, 5.5)
    with Wire(daemon.address) as wire:
        assert wire.predict(adder.id, adder.graph_id, floats([1])).outputs[0].data == floats([3])
        assert len(wire.call("ListJobs").jobs) == 1
        wait_until(lambda: not wire.call("ListJobs").jobs, "it expires after all")
