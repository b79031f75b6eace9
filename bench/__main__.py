"""The command line of ./dev bench."""

import argparse
import sys

from bench import report
from bench.contender import FRAMEWORKS, ContenderError
from bench.daemon import DaemonError
from bench.streaming import measure_streams
from bench.training import compare
from bench.workloads import WORKLOADS

PEERS = [name for name in FRAMEWORKS if name != "recurd"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description="Times recurd beside PyTorch and Keras."
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, help="default: all on the CPU, pytorch on CUDA"
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=[*WORKLOADS, "relay"],
        default=[*WORKLOADS, "relay"],
        help="default: all; relay times the stream to a distant daemon",
    )
    parser.add_argument("--repeats", type=int, default=5, help="timed fits of each (default: 5)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.peers is None:
        # ./dev installs JAX and TensorFlow without their GPU parts.
        options.peers = PEERS if options.device == "cpu" else ["pytorch"]
    return options


def main() -> int:
    options = parse_options()
    sound = True
    print(report.hardware(options.device), flush=True)
    if workloads := [name for name in WORKLOADS if name in options.workloads]:
        results = compare(options.device, options.peers, workloads, options.repeats)
        print(f"\n{report.training_table(results)}", flush=True)
        sound = all(result.sound for each in results.values() for result in each)
    if "relay" in options.workloads:
        print(f"\n{report.streaming_table(measure_streams(options.device, options.repeats))}")
    return 0 if sound else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ContenderError, DaemonError) as error:
        sys.exit(f"bench: {error}")
