"""The stages. Each one's docstring is its line in the help."""

import csv
import os
import re
import subprocess
from collections import defaultdict

from bench.report import hardware
from kit.report import LOGS, table
from kit.steps import ROOT, Outcome, Stage

# The fake driver computes with plain loops, and would take an hour over the larger workloads.
FAKE_CUDA_WORKLOADS = ["stateful", "mlp-once"]


def _block(lines: list[str]) -> str:
    return "\n".join(["```", *lines, "```"])


def _doctor(stage: Stage, step: str, *flags: str, seconds: int, **environment: str) -> Outcome:
    # With half the time for a hang, doctor can name what hangs before it is stopped itself.
    patience = f"{seconds * stage.scale * 500:.0f}ms"
    command = ["bin/recurd", "doctor", "--device", stage.device, "--hang-timeout", patience]
    outcome = stage.run(step, *command, *flags, seconds=seconds, **environment)
    problems = re.findall(r"^PROBLEM +[a-z-]+(?: memory)? +(.*)\n *(.*)", outcome.output, re.M)
    using = re.findall(r"^ok +device +(Using .*)", outcome.output, re.M)
    if problems or using:
        outcome.row.remark = " ".join(problems[0]) if problems else using[0]
    return outcome


def _mapped_libraries(doctor: Outcome) -> list[str]:
    """From the loader's own log of doctor's process, which the probes of cuDNN do not share."""
    log = LOGS / f"loader.{doctor.pid}"
    paths = re.findall(r"calling init: (.*)", log.read_text()) if log.exists() else []
    for each in LOGS.glob("loader.*"):
        each.unlink()
    ours = re.compile(r"lib(cu|nv|OpenCL)")
    return sorted({os.path.realpath(path) for path in paths if ours.match(os.path.basename(path))})


def _speedups() -> list[str]:
    """The daemon lists them when it refuses another word."""
    refusal = subprocess.run(
        [ROOT / "bin/recurd", "doctor", "--without", "?"],
        capture_output=True,
        text=True,
        check=False,
    )
    return re.findall(r"([a-z-]+)(?:,| or) ", refusal.stderr)


def _find_cause(stage: Stage, doctor: Outcome) -> None:
    cures = [
        name
        for name in _speedups()
        if _doctor(stage, f"without {name}", "--without", name, seconds=20).has_passed
    ]
    advice = (
        f"It passes without {' or '.join(cures)}. To go on, set RECURD_WITHOUT={cures[0]}."
        if cures
        else "No one speed-up is the cause: it fails without each of them too."
    )
    stage.report.add_section(
        "Why the run stopped", f"doctor failed: {doctor.row.remark}\n\n{advice}"
    )


def smoke(stage: Stage) -> None:
    """doctor, the libraries it maps, the demo and the back end's C tests"""
    stage.report.add_section("Machine", hardware(stage.device))
    loader = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(LOGS / "loader")}
    # An OpenCL driver first has to compile the kernels.
    doctor = _doctor(stage, "doctor", seconds=100 if stage.device == "opencl" else 50, **loader)
    stage.report.add_section("Libraries mapped", _block(_mapped_libraries(doctor) or ["none"]))
    # On a machine that has just started, reading cuDNN from disk can pass for a hang.
    if not doctor.has_passed:
        doctor = _doctor(stage, "doctor again", seconds=50)
    stage.report.add_section("doctor", _block(doctor.output.splitlines()))
    if not doctor.has_passed:
        stage.stops_the_run = True
        _find_cause(stage, doctor)
        return
    stage.python("demo", "-m", "kit.demo", stage.device, str(LOGS / "demo.png"), seconds=45)
    stage.run("operations", "bin/test_backends", stage.device, seconds=45)
    stage.run("recurrent layers", "bin/test_recurrent", stage.device, seconds=25)


def _benchmark(stage: Stage, step: str, title: str, *flags: str) -> None:
    outcome = stage.python(step, "-m", "bench", "--repeats", "3", *flags)
    tables = [line for line in outcome.output.splitlines() if line[:1] in "|" or "Device:" in line]
    stage.report.add_section(title, "\n".join(tables))
    if outcome.has_passed:
        outcome.row.remark = ""


def bench(stage: Stage) -> None:
    """each workload against PyTorch, and many small jobs at once"""
    flags = ["--device", stage.device]
    if stage.device != "opencl":
        flags += ["--suites", "training", "--peers", "pytorch-defaults", "pytorch"]
    if stage.report.is_fake:
        flags += ["--peer-device", "cpu", "--workloads", *FAKE_CUDA_WORKLOADS]
    _benchmark(stage, "workloads", "Benchmark", *flags)
    if stage.device == "cuda" and not stage.report.is_fake:
        _benchmark(stage, "crowd", "Many small jobs", "--device", "cuda", "--suites", "crowd")


def _pytest(stage: Stage, step: str, *flags: str, seconds: float = float("inf")) -> None:
    command = ["-m", "pytest", "-p", "kit.selection", "-p", "pytest_timeout", "-p", "xdist.plugin"]
    command += ["-p", "no:cacheprovider", "-q", "--tb=short", "-rfEs", "--maxfail", "40"]
    command += ["--timeout", f"{60 * stage.scale:.0f}"]
    outcome = stage.python(step, *command, *flags, seconds=seconds)
    if failures := re.findall(r"^FAILURE OF (.*)", outcome.output, re.M):
        stage.report.add_section(f"Failed tests: {step}", _block(failures))


def tests(stage: Stage) -> None:
    """the end-to-end tests that use the GPU, the comparisons with Keras first"""
    # Each process starts daemons of its own, which take a core and a context each.
    processes = max(1, min(8, len(os.sched_getaffinity(0)) // 2))
    sharing = ["-m", "not dev_only and not whole_gpu", "-n", str(processes)]
    _pytest(stage, "sharing the GPU", *sharing, "--maxschedchunk", "1", seconds=120)
    _pytest(stage, "alone on the GPU", "-m", "not dev_only and whole_gpu")


def _kernel_times(output: str) -> str:
    """ncu's rows, one for each launch, added up by kernel."""
    times = defaultdict(list)
    for row in csv.DictReader(line for line in output.splitlines() if line.startswith('"')):
        times[row["Kernel Name"][:80]].append(float(row["Metric Value"].replace(",", "")) / 1000)
    rows = sorted(times.items(), key=lambda each: -sum(each[1]))
    rows.append(("All", [time for each in times.values() for time in each]))
    cells: list[list[object]] = [[name, len(each), f"{sum(each):.1f}"] for name, each in rows]
    return table(["Kernel", "Launches", "Microseconds"], cells) if times else ""


def sanitize(stage: Stage) -> None:
    """compute-sanitizer on recurd's kernels, and a profile of one step"""
    common = ["--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"]
    common += ["--target-processes", "application-only", "--kernel-name", "kns=recurd_"]
    for tool in ("memcheck", "racecheck", "synccheck"):
        sample = ["bin/test_recurrent", "cuda", "100000", "5"]
        stage.run(tool, "compute-sanitizer", "--tool", tool, *common, *sample, seconds=45)
    others = ["--tool", "racecheck", *common, "bin/test_backends", "cuda", "600", "9"]
    stage.run("racecheck of the rest", "compute-sanitizer", *others, seconds=90)
    # The GPU's clocks are left as they are.
    flags = ["--clock-control", "none", "--cache-control", "none", "--csv", "--print-units", "base"]
    flags += ["--target-processes", "application-only", "--metrics", "gpu__time_duration.sum"]
    profile = stage.run("profile", "ncu", *flags, "bin/one_step", "cuda")
    if times := _kernel_times(profile.output):
        stage.report.add_section("One training step of GRU 128, batch 64, 100 steps", times)
        profile.row.remark = ""
    elif profile.has_passed:
        profile.row.result, profile.row.remark = "FAILED", "ncu saw no kernel"
