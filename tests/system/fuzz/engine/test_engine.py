"""Runs the targets for libFuzzer, from the graphs and the snapshots of the tests' own programs.

RECURD_FUZZERS  the directory of the targets, which also gets their corpora and failed trials
RECURD_LLVM     the directory of LLVM's tools
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import engine_seeds
import pytest

import loop_cases
import seeds
from harness import ROOT

FUZZERS = Path(os.environ["RECURD_FUZZERS"])
# Lines that a short run must reach, as a share of each folder. So the edits cannot decay unseen.
LEAST_COVERAGE = {
    "graphs": {"src/engine/graph": 0.8, "src/engine/compiler": 0.8},
    "snapshots": {"src/engine/runtime/snapshots/snapshot_read.c": 0.8},
}


def llvm_tool(name):
    return next(Path(os.environ["RECURD_LLVM"]).glob(f"llvm-{name}-*"))


def line_coverage(target, profile, source):
    merged = profile.with_suffix(".merged")
    subprocess.run([llvm_tool("profdata"), "merge", profile, "-o", merged], check=True)
    command = [llvm_tool("cov"), "export", "--summary-only", "--instr-profile", merged, target]
    summary = json.loads(subprocess.check_output([*command, ROOT / source]))
    return summary["data"][0]["totals"]["lines"]["percent"] / 100


@pytest.fixture
def run_target(rng, long_seconds, tmp_path, record_property):
    """Gives the target's counts. A long run goes on from the corpus of the one before."""

    def run(name, first_trials, *, trials, most_bytes, describe=repr):
        target, profile = FUZZERS / f"fuzz_{name}", tmp_path / "profile"
        corpus, failures = FUZZERS / f"{name}-corpus", FUZZERS / f"{name}-failures"
        corpus = corpus if long_seconds else tmp_path / "corpus"
        shutil.rmtree(failures, ignore_errors=True)
        for directory in (corpus, failures):
            directory.mkdir(exist_ok=True)
        for number, trial in enumerate(first_trials):
            (corpus / f"first-{number}").write_bytes(trial)
        options = [f"-max_total_time={long_seconds:.0f}" if long_seconds else f"-runs={trials}"]
        options += [f"-seed={rng.randrange(1, 2**32)}", f"-max_len={most_bytes}", "-reload=0"]
        options += [f"-artifact_prefix={failures}/", "-timeout=60", "-print_final_stats=1"]
        settings = {"LLVM_PROFILE_FILE": profile, "ASAN_SYMBOLIZER_PATH": llvm_tool("symbolizer")}
        ended = subprocess.run(
            [target, *options, "-verbosity=0", "-mutate_depth=1", "-entropic=0", corpus],
            env=os.environ | settings,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        for path in failures.iterdir():
            print(f"To repeat it: {target} {path}\n{describe(path.read_bytes())}")
        assert ended.returncode == 0, ended.stderr
        counts = {name: int(n) for name, n in re.findall(r"stat::(\w+): +(\d+)", ended.stderr)}
        figures = {"Trials": "number_of_executed_units", "Each second": "average_exec_per_sec"}
        for label, key in figures.items():
            record_property("measurement", [name, label, str(counts[key]), ""])
        for source, least in LEAST_COVERAGE[name].items():
            share = line_coverage(target, profile, source)
            record_property("measurement", [name, source, f"{share:.1%}", f"{least:.0%}"])
            assert share >= least
        return counts

    return run


def test_graphs(run_target, daemon, rng, long_seconds, record_property):
    programs = list(seeds.PROGRAMS.values())
    programs = programs if long_seconds else rng.sample(programs, 12)
    programs += [loop_cases.PROGRAMS[name] for name in ("cell_masked", "scanned", "nested_tapes")]
    conversations = [seeds.record_program(daemon, each) for each in programs]
    conversations += [seeds.record_tour(daemon, seeds.TOURS[name]) for name in ("job", "loop")]
    counts = run_target(
        "graphs",
        engine_seeds.graph_trials(conversations),
        trials=40_000,
        most_bytes=engine_seeds.MAX_TRIAL_BYTES,
        describe=engine_seeds.describe_graph_trial,
    )
    for stage in ("decoded", "compiled", "compared"):
        record_property("measurement", ["graphs", stage.title(), str(counts[stage]), ""])
    assert counts["compared"] > counts["number_of_executed_units"] / 5


def test_snapshots(run_target, daemon, wire, record_property):
    def up_to_a_snapshot(tour):
        calls = seeds.record_tour(daemon, seeds.TOURS[tour])
        return [each for each in calls if each.method.startswith(("Create", "Train"))]

    first_trials = [
        engine_seeds.snapshot_trial(wire, daemon.state_dir, up_to_a_snapshot(tour))
        for tour in ("workspace", "loop")
    ]
    counts = run_target("snapshots", first_trials, trials=10_000, most_bytes=8000)
    record_property("measurement", ["snapshots", "Accepted", str(counts["accepted"]), ""])
    assert counts["accepted"] > 100
