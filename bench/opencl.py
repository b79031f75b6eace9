"""The OpenCL back end: its launches a step, and its time beside the CPU back end's."""

import re
import sys
import time
from dataclasses import dataclass, replace
from statistics import median

import recurd
from bench.daemon import running_daemon
from bench.keras_style import KerasTrainer
from bench.training import TOLERANCE
from bench.workloads import Workload

# A driver that is not a GPU's is slow, so its timed fits are cut down to about this much work.
OPERATIONS_ON_A_CPU = 1e9


@dataclass(frozen=True)
class Run:
    first_loss: float
    launches_a_step: int
    step_seconds: float


def _launches(connection: recurd.Connection) -> int:
    statements = " ".join(finding.statement for finding in connection.doctor())
    found = re.search(r"has launched (\d+) kernels", statements)
    return int(found[1]) if found else 0


def _run(connection: recurd.Connection, workload: Workload, repeats: int) -> Run:
    recurd.utils.set_random_seed(0)
    trainer = KerasTrainer(recurd, workload)
    trainer.set_weights(workload.first_weights())
    losses, launches = [], []
    # The difference of the last two leaves out what a fit launches once.
    for steps in (1, 1, 2):
        before = _launches(connection)
        losses.append(trainer.fit(*replace(workload, steps=steps).data()))
        launches.append(_launches(connection) - before)
    seconds = []
    for seed in range(repeats):
        x, y = workload.data(seed)
        started = time.perf_counter()
        trainer.fit(x, y)
        seconds.append((time.perf_counter() - started) / workload.steps)
    return Run(losses[1], launches[2] - launches[1], median(seconds))


def _shortened(workload: Workload) -> Workload:
    steps = int(OPERATIONS_ON_A_CPU / workload.operations_per_step())
    return replace(workload, steps=max(1, min(workload.steps, steps)))


def opencl_table(workloads: dict[str, Workload], repeats: int) -> tuple[str, bool]:
    """Also says whether both back ends had the same loss after one update."""
    runs: dict[str, list[Run]] = {name: [] for name in workloads}
    for device in ("opencl", "cpu"):
        with running_daemon(device) as address, recurd.connect(address) as connection:
            if device == "opencl":
                description = connection.status().devices[0].description
                is_gpu = not description.startswith("not a GPU")
            for name, workload in workloads.items():
                print(f"{name}: {device}", file=sys.stderr)
                sized = workload if is_gpu else _shortened(workload)
                runs[name].append(_run(connection, sized, repeats))
    label = "on the GPU" if is_gpu else "through OpenCL (a CPU figure)"
    lines = [
        f"OpenCL's device is {description}.\n",
        f"| Workload | Launches a step | ms a step {label} | On the CPU back end | Difference |",
        "| --- | --- | --- | --- | --- |",
    ]
    sound = True
    for name, (ours, cpu) in runs.items():
        difference = abs(ours.first_loss - cpu.first_loss) / abs(cpu.first_loss)
        agrees = difference <= TOLERANCE
        sound &= agrees
        lines.append(
            f"| `{name}` | {ours.launches_a_step} | {ours.step_seconds * 1e3:.3f} "
            f"| {cpu.step_seconds * 1e3:.3f} | {difference:.0e}{'' if agrees else ' DISAGREES'} |"
        )
    return "\n".join(lines), sound
