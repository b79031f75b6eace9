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
from recurd._remote.rpc import Method
from recurd.v1 import admin_pb2

SMALL = Workload(16, (20, 8), (Recurrent("GRU", 32), Dense(1)), steps=256)
LARGE = Workload(64, (50, 16), (Recurrent("LSTM", 128), Dense(1)), steps=32)
MANY, CROWD = 8, 32
ENDLESS_EPOCHS = 1_000_000
START_LIMIT_SECONDS = 60


class Lab:
    """A daemon's users. A measurement lasts for `seconds`."""

    def __init__(self, address: str, seconds: float) -> None:
        self.seconds = seconds
        self._address = address
        self._numbers = itertools.count()
        with recurd.connect(address) as admin:
            create = Method(admin.transport(), "CreateToken", admin_pb2.CreateTokenResponse)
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
            deadline = time.monotonic() + START_LIMIT_SECONDS
            while waiting := [job for job in jobs if not job.step]:
                if time.monotonic() > deadline:
                    raise DaemonError(f"a job did not begin: {waiting[0]!r}")
                time.sleep(0.05)
            yield jobs
            for job in jobs:
                job.delete()

    def rates(self, *groups: Sequence[recurd.Job]) -> list[float]:
        """Each group's steps a second."""

        def sample() -> list[list[tuple[int, float]]]:
            return [[(job.step, time.perf_counter()) for job in group] for group in groups]

        before = sample()
        time.sleep(self.seconds)
        return [
            sum((b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(first, last, strict=True))
            for first, last in zip(before, sample(), strict=True)
        ]


def _rate_alone(lab: Lab, workload: Workload) -> float:
    with lab.training("user-a", workload, 1) as jobs:
        return lab.rates(jobs)[0]


def _share(lab: Lab, title: str, many: Workload, one: Workload, alone: dict[Any, float]) -> Figure:
    """A step is worth the time that it takes when its job has the device to itself."""
    with lab.training("user-a", many, MANY) as crowd, lab.training("user-b", one, 1) as single:
        rates = lab.rates(crowd, single)
    theirs, ours = rates[0] / alone[many], rates[1] / alone[one]
    measure = f"One job against another user's {MANY}, {title}: its share"
    detail = f"{rates[1]:.0f} against {rates[0]:.0f} steps/s; {ours + theirs:.0%} of the rate alone"
    return Figure(measure, ours / (ours + theirs), least=0.45, most=0.55, detail=detail)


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
    """Each repeat makes every measurement 0.8 s longer."""
    print("sharing", file=sys.stderr)
    with running_daemon(device) as address:
        lab = Lab(address, 0.8 * repeats)
        alone = {workload: _rate_alone(lab, workload) for workload in (SMALL, LARGE)}
        return [
            _share(lab, "all alike", SMALL, SMALL, alone),
            _share(lab, "whose steps are longer", LARGE, SMALL, alone),
            _share(lab, "whose steps are shorter", SMALL, LARGE, alone),
            _crowding(lab, alone[SMALL]),
            _prediction(lab, 1 / alone[LARGE]),
        ]
