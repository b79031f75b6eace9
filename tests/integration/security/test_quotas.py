"""One user's quotas bind that user alone, and the device is shared by user."""

import numpy as np
import pytest

from harness import wait_until
from lab import WireJob
from wire import Adder, Code, Learner, declaration, floats, read, refused, store_dataset

MIB_OF_FLOATS = 2**18


@pytest.mark.parametrize("side", ["host", "device"])
def test_memory(side, make_lab):
    lab = make_lab(f"--user-{side}-memory", "8M")
    first, second = lab.wire("first"), lab.wire("second")
    with refused(Code.RESOURCE_EXHAUSTED, f"{side} memory", '"first"', "quota of 8.0 MiB"):
        first.workspace(declaration("large", [9 * MIB_OF_FLOATS]))
    for wire in (first, second, first):
        wire.workspace(declaration("fits", [5 * MIB_OF_FLOATS]))
    # Room for the last was made by parking its own user's, and not the other's.
    for user in ("first", "second"):
        holding = getattr(lab.usage(user), f"{side}_memory")
        assert 5 << 20 <= holding.used <= holding.quota == 8 << 20


def test_disk(make_lab):
    lab = make_lab("--user-disk", "3M")
    first, second = lab.wire("first"), lab.wire("second")
    with refused(Code.RESOURCE_EXHAUSTED, 'disk quota of "first"'):
        store_dataset(first, np.zeros(4 * MIB_OF_FLOATS, "<f4"))
    theirs = store_dataset(second, np.zeros(2 * MIB_OF_FLOATS, "<f4"))
    store_dataset(first, np.ones(2 * MIB_OF_FLOATS, "<f4"))
    job = WireJob(first, "job", samples=2 * MIB_OF_FLOATS)
    assert set(lab.daemon.datasets()) == {theirs, job.dataset_id}
    with refused(Code.RESOURCE_EXHAUSTED, 'disk quota of "first"'):
        store_dataset(first, np.ones(2 * MIB_OF_FLOATS, "<f4"))
    with refused(Code.FAILED_PRECONDITION, "A job needs"):
        first.call("DeleteDataset", dataset_id=job.dataset_id)
    job.control("CANCEL")
    store_dataset(first, np.ones(2 * MIB_OF_FLOATS, "<f4"))


def test_streams(make_lab):
    lab = make_lab("--user-streams", "1")
    first, second = lab.wire("first"), lab.wire("second")
    held = first.stream(Adder(first).id)
    held.send(read("total"))
    held.receive_until(lambda response: response.results)
    with refused(Code.RESOURCE_EXHAUSTED, '"first" has 1 streams open'):
        first.run(Adder(first).id, read("total"))
    assert second.run(Adder(second).id, read("total"))
    held.finish()
    assert first.run(Adder(first).id, read("total"))


def test_jobs_wait_in_order_and_a_reload_lets_them_start(make_lab, tmp_path):
    config = tmp_path / "recurd.conf"
    config.write_text("user-jobs = 1\n")
    lab = make_lab("--config", str(config))
    first, second = lab.wire("first"), lab.wire("second")
    jobs = [WireJob(first, name) for name in "abc"]
    WireJob(second, "theirs").wait_for("RUNNING")
    jobs[0].wait_for("RUNNING")
    assert [job.status().queue_place for job in jobs] == [0, 1, 2]
    assert "quota for jobs that run at once" in jobs[1].status().reason
    jobs[0].control("CANCEL")
    jobs[1].wait_for("RUNNING")
    assert jobs[2].status().queue_place == 1
    config.write_text("user-jobs = 1\n[user first]\nuser-jobs = 2\n")
    lab.daemon.reload()
    jobs[2].wait_for("RUNNING")


def test_a_job_waits_for_memory_and_says_so(make_lab):
    lab = make_lab("--device-memory", "40M")
    first, second = lab.wire("first"), lab.wire("second")
    running = WireJob(first, "large", units=600)
    running.wait_for("RUNNING")
    waiting = WireJob(second, "later", units=300)
    wait_until(lambda: "device memory" in waiting.status().reason, "it says why it waits")
    running.control("PAUSE")
    waiting.wait_for("RUNNING")


def test_a_job_stops_at_its_limit_of_device_time_and_goes_on_when_that_is_raised(
    make_lab, tmp_path
):
    config = tmp_path / "recurd.conf"
    config.write_text("user-job-time = 300ms\n[user second]\nuser-job-time = none\n")
    lab = make_lab("--config", str(config))
    job, theirs = WireJob(lab.wire("first"), "long"), WireJob(lab.wire("second"), "long")
    stopped = job.wait_for("FAILED")
    assert "limit of 0.3 s" in stopped.reason and stopped.device_seconds >= 0.3
    assert stopped.failure_code == Code.RESOURCE_EXHAUSTED.value[0]
    assert stopped.durable_step == stopped.step > 0
    with refused(Code.RESOURCE_EXHAUSTED, "its limit of 0.3 s"):
        job.control("RESUME")
    wait_until(lambda: theirs.status().device_seconds > 1, "the other job is past that limit")
    config.write_text("user-job-time = 1h\n")
    lab.daemon.reload()
    job.control("RESUME")
    wait_until(lambda: job.status().step > stopped.step, "it goes on")
    assert not job.status().failure_code


def test_weights_divide_the_device_and_a_reload_changes_them(make_lab, tmp_path):
    config = tmp_path / "recurd.conf"
    config.write_text("[user first]\nuser-weight = 4\n")
    lab = make_lab("--config", str(config), "--threads", "1", "--lease", "1s")
    for user in ("first", "second"):
        WireJob(lab.wire(user), "job", units=16).wait_for("RUNNING")

    def part_of_first():
        def seconds():
            return np.array([lab.usage(user).device_seconds for user in ("first", "second")])

        start = seconds()
        wait_until(lambda: (seconds() - start).sum() > 3, "they have shared the device for a while")
        first, second = seconds() - start
        return first / (first + second)

    assert lab.usage("first").weight == 4 and 0.7 < part_of_first() < 0.9
    config.write_text("[user second]\nuser-weight = 4\n")
    lab.daemon.reload()
    # The worker hears of it with the server's next tick.
    part_of_first()
    assert 0.1 < part_of_first() < 0.3


def test_device_time_goes_by_user_and_a_prediction_goes_ahead(device, make_lab):
    """On the daemon's own clock, which a busy machine stretches for both users alike.

    A card with room runs every model at once, and its time is then counted by model. What a user
    is promised there is a pace, which the sharing benchmark measures. So here models take turns.
    """
    turns = ("--without", "streams") if device in ("cuda", "opencl") else ()
    lab = make_lab(*turns, device=device)
    crowd, single = lab.wire("crowd"), lab.wire("single")
    jobs = [WireJob(crowd, str(number), units=16) for number in range(8)]
    learner = Learner(single, units=16)
    single.stream(learner.id).send(learner.learn(np.ones(100_000)))
    for job in jobs:
        job.wait_for("RUNNING")

    def seconds():
        users = {each.user: each.device_seconds for each in lab.admin.call("GetUsage").users}
        return np.array([users["crowd"], users["single"]])

    start = seconds()
    adder = Adder(crowd)
    for expected in range(1, 11):
        reply = crowd.predict(adder.id, adder.graph_id, floats([1]))
        assert reply.outputs[0].data == floats([expected])
    wait_until(lambda: (seconds() - start).sum() > 4, "they have shared the device for a while")
    theirs, ours = seconds() - start
    # By job it would be a ninth.
    assert 1 / 3 < ours / (ours + theirs) < 2 / 3
