"""Writes the figures, and the hardware they came from, as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from statistics import median

from bench.call_kinds import Work
from bench.streaming import Stream
from bench.targets import Figure, speed
from bench.training import Result
from bench.workloads import Embedding, Workload


def hardware(device: str, peak: float | None = None) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    vectors = [
        name.upper()
        for name in ("avx2", "fma", "avx512f", "avx512_bf16")
        if name in cpuinfo.split()
    ]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [
        model[1] if model else platform.machine(),
        f"{len(os.sched_getaffinity(0))} logical cores",
        *vectors,
        f"{memory_gib:.0f} GiB",
    ]
    if device == "cuda":
        parts.append(_cards())
    if peak:
        parts.append(f"a measured peak of {peak / 1e9:.0f} GFLOP/s")
    return f"Device: {device}. Hardware: {', '.join(parts)}."


def _cards() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        return "; ".join(subprocess.check_output(query, text=True, timeout=30).splitlines())
    except (OSError, subprocess.SubprocessError):
        return "no card that nvidia-smi can name"


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(map(_row, [header, ["---"] * len(header), *rows]))


def _median_and_range(values: list[float], scale: float) -> list[str]:
    middle = median(values) * scale
    decimals = 3 if middle < 1 else 2 if middle < 10 else 1
    low, high = min(values) * scale, max(values) * scale
    return [f"{middle:.{decimals}f}", f"{low:.{decimals}f} to {high:.{decimals}f}"]


def share_of_peak(workload: Workload, result: Result, peak: float | None) -> float | None:
    if not peak or result.error is not None:
        return None
    return workload.operations_per_step() / median(result.step_seconds) / peak


def failure(error: str) -> str:
    return f"FAILED: {' '.join(error.split())[:200]}"


def _verdict(result: Result) -> str:
    if result.error is not None:
        return failure(result.error)
    difference = "" if result.difference is None else f"{result.difference:.0e}"
    return difference + ("" if result.sound else " DISAGREES")


def _training_cells(result: Result, ratio: float | None, share: float | None) -> list[str]:
    if result.error is not None:
        return [""] * 6 + [_verdict(result)]
    return [
        *_median_and_range(result.step_seconds, 1e3),
        f"{ratio:.2f}x" if ratio else "",
        f"{share:.0%}" if share else "",
        f"{result.start.seconds:.2f}" if result.start else "",
        f"{result.start.peak_bytes / 2**20:.0f}" if result.start else "",
        _verdict(result),
    ]


def training_header() -> str:
    header = ["Workload", "Framework", "ms a step", "Range", "Speed", "Of peak", "First step, s"]
    return _table([*header, "Peak MiB", "Difference"], [])


def training_rows(name: str, workload: Workload, results: list[Result], peak: float | None) -> str:
    rows = []
    for result in results:
        share = share_of_peak(workload, result, peak)
        cells = _training_cells(result, speed(results, result), share)
        rows.append(_row([f"`{name}`", result.framework, *cells]))
    return "\n".join(rows)


def sweep_table(results: dict[str, list[Result]]) -> str:
    rows = []
    for name, all_results in results.items():
        cells = [
            _median_and_range(each.step_seconds, 1e3)[0] if each.sound else _verdict(each)
            for each in all_results
        ]
        ratio = speed(all_results, all_results[0])
        rows.append([name, *cells, f"{ratio:.2f}x" if ratio else ""])
    frameworks = [each.framework for each in next(iter(results.values()))]
    return _table(["ms a step", *frameworks, "Speed"], rows)


def calls_header(contenders: list[str]) -> str:
    return _table(["ms a batch", *contenders, "Speed", "Difference"], [])


def calls_row(name: str, results: list[Result | None], ratio: float) -> str:
    """A contender that lacks the call has None."""

    def cell(result: Result) -> str:
        return _median_and_range(result.step_seconds, 1e3)[0] if result.sound else _verdict(result)

    cells = [cell(each) if each else "" for each in results]
    largest = max(each.difference or 0 for each in results if each)
    return _row([f"`{name}`", *cells, f"{ratio:.2f}x" if ratio > 0 else "", f"{largest:.0e}"])


def _target(figure: Figure) -> str:
    if figure.least and figure.most:
        return f"{figure.least:.3g} to {figure.most:.3g}"
    return f"at least {figure.least:.3g}" if figure.least else f"at most {figure.most:.3g}"


def targets_table(figures: list[Figure]) -> str:
    rows = [
        [
            figure.measure,
            f"{figure.ratio:.2f}" + (f" ({figure.detail})" if figure.detail else ""),
            _target(figure),
            "met" if figure.is_met else "**missed**",
        ]
        for figure in figures
    ]
    return _table(["Measure", "Ratio", "Target", ""], rows)


def sizes_table(works: Mapping[str, Work]) -> str:
    rows = []
    for name, work in works.items():
        first, *later = ("x".join(map(str, shape)) for shape in work.workload.shapes())
        bottom = work.workload.layers[0]
        ids = f" of {bottom.rows} ids" if isinstance(bottom, Embedding) else ""
        rows.append([f"`{name}`", str(work.workload.batch_size), first + ids, ", ".join(later)])
    return _table(["Row", "Batch", "Input", "After each layer"], rows)


def streaming_table(streams: list[Stream]) -> str:
    rows = [
        [
            stream.path,
            f"{stream.round_trip_seconds * 1e3:.1f}",
            *_median_and_range(stream.bytes_per_second, 1e-6),
        ]
        for stream in streams
    ]
    return _table(["Path", "Round trip, ms", "MB/s", "Range"], rows)
