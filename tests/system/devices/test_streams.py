"""Models run side by side on a card, each on a stream or a queue of its own."""

import numpy as np
import pytest

from harness import ledger, wait_until
from lab import WireJob
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data
from test_gpu_setup import fake_cuda_settings
from wire import Adder, Code, Learner, Looper, Wire, declaration, floats, refused

MIB = 2**20
# A stream takes more of the card than this, and the graphs of these small models take less.
STREAM_BYTES = 10 * MIB


def stream_count(connection):
    """At least so many, since a stream's size depends on the card."""
    return ledger(connection).get(("device", "graphs"), 0) // STREAM_BYTES


def submit_all(count):
    jobs = []
    for seed in range(count):
        model = model_with_all_kinds_of_state(seed)
        options = {"batch_size": 4, "epochs": 4, "shuffle": False, "verbose": 0}
        jobs.append(model.submit(*small_data(240), name=f"job-{seed}", **options))
    return jobs


def scores_of(job):
    """Of each epoch, and of the epoch so far at each step."""
    return job.wait(verbose=0).history, [point["epoch_loss"] for point in job.step_history()]


def results_of(jobs):
    return [(scores_of(job), job.model().get_weights()) for job in jobs]


def test_jobs_at_once_get_the_bits_that_they_get_on_one_stream(make_daemon, cuda_device):
    flags = ["--without", "streams", "--without", "direct-copies"]
    make_daemon(*flags, device=cuda_device).start().connect()
    expected = results_of(submit_all(3))

    daemon = make_daemon(device=cuda_device).start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        others = [WireJob(wire, f"endless-{number}", units=8) for number in range(2)]
        wait_until(lambda: stream_count(connection) > 0, "a job has a stream of its own")
        found = results_of(submit_all(3))
        for job in others:
            job.control("CANCEL")
    for (history, weights), (expected_history, expected_weights) in zip(
        found, expected, strict=True
    ):
        assert history == expected_history
        assert_same_bits(weights, expected_weights)


@pytest.mark.pocl
@pytest.mark.dev_only
def test_opencl_jobs_at_once_get_queues_and_the_same_bits(make_daemon):
    make_daemon("--without", "streams", device="pocl").start().connect()
    expected = results_of(submit_all(2))

    daemon = make_daemon(device="pocl").start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        others = [WireJob(wire, f"endless-{number}") for number in range(2)]
        wait_until(lambda: ledger(connection).get(("device", "graphs")), "a job has a queue")
        found = results_of(submit_all(2))
        for job in others:
            job.control("CANCEL")
    for (history, weights), (same_history, same_weights) in zip(found, expected, strict=True):
        assert history == same_history
        assert_same_bits(weights, same_weights)


def test_a_stream_gives_way_to_a_model(make_daemon, cuda_device):
    daemon = make_daemon("--device-memory", "64M", device=cuda_device).start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        jobs = [WireJob(wire, f"endless-{number}", units=8) for number in range(2)]
        wait_until(lambda: stream_count(connection) > 0, "a job has a stream of its own")
        wire.workspace(declaration("big", [58 * MIB // 4]))
        assert ledger(connection)["device", "variables"] > 58 * MIB
        for job in jobs:
            step = job.status().step
            wait_until(lambda: job.status().step > step, "it goes on")  # noqa: B023
            job.control("CANCEL")


def stalled_stream(wire, stall):
    """Its third step does not end until the file is deleted."""
    learner = Learner(wire)
    stream = wire.stream(learner.id)
    stream.send(learner.learn(np.ones(2)))
    stream.receive_until(lambda response: response.applied.step == 2)
    stall.touch()
    stream.send(learner.learn(np.ones(8)))
    wait_until(stall.read_text, "the step has begun")
    return stream


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_other_models_are_served_during_a_long_step(make_daemon, tmp_path):
    stall = tmp_path / "stall"
    environment = fake_cuda_settings(STALL_FILE=stall)
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    with Wire(daemon.address) as slow, Wire(daemon.address) as quick:
        stream = stalled_stream(slow, stall)
        adder, learner = Adder(quick), Learner(quick)
        other = quick.stream(learner.id)
        other.send(learner.learn(np.ones(50)))
        assert other.finish()[-1].applied.step == 50
        # By then the slow model has seemed quiet for long enough to be saved.
        wait_until(lambda: any(daemon.state_dir.glob(f"*/{learner.id}*s")), "it is saved")
        for expected in range(1, 6):
            reply = quick.predict(adder.id, adder.graph_id, floats([1]))
            assert reply.outputs[0].data == floats([expected])
        stall.unlink()
        assert stream.finish()[-1].applied.step == 10


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_other_models_are_served_while_a_step_fills_the_drivers_queue(make_daemon, tmp_path):
    full = tmp_path / "full"
    batches = np.ones((2, 1, 500, 1))

    def losses(responses):
        return b"".join(result.data for response in responses for result in response.results)

    with Wire(make_daemon("--without", "streams", device="fake_cuda").start().address) as wire:
        looper = Looper(wire, 4)
        expected = losses(wire.run(looper.id, looper.run(batches)))

    environment = fake_cuda_settings(FULL_QUEUE_FILE=full)
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    with Wire(daemon.address) as slow, Wire(daemon.address) as quick:
        looper = Looper(slow, 4)
        stream = slow.stream(looper.id)
        full.touch()
        stream.send(looper.run(batches))
        wait_until(full.read_text, "a launch has blocked")
        learner = Learner(quick)
        assert quick.run(learner.id, learner.learn(np.ones(50)))[-1].applied.step == 50
        assert learner.count(quick) == 50
        full.unlink()
        assert losses(stream.finish()) == expected
        assert len(expected) == 8


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_a_step_that_never_ends_is_taken_for_a_hang(make_daemon, tmp_path):
    stall = tmp_path / "stall"
    environment = fake_cuda_settings(STALL_FILE=stall)
    daemon = make_daemon(
        "--hang-timeout", "3s", device="fake_cuda", environment=environment
    ).start()
    with Wire(daemon.address) as wire:
        stream = stalled_stream(wire, stall)
        with refused(Code.ABORTED, "It hung"):
            stream.finish()
        stall.unlink()
