"""Writes the figures, and the hardware they came from, as Markdown."""

import os
import platform
import re
import subprocess
from pathlib import Path
from statistics import median

from bench.streaming import Stream
from bench.training import Result


def hardware(device: str) -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    vectors = [name.upper() for name in ("avx2", "fma", "avx512f") if name in cpuinfo.split()]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [
        model[1] if model else platform.machine(),
        f"{len(os.sched_getaffinity(0))} logical cores",
        *vectors,
        f"{memory_gib:.0f} GiB",
    ]
    if device == "cuda":
        parts.append(_cards())
    return f"Device: {device}. Hardware: {', '.join(parts)}."


def _cards() -> str:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        return "; ".join(subprocess.check_output(query, text=True, timeout=30).splitlines())
    except (OSError, subprocess.SubprocessError):
        return "no card that nvidia-smi can name"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _median_and_range(values: list[float], scale: float) -> list[str]:
    middle = median(values) * scale
    decimals = 3 if middle < 1 else 2 if middle < 10 else 1
    low, high = min(values) * scale, max(values) * scale
    return [f"{middle:.{decimals}f}", f"{low:.{decimals}f} to {high:.{decimals}f}"]


def _training_cells(result: Result, fastest_peer: float | None) -> list[str]:
    if result.error is not None:
        return ["", "", "", f"FAILED: {' '.join(result.error.split())[:200]}"]
    speed = f"{fastest_peer / median(result.step_seconds):.2f}x" if fastest_peer else ""
    difference = "" if result.difference is None else f"{result.difference:.0e}"
    verdict = "" if result.sound else " DISAGREES"
    return [*_median_and_range(result.step_seconds, 1e3), speed, difference + verdict]


def training_table(results: dict[str, list[Result]]) -> str:
    rows = []
    for workload, (ours, *peers) in results.items():
        times = [median(peer.step_seconds) for peer in peers if peer.error is None]
        for result in (ours, *peers):
            cells = _training_cells(result, min(times, default=None))
            rows.append([f"`{workload}`", result.framework, *cells])
    header = ["Workload", "Framework", "ms a step", "Range", "Speed over fastest peer"]
    return _table([*header, "Difference from recurd"], rows)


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
