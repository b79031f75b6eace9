"""Times the frameworks against one another, and checks that they did the same work."""

import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bench.contender import Contender, ContenderError, Outcome
from bench.daemon import running_daemon
from bench.framework import Target
from bench.workloads import WORKLOADS

TOLERANCE = 1e-4
# Thread pools spin for a while after their work, at the next contender's expense.
SETTLE_SECONDS = 0.2


@dataclass
class Result:
    """One framework on one workload."""

    framework: str
    step_seconds: list[float] = field(default_factory=list)
    difference: float | None = None  # from recurd's numbers
    error: str | None = None

    @property
    def sound(self) -> bool:
        return self.error is None and (self.difference is None or self.difference <= TOLERANCE)


def difference(ours: Outcome, theirs: Outcome) -> float:
    """The larger relative difference, of the losses or of the predictions. NaN if either is."""
    loss = abs(ours.loss - theirs.loss) / abs(theirs.loss)
    prediction = np.abs(ours.prediction - theirs.prediction).max() / np.abs(theirs.prediction).max()
    return float(np.max([loss, prediction]))


@contextlib.contextmanager
def _noting_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except ContenderError as error:
        result.error = str(error)


def _race(name: str, entrants: list[tuple[Contender, Result]], repeats: int) -> None:
    workload = WORKLOADS[name]
    ours = None
    for contender, result in entrants:
        print(f"{name}: warming up {result.framework}", file=sys.stderr)
        with _noting_failure(result):
            outcome = contender.prepare(workload)
            if contender.name == "recurd":
                ours = outcome
            elif ours is not None:
                result.difference = difference(ours, outcome)
            contender.time_fit()
    for _ in range(repeats):
        for contender, result in entrants:
            if result.error is None:
                time.sleep(SETTLE_SECONDS)
                with _noting_failure(result):
                    seconds = contender.time_fit() / workload.steps
                    result.step_seconds.append(seconds)
                    print(f"{name}: {result.framework}: {seconds * 1e3:.3f} ms", file=sys.stderr)


def compare(
    device: str, peers: list[str], workloads: list[str], repeats: int
) -> dict[str, list[Result]]:
    """Each workload's results, with recurd's first. One framework's failure stops no other."""
    results: dict[str, list[Result]] = {name: [] for name in workloads}
    entrants: dict[str, list[tuple[Contender, Result]]] = {name: [] for name in workloads}
    with contextlib.ExitStack() as stack:
        target = Target(device, stack.enter_context(running_daemon(device)))
        for framework in ["recurd", *peers]:
            contender = stack.enter_context(contextlib.closing(Contender(framework)))
            loading = Result(framework)
            with _noting_failure(loading):
                loading.framework = contender.load(target)
            for name in workloads:
                result = Result(loading.framework, error=loading.error)
                results[name].append(result)
                if result.error is None:
                    entrants[name].append((contender, result))
        for name in workloads:
            _race(name, entrants[name], repeats)
    return results
