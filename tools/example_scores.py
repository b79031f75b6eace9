"""Runs examples with several seeds in float32 and in mixed precision, and tabulates their scores.

It exits with 1 if a mixed policy's mean score lies outside the range of the scores in float32.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
RUNS = [
    *("stateful", "mlp", "gru", "text_classification", "seq2seq", "autoencoder"),
    "characters --epochs 1 --units 192",
    "music --epochs 2 --units 192 --window 8",
]
# Takes the policy, the seed and the example's command line. Each example sets a seed of its own.
LAUNCHER = """
import os, runpy, sys
import recurd as keras

_, policy, seed, *sys.argv = sys.argv
keras.mixed_precision.set_global_policy(policy)
set_seed = keras.utils.set_random_seed
keras.utils.set_random_seed = lambda _: set_seed(int(seed))
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def score(run: str, policy: str, seed: int) -> float:
    name, *options = shlex.split(run)
    command = [sys.executable, "-c", LAUNCHER, policy, str(seed), f"{EXAMPLES}/{name}.py", *options]
    with tempfile.TemporaryDirectory() as outputs:
        done = subprocess.run(command, cwd=outputs, capture_output=True, text=True, check=False)
    found = re.search(r"^Held-out[^:\n]*: +([\d.]+)", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        raise SystemExit(f"{run} gave no score in {policy}:{os.linesep}{done.stderr[-2000:]}")
    return float(found[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, help="each an example and its options")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--policies", nargs="+", default=["mixed_bfloat16", "mixed_float16"])
    parser.add_argument("--at-once", type=int, default=1, help="how many programs run together")
    arguments = parser.parse_args()
    policies, seeds = ["float32", *arguments.policies], range(arguments.seeds)
    print("| Example |", " | ".join(policies), "|\n" + "| --- " * (1 + len(policies)) + "|")
    all_within = True
    with ThreadPoolExecutor(arguments.at_once) as pool:
        pending = {
            run: [[pool.submit(score, run, policy, seed) for seed in seeds] for policy in policies]
            for run in arguments.runs
        }
        for run, futures in pending.items():
            exact, *mixed = scores = [[each.result() for each in row] for row in futures]
            all_within &= all(min(exact) <= statistics.mean(x) <= max(exact) for x in mixed)
            cells = [f"{statistics.mean(x):.4g} ({min(x):g} to {max(x):g})" for x in scores]
            print(f"| `{run}` |", " | ".join(cells), "|", flush=True)
    return 0 if all_within else 1


if __name__ == "__main__":
    sys.exit(main())
