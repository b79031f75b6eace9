"""The calls suite: what a program does with a model besides one long fit."""

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Mapping

import numpy as np

from bench import report
from bench.call_kinds import Work
from bench.contender import Contender
from bench.daemon import running_daemon
from bench.framework import Target
from bench.targets import Figure
from bench.training import Result, noting_failure, tolerance_of

LOCAL, OVER_TCP, FROM_C, ONNX = "recurd", "recurd over TCP", "recurd-c", "onnx-runtime"
OURS = (LOCAL, OVER_TCP, FROM_C)
SETTLE_SECONDS = 0.1
LEAST_SPEED, LEAST_MEAN_SPEED = 1.2, 2.5
MOST_EXTRA_MICROSECONDS = 50

# One kind of work, by contender. One that lacks the call is absent.
Row = dict[str, Result]


def _race(device: str, work: Work, contenders: Mapping[str, Contender], repeats: int) -> Row:
    """The first round compiles and is not timed. Its numbers are compared with recurd's."""
    row, ours = {name: Result(name) for name in contenders}, None
    for name, contender in contenders.items():
        with noting_failure(row[name]):
            if not contender.prepare_calls(work):
                del row[name]
                continue
            theirs = contender.time_calls(0).first_result
            if name == LOCAL:
                ours = theirs
            elif ours is not None:
                row[name].difference = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
                row[name].tolerance = 0 if name in OURS else tolerance_of(name, device)
    for seed in range(1, repeats + 1):
        for name, result in row.items():
            if result.error is None:
                time.sleep(SETTLE_SECONDS)
                with noting_failure(result):
                    result.step_seconds.append(contenders[name].time_calls(seed).seconds)
    return row


def _seconds(result: Result) -> float:
    return statistics.median(result.step_seconds) if result.error is None else math.nan


def speed(row: Row) -> float:
    """Of recurd on its unix socket, over the fastest peer that ran."""
    peers = [_seconds(each) for name, each in row.items() if name not in OURS and not each.error]
    return min(peers, default=math.nan) / _seconds(row[LOCAL])


def call_figures(rows: Mapping[str, Row]) -> list[Figure]:
    figures = []
    if speeds := {name: ratio for name, row in rows.items() if (ratio := speed(row)) > 0}:
        worst, mean = (
            min(speeds, key=speeds.__getitem__),
            statistics.geometric_mean(speeds.values()),
        )
        measure = "Calls: the least speed over the fastest peer"
        figures.append(Figure(measure, speeds[worst], LEAST_SPEED, detail=worst))
        figures.append(Figure("Calls: the geometric mean", mean, LEAST_MEAN_SPEED))
    for name, row in rows.items():
        for path in (LOCAL, FROM_C):
            if name.startswith("predict_on_batch") and ONNX in row and path in row:
                extra = (_seconds(row[path]) - _seconds(row[ONNX])) * 1e6
                measure = f"`{name}` through `{path}`: µs more than ONNX Runtime"
                figures.append(Figure(measure, extra, most=MOST_EXTRA_MICROSECONDS))
    return figures


def run_calls(
    device: str, peers: list[str], works: Mapping[str, Work], repeats: int
) -> dict[str, Row]:
    """Prints each row as it ends."""
    with contextlib.ExitStack() as stack:
        local, tcp = (stack.enter_context(running_daemon(device, tcp=x)) for x in (False, True))
        contenders, rows = {}, {}
        for name in [*OURS, *peers]:
            contender = Contender(LOCAL if name == OVER_TCP else name)
            contenders[name] = stack.enter_context(contextlib.closing(contender))
        for name, contender in contenders.items():
            version = contender.load(Target(device, tcp if name == OVER_TCP else local))
            print(f"{name} is {version}", file=sys.stderr)
        print(f"\n{report.calls_header(list(contenders))}", flush=True)
        for name, work in works.items():
            row = rows[name] = _race(device, work, contenders, repeats)
            print(report.calls_row(name, list(map(row.get, contenders)), speed(row)), flush=True)
        return rows
