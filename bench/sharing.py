"""How users and jobs share a device. Every figure comes from steps done and the client's clock."""

import contextlib
import itertools
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import recurd
from bench.daemon import DaemonError, running_daemon
from bench.keras_style import KerasTrainer
from bench.targets import Figure
from bench.workloads import Dense, Recurrent, Workload
from recurd._transport.rpc import Method
from recurd.v1 import admin_pb2

SMALL = Workload(16, (20, 8), (Recurrent("GRU", 32), Dense(1)), steps=256)
LARGE = Workload(32, (25, 16), (Recurrent("LSTM", 128), Dense(1)), steps=32)
LONG_ON_A_CPU = Workload(32, (1000, 16), (Recurrent("LSTM", 1024), Dense(1)), steps=2)
LONG_ON_A_GPU = Workload(64, (1500, 16), (Recurrent("LSTM", 2048), Dense(1)), steps=2)
MANY, CROWD = 8, 32
ENDLESS_EPOCHS = 1_000_000
ROUNDS = 3
START_LIMIT_SECONDS = 60
POLL_SECONDS = 0.01


class Lab:
    """A daemon's users. The longest measurements last for `seconds`."""

    def __init__(self, address: str, seconds: float) -> None:
        self.seconds = seconds
        self._address = address
        self._numbers = itertools.count()
        with recurd.connect(address) as admin:
            create = Method(admin._service(), "CreateToken", admin_pb2.CreateTokenResponse)
            self._tokens = {
                user: create(admin_pb2.CreateTokenRequest(user=user)).secret
                for user in ("user-a", "user-b")
            }

    def acting_as(self, user: str) -> recurd.Connection:
        return recurd.connect(self._address, self._tokens[user])

    def submit(self, workload: Workload, epochs: int = ENDLESS_EPOCHS) -> recurd.Job:
        name, model = f"job-{next(self._numbers)}", KerasTrainer(recurd, workload).model
        job: recurd.Job = model.submit(*workload.data(), epochs=epochs, name=name, verbose=0)
        return job

    @contextlib.contextmanager
    def training(self, user: str, workload: Workload, count: int) -> Iterator[list[recurd.Job]]:
        """Jobs that have all begun."""
        with self.acting_as(user):
            jobs = [self.submit(workload) for _ in range(count)]
            _next_reports(jobs)
            yield jobs
            for job in jobs:
                job.delete()


def _next_reports(jobs: Sequence[recurd.Job]) -> dict[recurd.Job, tuple[int, float]]:
    """Each one's steps, and the time, just as they change: a job reports only now and then."""
    before, found = {job: job.step for job in jobs}, {}
    deadline = time.monotonic() + START_LIMIT_SECONDS
    while waiting := [job for job in jobs if job not in found]:
        if time.monotonic() > deadline:
            raise DaemonError(f"a job takes no steps: {waiting[0]!r}")
        time.sleep(POLL_SECONDS)
        for job in waiting:
            if (step := job.step) != before[job]:
                found[job] = step, time.perf_counter()
    return found


def step_rates(seconds: float, *groups: Sequence[recurd.Job]) -> list[float]:
    """Each group's steps a second."""
    everyone = [job for group in groups for job in group]
    first = _next_reports(everyone)
    time.sleep(seconds)
    last = _next_reports(everyone)
    rates = {j: (last[j][0] - first[j][0]) / (last[j][1] - first[j][1]) for j in everyone}
    return [sum(rates[job] for job in group) for group in groups]


def _rate_without(seconds: float, jobs: list[recurd.Job], others: list[recurd.Job]) -> float:
    for job in others:
        job.pause()
    (rate,) = step_rates(seconds, jobs)
    for job in others:
        job.resume()
    _next_reports(others)
    return rate


def _core_share(lab: Lab, one_thread: Lab, title: str, many: Workload, one: Workload) -> Figure:
    """A step is worth the time that it takes alone on one thread."""
    with lab.training("user-a", many, MANY) as crowd, lab.training("user-b", one, 1) as single:
        theirs, ours = step_rates(lab.seconds / 2, crowd, single)
    detail = f"{ours:.0f} against {theirs:.0f} steps/s"
    if many != one:
        theirs, ours = theirs / _rate_alone(one_thread, many), ours / _rate_alone(one_thread, one)
    measure = f"One job against another user's {MANY}, {title}: its share"
    return Figure(measure, ours / (ours + theirs), least=0.45, most=0.55, detail=detail)


def _pace_kept(lab: Lab, title: str, many: Workload, one: Workload) -> Figure:
    """On a GPU that has room, both users can keep more than half."""
    ours_kept, theirs_kept, seconds = [], [], lab.seconds / 8
    with lab.training("user-a", many, MANY) as crowd, lab.training("user-b", one, 1) as single:
        for _ in range(ROUNDS):
            theirs_alone = _rate_without(seconds, crowd, single)
            theirs, ours = step_rates(seconds, crowd, single)
            theirs_kept.append(theirs / theirs_alone)
            ours_kept.append(ours / _rate_without(seconds, single, crowd))
    ours, theirs = statistics.median(ours_kept), statistics.median(theirs_kept)
    measure = f"One job against another user's {MANY}, {title}: the lesser part of a pace kept"
    detail = f"the one keeps {ours:.2f} of its pace alone, and the {MANY} keep {theirs:.2f}"
    return Figure(measure, min(ours, theirs), least=0.45, detail=detail)


def _rate_alone(lab: Lab, workload: Workload) -> float:
    with lab.training("user-a", workload, 1) as jobs:
        return step_rates(lab.seconds / 8, jobs)[0]


def _throughput(lab: Lab, epochs: int, at_once: int) -> float:
    with lab.acting_as("user-a"):
        return _steps_a_second(lab, epochs, at_once)


def _steps_a_second(lab: Lab, epochs: int, at_once: int) -> float:
    """The jobs begin paused, so that submitting them is not timed."""
    jobs = []
    for _ in range(CROWD):
        jobs.append(lab.submit(SMALL, epochs))
        jobs[-1].pause()
    done, started = sum(job.step for job in jobs), time.perf_counter()
    for first in range(0, CROWD, at_once):
        for job in jobs[first : first + at_once]:
            job.resume()
        for job in jobs[first : first + at_once]:
            job.wait(verbose=0)
    seconds = time.perf_counter() - started
    for job in jobs:
        job.delete()
    return float((CROWD * epochs * SMALL.steps - done) / seconds)


def _crowding(lab: Lab, one_thread: Lab | None) -> Figure:
    serial = one_thread or lab
    epochs = max(2, round(lab.seconds * _rate_alone(serial, SMALL) / (CROWD * SMALL.steps)))
    # In this order, a machine that is slowing down favours neither.
    runs = [(serial, 1), (lab, CROWD), (lab, CROWD), (serial, 1)]
    a, b, c, d = (_throughput(each, epochs, at_once) for each, at_once in runs)
    measure = f"{CROWD} small jobs: throughput at once, over one after another"
    measure += " on one thread" if one_thread else ""
    detail = f"{(b + c) / 2:.0f} against {(a + d) / 2:.0f} steps/s"
    return Figure(measure, (b + c) / (a + d), least=1.8, detail=detail)


def _latencies(model: Any, seconds: float, gap_seconds: float) -> list[float]:
    """The calls come at random, so that they do not fall into step with the training."""
    x, gaps = SMALL.data()[0][: SMALL.batch_size], random.Random(0)
    model.predict(x, verbose=0)
    found: list[float] = []
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline or len(found) < 2:
        time.sleep(gaps.uniform(0, gap_seconds))
        started = time.perf_counter()
        model.predict(x, verbose=0)
        found.append(time.perf_counter() - started)
    return found


def _prediction(lab: Lab, step_seconds: float) -> Figure:
    with lab.acting_as("user-b"):
        model = KerasTrainer(recurd, SMALL).model
        idle = statistics.median(_latencies(model, lab.seconds / 4, step_seconds))
        with lab.training("user-a", LARGE, MANY):
            busy = _latencies(model, lab.seconds, step_seconds)
    middle, tail = statistics.median(busy), statistics.quantiles(busy, n=20)[-1]
    measure = f"`predict` while {MANY} jobs train: the median wait, over one of their steps"
    detail = (
        f"{middle * 1e3:.1f} ms, {tail * 1e3:.1f} ms at the 95th percentile, "
        f"{idle * 1e3:.1f} ms when idle; a step takes {step_seconds * 1e3:.1f} ms"
    )
    return Figure(measure, (middle - idle) / step_seconds, most=1, detail=detail)


def _prediction_beside(lab: Lab, long: Workload) -> Figure:
    """The long step begins while its model is alone on the device."""
    with lab.acting_as("user-b"):
        model = KerasTrainer(recurd, SMALL).model
        idle = statistics.median(_latencies(model, lab.seconds / 8, POLL_SECONDS))
        with lab.training("user-a", long, 1) as (job,):
            first, started = job.step, time.perf_counter()
            busy: list[float] = []
            while job.step < first + 2:
                busy += _latencies(model, 0.25, 0.05)
            step_seconds = (time.perf_counter() - started) / (job.step - first)
    detail = (
        f"of {len(busy)} calls; the median is {statistics.median(busy) * 1e3:.1f} ms, and "
        f"{idle * 1e3:.1f} ms when idle; a step takes {step_seconds:.1f} s"
    )
    measure = "Another user's `predict` during a long step: the slowest, in ms"
    return Figure(measure, max(busy) * 1e3, most=50, detail=detail)


def sharing_figures(device: str, repeats: int) -> list[Figure]:
    """Each repeat makes the longest measurements 0.8 s longer."""
    print("sharing", file=sys.stderr)
    pairs = [
        ("all alike", SMALL, SMALL),
        ("whose steps are longer", LARGE, SMALL),
        ("whose steps are shorter", SMALL, LARGE),
    ]
    with contextlib.ExitStack() as daemons:

        def start(*flags: str) -> Lab:
            daemon = running_daemon(device, "--log-level", "warning", *flags)
            return Lab(daemons.enter_context(daemon), 0.8 * repeats)

        lab = start()
        one_thread = start("--threads", "1") if device == "cpu" else None
        return [
            *(
                _core_share(lab, one_thread, *pair) if one_thread else _pace_kept(lab, *pair)
                for pair in pairs
            ),
            _crowding(lab, one_thread),
            _prediction(lab, 1 / _rate_alone(lab, LARGE)),
            _prediction_beside(lab, LONG_ON_A_CPU if one_thread else LONG_ON_A_GPU),
        ]
