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


def _share_figure(title: str, share: float, detail: str) -> Figure:
    measure = f"One job against another user's {MANY}, {title}: its share"
    return Figure(measure, share, least=0.45, most=0.55, detail=detail)


def _equal_share(lab: Lab) -> Figure:
    with lab.training("user-a", SMALL, MANY) as crowd, lab.training("user-b", SMALL, 1) as single:
        theirs, ours = step_rates(lab.seconds, crowd, single)
    detail = f"{ours:.0f} against {theirs:.0f} steps/s"
    return _share_figure("all alike", ours / (ours + theirs), detail)


def _unequal_share(lab: Lab, title: str, many: Workload, one: Workload) -> Figure:
    """A step is worth the time that it takes its user alone, just before or after."""
    shares, seconds = [], lab.seconds / 8
    with lab.training("user-a", many, MANY) as crowd, lab.training("user-b", one, 1) as single:
        for _ in range(ROUNDS):
            theirs_alone = _rate_without(seconds, crowd, single)
            theirs, ours = step_rates(seconds, crowd, single)
            ours /= _rate_without(seconds, single, crowd)
            shares.append(ours / (ours + theirs / theirs_alone))
    detail = f"{min(shares):.2f} to {max(shares):.2f}"
    return _share_figure(title, statistics.median(shares), detail)


def _rate_alone(lab: Lab, workload: Workload) -> float:
    with lab.training("user-a", workload, 1) as jobs:
        return step_rates(lab.seconds / 8, jobs)[0]


def _throughput(lab: Lab, epochs: int, at_once: int) -> float:
    """Steps a second. The jobs begin paused, so that submitting them is not timed."""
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


def _crowding(lab: Lab, small_rate: float) -> Figure:
    epochs = max(2, round(lab.seconds * small_rate / (CROWD * SMALL.steps)))
    with lab.acting_as("user-a"):
        # In this order, a machine that is slowing down favours neither.
        a, b, c, d = (_throughput(lab, epochs, at_once) for at_once in (1, CROWD, CROWD, 1))
    measure = f"{CROWD} small jobs: throughput at once, over one after another"
    detail = f"{(b + c) / 2:.0f} against {(a + d) / 2:.0f} steps/s"
    return Figure(measure, (b + c) / (a + d), least=0.9, detail=detail)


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


def sharing_figures(device: str, repeats: int) -> list[Figure]:
    """Each repeat makes the longest measurements 0.8 s longer."""
    print("sharing", file=sys.stderr)
    with running_daemon(device, "--log-level", "warning") as address:
        lab = Lab(address, 0.8 * repeats)
        return [
            _equal_share(lab),
            _unequal_share(lab, "whose steps are longer", LARGE, SMALL),
            _unequal_share(lab, "whose steps are shorter", SMALL, LARGE),
            _crowding(lab, _rate_alone(lab, SMALL)),
            _prediction(lab, 1 / _rate_alone(lab, LARGE)),
        ]
