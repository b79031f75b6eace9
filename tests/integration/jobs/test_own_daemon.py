"""With no daemon running, a job goes to one that the client starts, and outlasts its program."""

import gc
import os
import re
import signal
import sys
import time

import pytest

import recurd
from harness import TIMEOUT_SECONDS, is_running, start_python, wait_until
from small_models import assert_same_bits, small_data, small_model, train

PROLOGUE = """
import sys
import recurd
from small_models import small_data, small_model
def submit(name, epochs):
    return small_model().submit(*small_data(), name=name, epochs=epochs, verbose=0)
def show_daemon():
    print(recurd.connect().status().pid, flush=True)
"""
SAME_AS_TRAIN = {"batch_size": 4, "epochs": 2, "shuffle": False, "verbose": 0}
STARTED = "started your own daemon"


@pytest.fixture(autouse=True)
def state(runtime_dir, monkeypatch):
    """A daemon that is started here exits after two seconds without use."""
    monkeypatch.setenv("RECURD_LEASE", "1s")
    monkeypatch.setenv("RECURD_DEVICE", "cpu")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    return runtime_dir / "state" / "recurd"


def output_of(program):
    out, err = program.communicate(timeout=TIMEOUT_SECONDS)
    assert program.returncode == 0, err
    return out, err


def run(source):
    return output_of(start_python(PROLOGUE + source))


def stays(pid):
    time.sleep(5)  # Over twice as long as an unused daemon lasts.
    return is_running(pid)


def test_a_later_program_finds_the_job_after_the_daemon_has_exited(state):
    out, err = run("submit('a', 3); show_daemon()")
    assert err.count(STARTED) == 1 and "private" not in err
    wait_until(lambda: not is_running(int(out)), "the daemon has exited by itself")
    assert not [each for each in (state / "datasets").iterdir() if each.is_file()]

    job, twin = recurd.job("a"), small_model()
    assert job.state == "finished"
    twin.fit(*small_data(), epochs=3, verbose=0)
    assert_same_bits(job.model().get_weights(), twin.get_weights())


def test_the_job_goes_on_when_its_program_is_killed():
    program = start_python(PROLOGUE + "submit('a', 10**6); show_daemon(); input()")
    daemon = int(program.stdout.readline())
    program.kill()
    program.communicate()
    assert stays(daemon)
    job = recurd.job("a")
    step = job.step
    wait_until(lambda: job.step > step, "it has taken more steps")
    assert recurd.connect().status().pid == daemon


def test_a_model_leaves_its_private_daemon_and_wait_fills_it_in():
    model, twin = small_model(), small_model()
    private = recurd.connect().status().pid
    for each in (model, twin):
        train(each)
    job = model.submit(*small_data(), name="a", **SAME_AS_TRAIN)
    assert job.wait(verbose=0)["loss"] == pytest.approx(train(twin))
    assert_same_bits(model.get_weights(), twin.get_weights())
    assert recurd.jobs() == [job] and is_running(private)
    del twin, each
    gc.collect()
    wait_until(lambda: not is_running(private), "the private daemon has ended with its last model")
    train(model)


def test_it_stays_for_a_program_that_is_doing_nothing():
    daemon = int(run("submit('a', 1).wait(verbose=0); show_daemon()")[0])
    connection = recurd.connect()
    assert connection.status().pid == daemon
    assert stays(daemon)
    connection.close()
    wait_until(lambda: not is_running(daemon), "the daemon has exited by itself")


def test_programs_that_submit_together_start_one_daemon():
    source = PROLOGUE + "print(flush=True); input(); submit(sys.argv[1], 1); show_daemon()"
    programs = [start_python(source, name) for name in "abc"]
    for program in programs:
        program.stdout.readline()
    for program in programs:
        program.stdin.write("\n")
        program.stdin.flush()
    outs, errs = zip(*map(output_of, programs), strict=True)
    assert len(set(outs)) == 1 and "".join(errs).count(STARTED) == 1
    assert sorted(each.name for each in recurd.jobs()) == ["a", "b", "c"]


def test_a_job_goes_on_after_its_daemon_was_stopped():
    daemon = int(run("submit('a', 10**6); show_daemon()")[0])
    os.kill(daemon, signal.SIGTERM)
    wait_until(lambda: not is_running(daemon), "the daemon has stopped")
    job = recurd.job("a")
    step = job.step
    wait_until(lambda: job.step > step, "it has taken more steps")


def test_a_program_starts_its_daemon_again_after_that_was_stopped():
    small_model().submit(*small_data(), name="a", epochs=1).wait(verbose=0)
    daemon = recurd.connect().status().pid
    os.kill(daemon, signal.SIGTERM)
    wait_until(lambda: not is_running(daemon), "the daemon has stopped")
    assert [each.name for each in recurd.jobs()] == ["a"]


def test_nothing_is_left_by_a_program_that_submits_nothing(state):
    train(small_model())
    assert recurd.jobs() == [] and recurd.connect().is_private and not state.exists()


@pytest.mark.parametrize("obstacle", ["another recurd is using it", "Not a directory"])
def test_a_daemon_that_cannot_start_is_an_error_with_a_remedy(
    obstacle, state, make_daemon, monkeypatch
):
    if obstacle == "Not a directory":
        state.parent.touch()
    else:
        monkeypatch.setenv("RECURD_STATE_DIR", str(make_daemon().start().state_dir))
    model, twin = small_model(), small_model()
    for each in (model, twin):
        train(each)
    with pytest.raises(recurd.UnavailableError, match=f"{re.escape(obstacle)}.*RECURD_STATE_DIR"):
        model.submit(*small_data(), name="a", **SAME_AS_TRAIN)
    monkeypatch.setenv("RECURD_STATE_DIR", str(state.parent.with_name("other")))
    model.submit(*small_data(), name="a", **SAME_AS_TRAIN).wait(verbose=0)
    train(twin)
    assert_same_bits(model.get_weights(), twin.get_weights())
