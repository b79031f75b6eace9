"""Times the frameworks against one another, and checks that they did the same work."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from bench.contender import Contender, ContenderError, Outcome, Start
from bench.daemon import running_daemon
from bench.framework import Target
from bench.workloads import Workload

TOLERANCE = 1e-4
# For the one peer that rounds its products to 10 bits, as in the self-check of --tf32.
TF32_TOLERANCE = 3e-2
# For mixed precision, where each framework rounds other things.
MIXED_TOLERANCE = 0.1
# For the timed fits, where dropout differs and rounding has had time to grow.
TIMED_LOSS_TOLERANCE = 0.1
# Thread pools spin for a while after their work, at the next contender's expense.
SETTLE_SECONDS = 0.2
# A peer whose fit takes longer is timed only once.
LONG_FIT_SECONDS = 10


@dataclass
class Result:
    """One framework on one workload."""

    framework: str
    step_seconds: list[float] = field(default_factory=list)
    difference: float | None = None  # from recurd's numbers
    error: str | None = None
    start: Start | None = None
    tolerance: float = TOLERANCE
    outcome: Outcome | None = None  # of its first steps

    @property
    def sound(self) -> bool:
        return self.error is None and (self.difference is None or self.difference <= self.tolerance)


def tolerance_of(framework: str, device: str) -> float:
    return TF32_TOLERANCE if (framework, device) == ("pytorch-defaults", "cuda") else TOLERANCE


def difference(ours: Outcome, theirs: Outcome) -> float:
    """The larger relative difference, of the losses or of the predictions. NaN if either is."""
    loss = abs(ours.loss - theirs.loss) / abs(theirs.loss)
    prediction = np.abs(ours.prediction - theirs.prediction).max() / np.abs(theirs.prediction).max()
    return float(np.max([loss, prediction]))


@contextlib.contextmanager
def noting_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except ContenderError as error:
        result.error = str(error)


def _time_once(workload: Workload, contender: Contender, result: Result, ours: list[float]) -> None:
    """`ours` holds recurd's loss in this round, once it has one."""
    time.sleep(SETTLE_SECONDS)
    fit = contender.time_fit()
    result.step_seconds.append(fit.seconds / workload.steps / workload.epochs)
    if contender.name == "recurd":
        ours.append(fit.loss)
    elif ours and not abs(ours[0] - fit.loss) <= TIMED_LOSS_TOLERANCE * abs(fit.loss):
        raise ContenderError(f"its timed loss is {fit.loss}, and recurd's is {ours[0]}")


def _race(
    name: str, workload: Workload, entrants: list[tuple[Contender, Result]], repeats: int
) -> None:
    ours, finished = None, set()
    for contender, result in entrants:
        print(f"{name}: warming up {result.framework}", file=sys.stderr)
        with noting_failure(result):
            outcome = result.outcome = contender.check(workload)
            if contender.name == "recurd":
                ours = outcome
            elif ours is not None:
                result.difference = difference(ours, outcome)
            is_compiled = workload == workload.without_dropout()
            if not is_compiled:
                contender.prepare(workload)
            seconds = contender.time_fit().seconds
            if is_compiled and seconds > LONG_FIT_SECONDS and contender.name != "recurd":
                result.step_seconds.append(seconds / workload.steps / workload.epochs)
                finished.add(contender)
    for _ in range(repeats):
        losses: list[float] = []
        for contender, result in entrants:
            if result.error is None and contender not in finished:
                with noting_failure(result):
                    _time_once(workload, contender, result, losses)
                    milliseconds = result.step_seconds[-1] * 1e3
                    print(f"{name}: {result.framework}: {milliseconds:.3f} ms", file=sys.stderr)


def compare(
    device: str,
    peers: list[str],
    workloads: dict[str, Workload],
    repeats: int,
    *,
    peer_device: str | None = None,
    on_result: Callable[[str, list[Result]], None] | None = None,
) -> dict[str, list[Result]]:
    """Each workload's results, with recurd's first. One framework's failure stops no other."""
    results: dict[str, list[Result]] = {name: [] for name in workloads}
    entrants: dict[str, list[tuple[Contender, Result]]] = {name: [] for name in workloads}
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(running_daemon(device))
        for framework in ["recurd", *peers]:
            contender = stack.enter_context(contextlib.closing(Contender(framework)))
            own_device = device if framework.startswith("recurd") else peer_device or device
            loading = Result(framework, tolerance=tolerance_of(framework, own_device))
            with noting_failure(loading):
                loading.framework = contender.load(Target(own_device, address))
            for name, workload in workloads.items():
                result = replace(loading, step_seconds=[])
                if workload.precision != "float32":
                    result.tolerance = MIXED_TOLERANCE
                results[name].append(result)
                if result.error is None:
                    entrants[name].append((contender, result))
        for name, workload in workloads.items():
            _race(name, workload, entrants[name], repeats)
            if on_result:
                on_result(name, results[name])
    return results


def add_starts(
    device: str, peers: list[str], workloads: dict[str, Workload], results: dict[str, list[Result]]
) -> None:
    """Each in a new process; recurd's starts a private daemon."""
    for name, workload in workloads.items():
        for framework, result in zip(["recurd", *peers], results[name], strict=True):
            if result.error is None:
                print(f"{name}: starting {result.framework} afresh", file=sys.stderr)
                with contextlib.closing(Contender(framework)) as fresh, noting_failure(result):
                    result.start = fresh.start(Target(device, None), workload)
