"""The benchmark's checks and arithmetic, and short real runs."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest

from bench import contender, report
from bench.contender import Outcome
from bench.streaming import LONG_LINK, measure_streams
from bench.targets import Figure
from bench.training import Result, add_starts, compare, difference
from bench.watchers import watcher_figures
from bench.workloads import WORKLOADS

GRU = WORKLOADS["gru"]
SHORT = replace(WORKLOADS["stateful"], steps=32)


@pytest.mark.parametrize(
    ("loss", "prediction", "sound"),
    [(1.00001, 2.0, True), (1.01, 2.0, False), (1.0, 2.01, False), (1.0, math.nan, False)],
)
def test_other_numbers_are_noticed(loss, prediction, sound):
    ours = Outcome(loss, np.array([1, prediction]))
    theirs = Outcome(1.0, np.array([1, 2.0]))
    result = Result("peer", [1.0], difference(ours, theirs))
    assert result.sound == sound
    assert ("DISAGREES" not in report.training_rows("w", GRU, [result], None)) == sound


def test_speed_is_against_the_median_of_the_fastest_peer_that_ran():
    results = [
        Result("recurd", [0.001, 0.002, 0.009]),
        Result("slow", [0.001, 0.020, 0.020]),
        Result("quick", [0.005, 0.005, 0.005]),
        Result("broken", [0.0001], error="no GPU"),
    ]
    table = report.training_rows("w", GRU, results, None)
    assert "| `w` | recurd | 2.00 | 1.00 to 9.00 | 2.50x |" in table
    assert "FAILED: no GPU" in table


def test_a_peer_that_cannot_load_stops_nobody_else():
    assert "absent" not in contender.FRAMEWORKS
    ours, theirs = compare("cpu", ["absent"], {"w": SHORT}, repeats=2)["w"]
    assert ours.sound
    assert len(ours.step_seconds) == 2
    assert not theirs.sound


def test_each_workload_is_reported_before_the_next_begins(capsys):
    def report_one(name, results):
        assert len(results[0].step_seconds) == 1
        print(f"{name} has ended", file=sys.stderr)

    compare("cpu", [], {"a": SHORT, "b": SHORT}, repeats=1, on_result=report_one)
    said = capsys.readouterr().err
    assert said.index("a has ended") < said.index("b: warming up") < said.index("b has ended")


def test_the_distant_fit_goes_through_the_relay():
    _, far = measure_streams("cpu", repeats=1)
    assert far.round_trip_seconds >= LONG_LINK.round_trip_seconds
    assert len(far.bytes_per_second) == 1


def test_a_job_goes_on_while_it_is_watched():
    (figure,) = watcher_figures("cpu", 1, SHORT, seconds=0)
    assert 0 < figure.ratio < math.inf


def test_operations_are_counted_as_by_hand():
    rows = 64 * 100
    assert GRU.operations_per_step() == 2 * (rows * 384 * (2 * 32 + 3 * 128) + 3 * 64 * 128)
    bilstm = 2 * 64 * 22 * 512 * 3 * (100 + 128) + 3 * 64 * 256 * 22
    assert WORKLOADS["bilstm"].operations_per_step() == 2 * bilstm


@pytest.mark.parametrize(
    ("figure", "is_met"),
    [
        (Figure("m", 2.0, least=2), True),
        (Figure("m", 1.99, least=2), False),
        (Figure("m", 1.31, most=1.3), False),
        (Figure("m", math.nan, most=1.3), False),
        (Figure("m", math.nan, least=2), False),
    ],
)
def test_a_missed_target_is_shown(figure, is_met):
    assert ("missed" not in report.targets_table([figure])) == is_met


def test_a_start_counts_the_private_daemon():
    results = {"w": [Result("recurd")]}
    add_starts("cpu", [], {"w": SHORT}, results)
    assert results["w"][0].error is None
    assert results["w"][0].start.seconds > 0
    # Python with NumPy and gRPC, and the two processes of the daemon, each of 10 MiB or more.
    assert results["w"][0].start.peak_bytes > 60 << 20
