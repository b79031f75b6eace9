"""The benchmark's checks and arithmetic, and short real runs."""

import contextlib
import math
import sys
from dataclasses import replace

import numpy as np
import pytest

import recurd
from bench import calls, contender, models, report, training
from bench.call_kinds import WORKS, fresh_works
from bench.contender import Contender, Outcome
from bench.daemon import running_daemon
from bench.framework import Target
from bench.keras_style import KerasTrainer
from bench.streaming import LONG_LINK, measure_streams, stream_figures
from bench.targets import Figure
from bench.training import Result, add_starts, compare, difference
from bench.watchers import watcher_figures
from bench.workloads import WORKLOADS, Cell, Decoder, Dense

GRU = WORKLOADS["gru"]
SHORT = replace(WORKLOADS["stateful"], steps=32)


def tiny(workload):
    sample = (*(min(size, 4) for size in workload.sample_shape[:-1]), workload.sample_shape[-1])
    layers = [replace(x, horizon=3) if isinstance(x, Decoder) else x for x in workload.layers]
    return replace(workload, batch_size=2, sample_shape=sample, layers=tuple(layers), steps=2)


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


def test_a_precision_is_the_policy_of_its_own_model_alone():
    mixed = replace(tiny(GRU), precision="mixed_bfloat16")
    layers = KerasTrainer(recurd, mixed).model.layers
    assert [layer.dtype_policy.name for layer in layers] == ["mixed_bfloat16"] * 2
    assert recurd.config.dtype_policy().name == "float32"


def test_a_slow_peer_is_timed_once(monkeypatch):
    monkeypatch.setattr(training, "LONG_FIT_SECONDS", 0)
    ours, theirs = compare("cpu", ["recurd-loop"], {"w": tiny(GRU)}, repeats=2)["w"]
    assert (len(ours.step_seconds), len(theirs.step_seconds)) == (2, 1)


def test_each_workload_is_reported_before_the_next_begins(capsys):
    def report_one(name, results):
        assert len(results[0].step_seconds) == 1
        print(f"{name} has ended", file=sys.stderr)

    compare("cpu", [], {"a": SHORT, "b": SHORT}, repeats=1, on_result=report_one)
    said = capsys.readouterr().err
    assert said.index("a has ended") < said.index("b: warming up") < said.index("b has ended")


def test_the_distant_fit_goes_through_the_relay():
    *_, far = streams = measure_streams("cpu", repeats=1)
    assert [figure.least for figure in stream_figures(streams)] == [3000, 500, 20]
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


@pytest.fixture(scope="module")
def ours():
    with running_daemon("cpu") as address, contextlib.closing(Contender("recurd")) as started:
        started.load(Target("cpu", address))
        yield started


@pytest.mark.parametrize("name", [*models.AGAINST_JAX, *models.AGAINST_ALL])
def test_each_model_trains_from_its_first_weights(ours, name):
    workload = tiny((models.AGAINST_JAX | models.AGAINST_ALL)[name][0])
    outcome = ours.check(workload)
    assert 0 < outcome.loss < math.inf
    assert outcome.prediction.shape == workload.data()[1].shape


def test_a_cell_is_timed_only_if_it_computes_what_the_fused_layer_does(ours):
    (figure,) = models.custom_lstm_figures(ours, tiny(models.CUSTOM_LSTM), repeats=1)
    assert 0 < figure.ratio < math.inf
    other = replace(tiny(models.CUSTOM_LSTM), layers=(Cell("minGRU", 4), Dense(1)))
    (figure,) = models.custom_lstm_figures(ours, other, repeats=1)
    assert not figure.is_met
    assert "numbers differ" in figure.detail


def test_an_optimizer_that_fails_stops_no_other(ours):
    absent, sgd = models.optimizer_figures(ours, "w", tiny(GRU), ["Absent", "SGD"], repeats=1)
    assert "FAILED" in absent.detail
    assert not absent.is_met
    assert 0 < sgd.ratio < math.inf


def test_every_optimizer_of_keras_is_timed():
    base = recurd.optimizers.Optimizer
    members = [getattr(recurd.optimizers, name) for name in dir(recurd.optimizers)]
    found = {x.__name__ for x in members if isinstance(x, type) and issubclass(x, base)}
    assert found - {"Optimizer", "LossScaleOptimizer", "MultiOptimizer"} == {
        "Adam",
        *models.OPTIMIZERS,
    }


def test_tracing_is_timed_at_both_lengths(ours):
    (figure,) = models.tracing_figures(ours, tiny(models.TRACED), 8, repeats=1)
    assert 0 < figure.ratio < math.inf


def test_each_kind_of_call_gives_the_same_bits_by_every_path(monkeypatch):
    monkeypatch.setattr(calls, "SETTLE_SECONDS", 0)
    works = {
        name: replace(work, workload=replace(work.workload, steps=2))
        for name, work in WORKS.items()
        if name.endswith("small")
    }
    rows = calls.run_calls("cpu", [], works, repeats=1)
    assert [name for name, row in rows.items() if calls.FROM_C in row] == ["predict_on_batch-small"]
    for row in rows.values():
        assert [each.error for each in row.values()] == [None] * len(row)
        assert [each.difference for each in row.values()] == [None] + [0] * (len(row) - 1)


def test_fresh_sizes_follow_from_their_seed_and_keep_each_kind_of_work():
    fresh = fresh_works(1)
    assert fresh == fresh_works(1) != fresh_works(2) and list(fresh) == list(WORKS)
    for name, work in fresh.items():
        usual, workload = WORKS[name].workload, work.workload
        assert workload != usual and (workload.batch_size == 1) == (usual.batch_size == 1)
        assert f"`{name}`" in report.sizes_table(fresh)
    assert fresh["sampling-small"].workload.layers[1].stateful


def test_calls_are_compared_with_peers_and_not_with_other_paths():
    def row(**seconds):
        return {name.replace("_", "-"): Result(name, [each]) for name, each in seconds.items()}

    rows = {
        "predict_on_batch": row(recurd=60e-6, recurd_c=10e-6, onnx_runtime=30e-6, pytorch=1),
        "stack": row(recurd=1, pytorch=8),
    }
    ratios = [figure.ratio for figure in calls.call_figures(rows)]
    assert ratios == pytest.approx([0.5, 2, 30, -20])
