"""The most multiplications and additions that the device does in a second."""

import os
import subprocess
import sys

# A large product in true float32 comes as near to a card's peak as anything that can be run.
_ON_A_CARD = """
import time, torch
torch.backends.cuda.matmul.allow_tf32 = False
x, best = torch.randn(8192, 8192, device="cuda"), 0
for _ in range(8):
    torch.cuda.synchronize()
    started = time.perf_counter()
    x @ x
    torch.cuda.synchronize()
    best = max(best, 2 * len(x) ** 3 / (time.perf_counter() - started))
print(best)
"""


def measure_peak(device: str) -> float | None:
    """None where it cannot be measured: RECURD_BENCH_PEAK names peak.c, compiled for this CPU."""
    if device == "cuda":
        commands = [[sys.executable, "-c", _ON_A_CARD]]
    elif program := os.environ.get("RECURD_BENCH_PEAK"):
        commands = [[program]] * len(os.sched_getaffinity(0))
    else:
        return None
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    printed = [process.communicate()[0] for process in processes]
    return sum(map(float, printed)) if all(printed) else None
