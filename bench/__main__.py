"""The command line of ./dev bench."""

import argparse
import sys
from dataclasses import replace

from bench import models, report, targets
from bench.call_kinds import WORKS, fresh_works
from bench.calls import ONNX, call_figures, run_calls
from bench.contender import FRAMEWORKS, ContenderError
from bench.daemon import DaemonError
from bench.peak import measure_peak
from bench.streaming import measure_streams, slow_link_figures, stream_figures
from bench.training import Result, add_starts, compare
from bench.variants import prediction_figures, pytorch_figures, tape_figures, variant_figures
from bench.workloads import SWEEP, WORKLOADS, Workload

PEERS = [name for name in FRAMEWORKS if not name.startswith("recurd")]
CPU_PEERS = ["pytorch", "keras-jax", "keras-tensorflow"]
SUITES = [
    "training",
    "starts",
    "sweep",
    "models",
    "calls",
    "variants",
    "tape",
    "pytorch",
    "predict",
    "distant",
    "sharing",
    "crowd",
    "watchers",
]
DEFAULT_SUITES = ["training", "starts"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", description="Times recurd beside PyTorch and Keras."
    )
    parser.add_argument("--device", choices=["cpu", "cuda", "opencl"], default="cpu")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, help="default: PyTorch, and on the CPU also Keras"
    )
    parser.add_argument(
        "--peer-device", choices=["cpu"], help="for the training suite's peers, with a fake driver"
    )
    parser.add_argument(
        "--suites",
        nargs="+",
        choices=[*SUITES, "all"],
        default=DEFAULT_SUITES,
        help="default: training, and with it starts: the first step and the memory",
    )
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=dict.fromkeys([*WORKLOADS, *models.NAMES]),
        help="of the training, pytorch and models suites (default: all)",
    )
    parser.add_argument(
        "--rows", nargs="+", default=[""], help="how the names of the calls suite's rows begin"
    )
    parser.add_argument(
        "--fresh-sizes", type=int, metavar="SEED", help="draws the calls suite's sizes from a seed"
    )
    parser.add_argument("--repeats", type=int, default=5, help="timed fits of each (default: 5)")
    parser.add_argument(
        "--precision",
        choices=["float32", "mixed_bfloat16", "mixed_float16"],
        default="float32",
        help="of the training suite: Keras's policy, and autocast in PyTorch",
    )
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.device == "opencl" and (options.peers or options.suites != DEFAULT_SUITES):
        parser.error("--device opencl has one table of its own, with no peers or suites")
    if options.precision != "float32":
        if options.device == "opencl" or not set(options.suites) <= set(DEFAULT_SUITES):
            parser.error("--precision is for the training suite, on the CPU or with CUDA")
        options.peers = ["pytorch"] if options.peers is None else options.peers
    if "all" in options.suites:
        options.suites = SUITES
    if "starts" in options.suites and "training" not in options.suites:
        parser.error("the starts suite is part of training")
    if options.fresh_sizes is not None and "calls" not in options.suites:
        parser.error("--fresh-sizes needs --suites calls")
    offered = [*WORKLOADS] if {"training", "pytorch"} & set(options.suites) else []
    offered += models.NAMES if "models" in options.suites else []
    for name in options.workloads or []:
        if name not in offered:
            parser.error(f"{name} needs --suites {'training' if name in WORKLOADS else 'models'}")
    options.workloads = options.workloads or list(dict.fromkeys(offered))
    for start in options.rows:
        if not any(name.startswith(start) for name in WORKS):
            parser.error(f"no row begins with {start}; there are {', '.join(WORKS)}")
    # ONNX Runtime does not train, so only the calls suite has it.
    options.inference_peers = [ONNX] * (ONNX in (options.peers or ()))
    if options.peers is None:
        options.inference_peers = [ONNX] * (options.device == "cpu")
        # ./dev installs JAX and TensorFlow without their GPU parts.
        options.peers = CPU_PEERS if options.device == "cpu" else ["pytorch-defaults", "pytorch"]
    options.peers = [peer for peer in options.peers if peer != ONNX]
    return options


def run_training(
    options: argparse.Namespace, workloads: dict[str, Workload], peak: float | None
) -> dict[str, list[Result]]:
    """Prints each workload's rows as it ends, so that a run which is cut short still has some."""

    def finish(name: str, results: list[Result]) -> None:
        if "starts" in options.suites:
            add_starts(options.device, options.peers, {name: workloads[name]}, {name: results})
        print(report.training_rows(name, workloads[name], results, peak), flush=True)

    print(f"\n{report.training_header()}", flush=True)
    device, peers, repeats = options.device, options.peers, options.repeats
    return compare(
        device, peers, workloads, repeats, peer_device=options.peer_device, on_result=finish
    )


def main() -> int:
    options = parse_options()
    device, peers, repeats = options.device, options.peers, options.repeats
    if device == "opencl":
        # No peer runs there. Like the sharing suite, it imports recurd.
        from bench.opencl import opencl_table

        table, sound = opencl_table({name: WORKLOADS[name] for name in options.workloads}, repeats)
        print(f"{report.hardware(device)}\n\n{table}")
        return 0 if sound else 1
    # On a card it takes PyTorch, and only the training suite has a use for it.
    wants_peak = "training" in options.suites and options.precision == "float32"
    peak = measure_peak(options.peer_device or device) if wants_peak else None
    print(report.hardware(device, peak), flush=True)
    figures, results, sound = [], {}, True
    if "training" in options.suites:
        workloads = {
            name: replace(WORKLOADS[name], precision=options.precision)
            for name in options.workloads
            if name in WORKLOADS
        }
        results = run_training(options, workloads, peak)
        shares = {
            name: share
            for name, workload in workloads.items()
            if (share := report.share_of_peak(workload, results[name][0], peak))
        }
        if options.precision == "float32":
            figures += targets.training_figures(device, results, shares)
        else:
            figures += targets.mixed_figures(device, options.precision, results)
    if "sweep" in options.suites:
        swept = compare(device, peers, SWEEP, min(repeats, 3))
        print(f"\n{report.sweep_table(swept)}", flush=True)
        figures += targets.sweep_figures(swept)
        results |= swept
    if "models" in options.suites:
        names = [name for name in models.NAMES if name in options.workloads]
        found, sound = models.model_figures(device, peers, names, repeats)
        figures += found
    if "calls" in options.suites:
        sized = WORKS if options.fresh_sizes is None else fresh_works(options.fresh_sizes)
        works = {name: sized[name] for name in sized if name.startswith(tuple(options.rows))}
        if options.fresh_sizes is not None:
            print(f"\n{report.sizes_table(works)}")
        rows = run_calls(device, [*peers, *options.inference_peers], works, min(repeats, 3))
        figures += call_figures(rows)
        results |= {name: list(row.values()) for name, row in rows.items()}
    if "variants" in options.suites:
        figures += variant_figures(device, repeats)
    if "tape" in options.suites:
        figures += tape_figures(device, repeats)
    if "pytorch" in options.suites:
        names = [name for name in options.workloads if name in WORKLOADS]
        figures += pytorch_figures(device, names, repeats)
    if "predict" in options.suites:
        figures += prediction_figures(device, peers, repeats)
    if "distant" in options.suites:
        streams = measure_streams(device, repeats)
        print(f"\n{report.streaming_table(streams)}", flush=True)
        figures += stream_figures(streams)
        figures += slow_link_figures(device)
    if "sharing" in options.suites:
        # It imports recurd, which the other suites leave to processes of their own.
        from bench.sharing import sharing_figures

        figures += sharing_figures(device, repeats)
    if "crowd" in options.suites:
        from bench.crowd import crowd_figures

        figures += crowd_figures(device, repeats)
    if "watchers" in options.suites:
        from bench.watchers import watcher_figures

        figures += watcher_figures(device, repeats)
    if figures:
        print(f"\n{report.targets_table(figures)}")
    return 0 if sound and all(result.sound for each in results.values() for result in each) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ContenderError, DaemonError) as error:
        sys.exit(f"bench: {error}")
