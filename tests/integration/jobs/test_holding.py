"""An admin stops another user's job, and the owner is told why."""

import pytest

import recurd
from command_line import complaint, text
from lab import WireJob
from recurd.v1.job_pb2 import JobName
from wire import Code, refused


@pytest.fixture
def lab(make_lab, monkeypatch):
    lab = make_lab()
    monkeypatch.setenv("RECURD_ADDRESS", lab.daemon.address)
    return lab


@pytest.mark.parametrize("is_paused", [False, True])
def test_only_an_admin_resumes_a_held_job_even_after_a_crash(lab, is_paused):
    job = WireJob(lab.wire("user-a"), "sweep")
    job.wait_for("RUNNING")
    if is_paused:
        job.control("PAUSE")
    with refused(Code.PERMISSION_DENIED, "hold a job"):
        job.control("HOLD")
    assert "is paused and held" in text(
        "hold", "sweep", "--user", "user-a", "--reason", "a deadline"
    )
    lab.daemon.kill()
    lab.daemon.start()
    job.wire = lab.with_token(text("token", "create", "user-a").strip())
    held = job.control("PAUSE")
    assert (
        held.is_held and held.reason.startswith("Held by ") and held.reason.endswith(": a deadline")
    )
    with refused(Code.PERMISSION_DENIED, "a deadline"):
        job.control("RESUME")
    text("resume", "sweep", "--user", "user-a")
    running = job.wait_for("RUNNING")
    assert not running.is_held and not running.reason
    job.control("PAUSE")
    job.control("RESUME")


def test_the_owner_who_waits_hears_why_it_was_cancelled(lab):
    WireJob(lab.wire("user-a"), "sweep")
    with refused(Code.INVALID_ARGUMENT, "reason"):
        name = JobName(name="sweep", owner="user-a")
        lab.admin.call("ControlJob", job=name, action="JOB_ACTION_CANCEL", reason="x" * 257)
    with lab.daemon.connect():
        recurd.job("sweep", owner="user-a").cancel("the disk is full")
    with (
        lab.connect("user-a"),
        pytest.raises(recurd.AbortedError, match=r"by .*: the disk is full"),
    ):
        recurd.job("sweep").wait(verbose=0)


def test_only_an_admin_is_told_whose_job_has_that_name(lab):
    WireJob(lab.wire("user-a"), "sweep")
    assert '"user-a" has one. To mean that, give --user' in complaint("cancel", "sweep")
    other = {"RECURD_ADDRESS": lab.daemon.addresses[-1], "RECURD_TOKEN": lab.token("user-b").secret}
    assert "user-a" not in complaint("cancel", "sweep", **other)


def test_help_and_version_are_commands():
    assert text("help") == text("--help") and text("version") == text("--version")
    assert text("help", "hold") == text("hold", "--help")
    assert "no command" in complaint("help", "worker", status=2)
