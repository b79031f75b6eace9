"""Many small jobs on one device, against one job alone and against as many PyTorch processes."""

import contextlib
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

from bench.contender import Contender
from bench.daemon import running_daemon
from bench.framework import Target
from bench.sharing import SMALL, Lab, step_rates
from bench.targets import Figure

# The CPU's crowd is smaller, since each PyTorch process takes several hundred MiB.
JOBS = {"cuda": 16, "cpu": 4}
SECONDS = 0.7
# An epoch's end waits for the disk in recurd, and for the device in PyTorch.
OURS, THEIRS = replace(SMALL, steps=2048), replace(SMALL, steps=64)


def _start_peer(peer: Contender, device: str) -> None:
    peer.load(Target(device, None))
    peer.prepare(THEIRS)
    peer.time_fit()


def _recurd_rate(lab: Lab, jobs: int, repeats: int) -> float:
    with lab.training("user-a", OURS, jobs) as running:
        return statistics.median(step_rates(SECONDS, running)[0] for _ in range(repeats))


def crowd_figures(device: str, repeats: int) -> list[Figure]:
    """PyTorch has its defaults, and one thread in each process."""
    print("crowd", file=sys.stderr)
    jobs = JOBS[device]
    with contextlib.ExitStack() as stack:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            peers = [
                stack.enter_context(contextlib.closing(Contender("pytorch-defaults")))
                for _ in range(jobs)
            ]
        threads = stack.enter_context(ThreadPoolExecutor(jobs))
        starts = threads.map(lambda peer: _start_peer(peer, device), peers)
        with running_daemon(device, "--log-level", "warning") as address:
            lab = Lab(address, SECONDS)
            list(starts)
            alone, together = (_recurd_rate(lab, count, repeats) for count in (1, jobs))
        print(f"recurd: {alone:.0f} steps/s alone, {together:.0f} together", file=sys.stderr)
        their_alone = peers[0].step_rate(SECONDS)
        theirs = sum(threads.map(lambda peer: peer.step_rate(SECONDS * repeats), peers))
        list(threads.map(Contender.close, peers))
    return [
        Figure(
            f"{jobs} small jobs at once: throughput over one job's",
            together / alone,
            least=6 if device == "cuda" else 0.9,
            detail=f"{together:.0f} against {alone:.0f} steps/s",
        ),
        Figure(
            f"{jobs} small jobs at once: throughput over {jobs} PyTorch processes'",
            together / theirs,
            least=2,
            detail=f"{together:.0f} against {theirs:.0f} steps/s ({their_alone:.0f} for one)",
        ),
    ]
