"""The benchmark's checks and arithmetic, and short real runs."""

import math

import numpy as np
import pytest

from bench import contender, report
from bench.contender import Outcome
from bench.streaming import ADDED_ROUND_TRIP_SECONDS, measure_streams
from bench.training import Result, compare, difference


@pytest.mark.parametrize(
    ("loss", "prediction", "sound"),
    [(1.00001, 2.0, True), (1.01, 2.0, False), (1.0, 2.01, False), (1.0, math.nan, False)],
)
def test_other_numbers_are_noticed(loss, prediction, sound):
    ours = Outcome(loss, np.array([1, prediction]))
    theirs = Outcome(1.0, np.array([1, 2.0]))
    result = Result("peer", [1.0], difference(ours, theirs))
    assert result.sound == sound
    assert ("DISAGREES" not in report.training_table({"w": [result]})) == sound


def test_speed_is_against_the_median_of_the_fastest_peer_that_ran():
    results = [
        Result("recurd", [0.001, 0.002, 0.009]),
        Result("slow", [0.001, 0.020, 0.020]),
        Result("quick", [0.005, 0.005, 0.005]),
        Result("broken", [0.0001], error="no GPU"),
    ]
    table = report.training_table({"w": results})
    assert "| `w` | recurd | 2.00 | 1.00 to 9.00 | 2.50x |" in table
    assert "FAILED: no GPU" in table


def test_a_peer_that_cannot_load_stops_nobody_else():
    assert "absent" not in contender.FRAMEWORKS
    ours, theirs = compare("cpu", ["absent"], ["stateful"], repeats=2)["stateful"]
    assert ours.sound
    assert len(ours.step_seconds) == 2
    assert not theirs.sound


def test_the_distant_fit_goes_through_the_relay():
    _, far = measure_streams("cpu", repeats=1)
    assert far.round_trip_seconds >= ADDED_ROUND_TRIP_SECONDS
    assert len(far.bytes_per_second) == 1
