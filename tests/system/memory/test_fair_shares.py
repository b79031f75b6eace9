"""With default settings, a user takes what nobody else wants, and gives it back when one does."""

import contextlib
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flooding
import recurd
from flooding import DATA, lstm_model
from harness import TIMEOUT_SECONDS, wait_until
from lab import ENDLESS_EPOCHS
from recurd.layers import LSTM, Dense
from small_models import assert_same_bits, small_data, small_model, train
from wire import Adder

LONGEST_SECONDS = 5


@contextlib.contextmanager
def flood(lab, kind):
    environment = os.environ | {
        "RECURD_ADDRESS": lab.daemon.addresses[-1],
        "RECURD_TOKEN": lab.token("greedy").secret,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, flooding.__file__, kind]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            assert process.stdout.readline() == b"flooding\n"
            yield
            assert process.poll() is None, "the greedy user's work has failed"
        finally:
            process.kill()


def running_jobs(lab, owner):
    jobs = lab.admin.call("ListJobs", all_users=True).jobs
    return [job for job in jobs if job.owner == owner and job.step > 0]


@pytest.mark.parametrize("kind", flooding.FLOODS)
@pytest.mark.parametrize("budget", ["256M", "1G"])
def test_small_calls_return_during_a_flood(make_lab, budget, kind, record_property):
    lab = make_lab("--host-memory", budget)
    lab.connect("modest")
    # As large as the greedy user's, so that theirs push it out of memory.
    model, row, losses = lstm_model(350), DATA[0][:1], train(small_model())
    train(model, epochs=1)
    weights, forecast = model.get_weights(), model.predict(row, verbose=0)
    calls = {
        "get_weights": lambda: assert_same_bits(model.get_weights(), weights),
        "predict": lambda: assert_same_bits([model.predict(row, verbose=0)], [forecast]),
        "a new model's fit": lambda: np.testing.assert_array_equal(train(small_model()), losses),
        "connect": lambda: lab.connect("modest").status(),
    }
    seconds = dict.fromkeys(calls, 0)
    with flood(lab, kind):
        for _ in range(2):
            # The greedy user meanwhile takes back what has been given up.
            time.sleep(1.5)
            for name, call in calls.items():
                started = time.monotonic()
                call()
                seconds[name] = max(seconds[name], time.monotonic() - started)
    row = [f"A flood of {kind} at {budget}", "Another user's slowest call"]
    record_property("measurement", [*row, f"{max(seconds.values()):.2f} s", f"{LONGEST_SECONDS} s"])
    assert max(seconds.values()) < LONGEST_SECONDS, seconds


@pytest.mark.parametrize("kind", ["small jobs", "large jobs"])
def test_a_job_finishes_among_another_users_endless_ones(make_lab, kind):
    lab = make_lab("--host-memory", "256M" if kind == "large jobs" else "1G")
    with flood(lab, kind):
        wait_until(lambda: running_jobs(lab, "greedy"), "they run")
        lab.connect("modest")
        job = lstm_model(350).submit(*DATA, name="mine", epochs=1, verbose=0)
        wait_until(lambda: job.state == "finished", "it has finished")


def test_neither_submitting_nor_fetching_waits_for_a_job(make_daemon):
    make_daemon("--host-memory", "256M").start().connect()
    first = lstm_model(350)
    finished = first.submit(*DATA, name="finished", epochs=1, verbose=0)
    finished.wait(verbose=0)
    weights = first.get_weights()
    endless = {"batch_size": 4, "epochs": ENDLESS_EPOCHS, "verbose": 0}
    count = int(os.environ.get("RECURD_SWEEP", 30))
    jobs = [lstm_model(350).submit(*DATA, name=f"job-{n}", **endless) for n in range(count)]
    assert {job.state for job in jobs} == {"running", "queued"}
    assert_same_bits(recurd.job("finished").model().get_weights(), weights)


def test_a_stream_that_gives_way_first_sends_the_results_of_its_steps(make_lab):
    lab = make_lab("--host-memory", "256M")
    lab.connect("greedy")

    def stateful_model():
        recurd.utils.set_random_seed(0)
        layers = [LSTM(8, stateful=True, return_sequences=True), Dense(2000)]
        return recurd.Sequential([recurd.Input(batch_shape=(4, 100, 3)), *layers])

    x, _ = small_data(40, (100, 3))
    expected = stateful_model().predict(x, batch_size=4, verbose=0)
    models, wire = [stateful_model() for _ in range(4)], lab.wire("modest")
    adder, deadline = Adder(wire), time.monotonic() + 3

    def predict_again_and_again(model):
        while time.monotonic() < deadline:
            model.reset_states()
            assert np.array_equal(model.predict(x, batch_size=4, verbose=0), expected)

    with ThreadPoolExecutor(len(models)) as pool:
        outcomes = pool.map(predict_again_and_again, models)
        while time.monotonic() < deadline:
            wire.run(adder.id, adder.add([1]))
            time.sleep(0.1)
        list(outcomes)


@pytest.mark.parametrize("kind", ["a stream", "a job"])
def test_one_large_task_that_gives_way_does_not_take_the_memory_back(make_lab, kind):
    lab = make_lab("--host-memory", "256M")

    def dense_model(units):
        model = recurd.Sequential([recurd.Input((1000,)), Dense(units)])
        model.compile("sgd", "mse")
        return model

    lab.connect("modest")
    modest, row = dense_model(6000), np.ones((1, 1000), np.float32)
    forecast = modest.predict_on_batch(row)
    lab.connect("greedy")
    greedy, data = dense_model(18_000), (np.zeros((8, 1000)), np.zeros((8, 18_000)))
    terms = {"batch_size": 1, "epochs": ENDLESS_EPOCHS, "verbose": 0}
    epochs, deadline = [], time.monotonic() + TIMEOUT_SECONDS

    class Watcher(recurd.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            epochs.append(epoch)
            self.model.stop_training = time.monotonic() > deadline

    with ThreadPoolExecutor(2) as pool, contextlib.ExitStack() as ending:
        if kind == "a job":
            job = greedy.submit(*data, name="large", **terms)
            ending.callback(job.cancel)
            progress = lambda: job.epoch  # noqa: E731
        else:
            pool.submit(greedy.fit, *data, callbacks=[Watcher()], **terms)
            progress = epochs.__len__
        wait_until(progress, "it runs")
        answer = pool.submit(modest.predict_on_batch, row).result(LONGEST_SECONDS)
        assert_same_bits([answer], [forecast])
        reached = progress()
        wait_until(lambda: progress() > reached + 1, "it goes on")
        deadline = 0
