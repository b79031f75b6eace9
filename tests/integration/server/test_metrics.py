"""GetMetrics and WatchMetrics, held to what the client and the kernel measure themselves."""

import math
import os
import re
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import recurd
from command_line import HOSTILE
from harness import TIMEOUT_SECONDS, wait_until
from job_cases import endless, submit
from recurd._transport.rpc import Method
from recurd.layers import Dense, Embedding, GlobalAveragePooling1D
from recurd.v1 import admin_pb2, metrics_pb2
from small_models import small_data, small_model
from wire import SERVICE, Code, Learner, Wire, refused

REPEATABLE = ("step", "steps", "epoch", "loss", "learning_rate", "gradient_norm", "epoch_loss")


def get_metrics(wire, **fields):
    request = metrics_pb2.GetMetricsRequest(**fields).SerializeToString()
    return metrics_pb2.GetMetricsResponse.FromString(wire.call_with_bytes("GetMetrics", request))


def watch(wire, **fields):
    method = wire.channel.unary_stream(
        SERVICE + "WatchMetrics", None, metrics_pb2.WatchMetricsResponse.FromString
    )
    request = metrics_pb2.WatchMetricsRequest(**fields).SerializeToString()
    return method(request, timeout=10 * TIMEOUT_SECONDS)


def total(spent):
    return (
        spent.computing_seconds + spent.waiting_for_data_seconds + spent.waiting_for_device_seconds
    )


def column(points, name):
    return [point[name] for point in points]


def line_model():
    """Its steps are so quick that thousands cost nothing."""
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input((3,)), Dense(1)])
    model.compile("sgd", "mse")
    return model


def submit_line(epochs, **arguments):
    return submit(line_model(), *small_data(100, (3,)), batch_size=1, epochs=epochs, **arguments)


def assert_covers_every_step(points, steps):
    assert column(points, "step") == np.cumsum(column(points, "steps")).tolist()
    assert points[-1]["step"] == steps


def test_each_point_is_what_a_fit_sees(connection, device):
    def make():
        model = small_model()
        rate = recurd.optimizers.schedules.ExponentialDecay(0.01, 1, 0.9)
        model.compile(recurd.optimizers.Adam(rate), "mse", metrics=["mae"])
        return model

    x, y = small_data(22)
    arguments = {"batch_size": 4, "epochs": 2, "shuffle": False}
    job = submit(make(), x, y, validation_data=(x, y), **arguments)
    job.wait(verbose=0)
    points, logs = job.step_history(), []
    note = recurd.callbacks.LambdaCallback(on_train_batch_end=lambda _, seen: logs.append(seen))
    make().fit(x, y, callbacks=[note], verbose=0, **arguments)

    assert_covers_every_step(points, 12)
    assert column(points, "epoch") == [0] * 6 + [1] * 6
    rows = [4, 4, 4, 4, 4, 2] * 2
    assert column(points, "samples") == np.cumsum(rows).tolist()
    for name in ("loss", "mae"):
        np.testing.assert_allclose(column(points, f"epoch_{name}"), column(logs, name), rtol=2e-5)
    first_epoch = np.average(column(points, "loss")[:6], weights=rows[:6])
    assert first_epoch == pytest.approx(logs[5]["loss"], rel=2e-5)
    np.testing.assert_allclose(column(points, "learning_rate"), 0.01 * 0.9 ** np.arange(12), 1e-5)
    run = job.metrics()
    assert (run.steps, run.samples, run.seconds_left) == (12, 44, 0)
    assert (run.reading.step, run.reading.gradient_norm) == (12, points[-1]["gradient_norm"])


def wide_model(**options):
    """Its gradients are of every kind: summed in pieces, odd, and of one element."""
    recurd.utils.set_random_seed(0)
    layers = [Embedding(512, 64), GlobalAveragePooling1D(), Dense(77, "tanh"), Dense(1)]
    model = recurd.Sequential([recurd.Input((9,), dtype="int32"), *layers])
    model.compile(recurd.optimizers.SGD(1.0, **options), "mse")
    return model


@pytest.mark.parametrize("options", [{}, {"global_clipnorm": 1e-3}], ids=["plain", "clipped"])
def test_the_gradient_norm_is_how_far_plain_descent_moves(connection, device, options):
    x, y = np.random.default_rng(0).integers(0, 512, (8, 9)), np.ones((8, 1))
    model = wide_model()
    before = model.get_weights()
    loss = model.train_on_batch(x, y)
    moved = math.sqrt(
        sum(np.sum((a - b) ** 2) for a, b in zip(before, model.get_weights(), strict=True))
    )

    job = submit(wide_model(**options), x, y, batch_size=8)
    job.wait(verbose=0)
    fitted = wide_model(**options)
    fitted.fit(x, y, batch_size=8, verbose=0)
    for reading in (job.metrics().reading, connection.metrics().runs[0].reading):
        assert (reading.step, reading.learning_rate) == (1, 1)
        assert reading.gradient_norm == pytest.approx(moved, rel=1e-4)
        assert reading.loss == pytest.approx(loss, rel=1e-5)


def test_a_batch_that_is_split_has_the_same_readings(make_daemon, capsys):
    def reading(*flags):
        connection = make_daemon(*flags).start().connect()
        recurd.utils.set_random_seed(0)
        model = recurd.Sequential([recurd.Input((200, 3)), recurd.layers.LSTM(32), Dense(1)])
        model.compile("adam", "mse")
        model.fit(*small_data(64, (200, 3)), batch_size=64, verbose=0)
        return connection.metrics().runs[0].reading

    whole, split = reading(), reading("--device-memory", "6M")
    assert "split into" in capsys.readouterr().err
    assert split.gradient_norm == pytest.approx(whole.gradient_norm, rel=1e-4)
    assert split.loss == pytest.approx(whole.loss, rel=1e-5)


def test_history_is_thinned_by_the_rule_and_resumes_from_any_step(connection):
    job = submit_line(epochs=51)
    history = job.wait(verbose=0)
    points = job.step_history()
    ends = [*range(1, 1025), *range(1026, 2049, 2), *range(2052, 4097, 4), *range(4104, 5100, 8)]
    assert column(points, "step") == [*ends, 5100]
    assert_covers_every_step(points, 5100)
    assert np.isfinite([[point[name] for name in REPEATABLE] for point in points]).all()
    mean = np.average(column(points, "loss"), weights=column(points, "steps"))
    assert mean == pytest.approx(np.mean(history["loss"]), rel=1e-5)
    assert points[-1]["epoch_loss"] == history["loss"][-1]
    assert points[-1]["epoch"] == 50
    for first in (1, 1025, 4104, 5100, 5101, 2**70):
        assert job.step_history(first) == [each for each in points if each["step"] >= first]
    assert list(job.follow_steps(3000)) == job.step_history(3000)
    with pytest.raises(ValueError, match="first_step"):
        job.step_history(-1)


def test_a_crash_changes_no_point_and_a_follower_gets_each_once(make_daemon):
    daemon = make_daemon("--snapshot-interval", "100ms").start()
    daemon.connect()
    job = submit_line(epochs=1_000_000)
    follower = job.follow_steps()
    seen = [next(follower)]
    wait_until(lambda: job.durable_step > 3000, "it has a checkpoint within a thinned stretch")
    daemon.crash()
    daemon.start()
    resumed = job.durable_step
    while seen[-1]["step"] < 1.1 * resumed:
        seen.append(next(follower))
    # Those points may all be from before the crash.
    wait_until(lambda: job.step >= seen[-1]["step"], "it has come as far again")
    job.cancel()
    stored = job.step_history()
    assert_covers_every_step(stored, job.step)

    calm = submit_line(epochs=seen[-1]["step"] // 100 + 1)
    calm.wait(verbose=0)
    for name in REPEATABLE:
        expected = column(calm.step_history(), name)[: len(seen)]
        assert column(seen, name) == column(stored, name)[: len(seen)] == expected


def test_figures_outlast_a_pause_and_a_restart_and_go_with_the_job(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    job = submit_line(epochs=1_000_000, name=HOSTILE)
    wait_until(lambda: job.step > 3000, "its history is being thinned")
    job.pause()
    before, points = job.metrics(), job.step_history()
    assert_covers_every_step(points, job.step)
    assert math.isnan(before.seconds_left) and not before.HasField("recent")
    daemon.stop()
    daemon.start()
    assert str(job.metrics()) == str(before)
    assert str(job.step_history()) == str(points)
    job.resume()
    wait_until(lambda: job.step > before.steps + 1000, "it has gone on")
    job.cancel()
    assert_covers_every_step(job.step_history(), job.step)
    assert job.metrics().spent.computing_seconds > before.spent.computing_seconds
    job.delete()
    with pytest.raises(recurd.NotFoundError):
        job.step_history()


def test_a_job_that_diverges_keeps_its_last_good_steps(connection):
    model = line_model()
    model.compile(recurd.optimizers.SGD(10.0), "mse")
    job = submit(model, *small_data(100, (3,)), batch_size=1, epochs=9)
    points = []
    with pytest.raises(recurd.NonFiniteError):
        points.extend(job.follow_steps())
    assert_covers_every_step(points, job.step)
    assert points[-1]["gradient_norm"] > 1e6 * points[0]["gradient_norm"]


def test_steps_and_samples_are_those_that_the_client_sent(make_daemon, device):
    connection = make_daemon(device=device).start().connect()
    model, (x, y) = small_model(), small_data(22)
    model.predict(x, verbose=0)
    assert not connection.metrics().runs
    started = time.monotonic()
    model.fit(x, y, batch_size=4, epochs=3, validation_data=(x, y), verbose=0)
    model.train_on_batch(x, y)
    elapsed = time.monotonic() - started
    metrics = connection.metrics()
    for counted in (*metrics.runs, *metrics.devices):
        assert (counted.steps, counted.samples) == (19, 88)
        assert 0 < total(counted.spent) < elapsed
    assert metrics.runs[0].steps == int(model.optimizer.iterations.numpy())
    assert metrics.runs[0].device == metrics.devices[0].name


def test_a_pause_in_the_data_is_a_wait_for_data(wire):
    learner = Learner(wire)
    stream = wire.stream(learner.id)
    stream.send(learner.learn([1]))
    stream.receive_until(lambda response: response.applied.step == 1)
    time.sleep(0.3)
    stream.send(learner.learn([1]))
    within = stream.finish()[-1].spent
    time.sleep(0.3)
    between = wire.run(learner.id, learner.learn([1]))[-1].spent
    assert within.waiting_for_data_seconds > 0.25
    assert between.waiting_for_data_seconds > within.waiting_for_data_seconds + 0.25


def test_two_jobs_wait_for_the_device_as_long_as_the_other_has_it(make_daemon):
    connection = make_daemon("--threads", "1").start().connect()
    jobs = [endless(), endless()]

    def sample():
        return {run.job.name: run for run in connection.metrics().runs}

    def has_run_for(seconds):
        return lambda: all(
            total(run.spent) > total(first[name].spent) + seconds for name, run in sample().items()
        )

    first = sample()
    wait_until(has_run_for(1), "neither's figures are from before the other began")
    first, started = sample(), time.monotonic()
    wait_until(has_run_for(3), "both have run for a while")
    last, elapsed = sample(), time.monotonic() - started
    for job in jobs:
        before, now = first[job.name], last[job.name]
        seconds = total(now.spent) - total(before.spent)
        waited = now.spent.waiting_for_device_seconds - before.spent.waiting_for_device_seconds
        # A report may be a quarter of a second old, and older on a busy machine.
        assert seconds == pytest.approx(elapsed, abs=1.5)
        assert waited / seconds == pytest.approx(0.5, abs=0.2)
        assert now.samples_per_second == now.steps_per_second > 0
        steps_left = 1_000_000 * 256 - now.steps
        assert now.seconds_left == pytest.approx(steps_left * total(now.spent) / now.steps, rel=0.3)


def test_processes_are_as_the_kernel_says_and_within_the_ledger(make_daemon):
    connection = make_daemon().start().connect()
    model = recurd.Sequential([recurd.Input((2048,)), Dense(4096)])
    model.compile("adam", "mse")
    model.fit(np.ones((2, 2048)), np.ones((2, 4096)), verbose=0)
    metrics = connection.metrics()
    (device,) = metrics.devices
    for process in (metrics.host.server, device.worker):
        pages = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        resident = int(re.search(r"Rss: +(\d+)", pages)[1]) << 10
        assert process.resident_bytes == pytest.approx(resident, abs=3 << 20)
        threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
        seconds = sum(int(each.read_text().split()[0]) for each in threads) / 1e9
        assert process.cpu_seconds == pytest.approx(seconds, abs=0.1)
    uses = {use.name: use.bytes for use in device.memory.uses}
    assert uses["variables"] == pytest.approx(3 * 4 * 2049 * 4096, rel=0.05)
    assert uses["variables"] < device.worker.resident_bytes < device.memory.used_bytes + (32 << 20)
    assert metrics.host.memory.used_bytes > device.worker.resident_bytes


def test_refusals_endings_and_faults_are_counted(make_daemon):
    daemon = make_daemon("--host-memory", "128M", "--user-disk", "1M").start()
    connection = daemon.connect()

    def counts():
        host = connection.metrics().host
        lines = (*host.refusals, *host.ended_jobs)
        return {line.name: line.count for line in lines if line.count}

    with pytest.raises(recurd.ResourceExhaustedError):
        recurd.Sequential([recurd.Input((4096,)), Dense(4096)]).predict(np.ones((1, 4096)))
    assert list(counts()) == ["too_large"]
    with pytest.raises(recurd.ResourceExhaustedError):
        submit(line_model(), *small_data(1 << 18, (3,)))
    submit_line(1).wait(verbose=0)
    endless().cancel()
    assert counts() | {"too_large": 1} == {
        "too_large": 1,
        "quota": 1,
        "finished": 1,
        "cancelled": 1,
    }
    os.kill(connection.metrics().devices[0].worker.pid, signal.SIGKILL)
    wait_until(lambda: connection.metrics().devices[0].faults == 1, "the fault is counted")


def test_a_watcher_that_reads_nothing_holds_up_no_step_and_misses_no_point(daemon, connection):
    job = submit_line(epochs=1_000_000)
    with Wire(daemon.address) as wire:
        stalled = [watch(wire, job={"name": job.name}, follow=True) for _ in range(10)]
        # By then each has been sent several times what its connection can hold unread.
        wait_until(lambda: job.step > 40_000, "the job has gone on without them")
        job.cancel()
        expected = column(job.step_history(), "step")
        for stream in stalled:
            assert [point.step for each in stream for point in each.points] == expected


def test_a_workspace_is_followed_until_it_is_deleted(daemon):
    with Wire(daemon.address) as wire:
        learner = Learner(wire)
        stream = watch(wire, workspace_id=learner.id, follow=True)
        untrained = next(stream).run
        assert untrained.steps == 0 and math.isnan(untrained.reading.loss)
        wire.run(learner.id, learner.learn([3, 3]))
        run = next(each.run for each in stream if each.run.steps == 2)
        assert run.workspace_id == learner.id and run.reading.learning_rate == 0.5
        wire.delete_workspaces()
        assert list(stream)[-1].run.steps == 0


def test_watching_does_not_keep_a_workspace_in_memory(make_daemon):
    with Wire(make_daemon("--lease", "500ms").start().address) as wire:
        assert list(watch(wire, workspace_id=Learner(wire).id, follow=True))
        assert get_metrics(wire).host.workspaces == 0


def test_runs_come_in_pages(make_daemon):
    daemon = make_daemon("--lease", "10m").start()
    with Wire(daemon.address) as wire:
        learners = [Learner(wire) for _ in range(90)]
        for learner in learners:
            wire.run(learner.id, learner.learn([1]))
        assert get_metrics(wire).next_page
        found = [run.workspace_id for run in daemon.connect().metrics().runs]
    assert found == [learner.id for learner in reversed(learners)]


def test_a_call_names_one_run(wire):
    with refused(Code.INVALID_ARGUMENT, "no job and no workspace"):
        list(watch(wire))
    with refused(Code.INVALID_ARGUMENT, "both"):
        get_metrics(wire, job={"name": "a"}, workspace_id="b")
    with refused(Code.NOT_FOUND):
        get_metrics(wire, workspace_id="b")


def test_users_see_only_their_own_runs(make_daemon):
    daemon = make_daemon().start()
    admin = daemon.connect()
    create = Method(admin._service(), "CreateToken", admin_pb2.CreateTokenResponse)
    tokens = [create(admin_pb2.CreateTokenRequest(user=user)).secret for user in ("ua", "ub")]
    with recurd.connect(daemon.address, tokens[0]) as owner:
        job, model = endless(), small_model()
        model.fit(*small_data(), verbose=0)
        assert [run.owner for run in owner.metrics().runs] == ["ua", "ua"]
        with recurd.connect(daemon.address, tokens[1]) as other:
            assert not other.metrics(all_users=True).runs
        assert not admin.metrics().runs
        assert {run.job.name for run in admin.metrics(all_users=True).runs} == {job.name, ""}


@pytest.mark.fake_cuda
@pytest.mark.dev_only
def test_the_worker_asks_nvml_and_the_server_loads_none_of_it(make_daemon, tmp_path):
    (tmp_path / "occupied").write_text(f"{1 << 30}\n")
    settings = {
        "RECURD_FAKE_CUDA_BUSY": "37",
        "RECURD_FAKE_CUDA_OCCUPIED": str(tmp_path / "occupied"),
    }
    daemon = make_daemon("--lease", "1s", device="fake_cuda", environment=settings).start()
    connection = daemon.connect()
    wait_until(lambda: connection.metrics().devices[0].HasField("card"), "NVML has been asked")
    gpu = connection.metrics().devices[0].card
    assert (gpu.utilization, gpu.total_bytes) == (0.37, 4 << 30)
    assert 1 << 30 <= gpu.used_bytes < 2 << 30
    assert not re.search("nvidia|libcu", Path(f"/proc/{daemon.process.pid}/maps").read_text())


@pytest.mark.fake_cuda
@pytest.mark.dev_only
@pytest.mark.parametrize("function", ["nvmlInit_v2", "nvmlDeviceGetUtilizationRates"])
def test_a_gpu_that_nvml_cannot_measure_still_trains(make_daemon, function):
    settings = {"RECURD_FAKE_CUDA_FAULT": f"{function}:1+:3"}
    daemon = make_daemon("--snapshot-interval", "100ms", device="fake_cuda", environment=settings)
    connection = daemon.start().connect()
    model = small_model()
    model.fit(*small_data(), verbose=0)
    # The worker saves a workspace at the same ping at which it asks NVML.
    wait_until(
        lambda: list(daemon.state_dir.glob("workspaces/*.safetensors")), "it has been pinged"
    )
    model.fit(*small_data(), verbose=0)
    assert not connection.metrics().devices[0].HasField("card")
