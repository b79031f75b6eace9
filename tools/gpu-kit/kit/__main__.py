"""The command line of the kit's `run`."""

import argparse
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

from kit import stages
from kit.report import Report
from kit.steps import ROOT, Stage

# Each has its function, and its seconds.
STAGES = {
    "smoke": (stages.smoke, 120),
    "bench": (stages.bench, 300),
    "tests": (stages.tests, 180),
    "sanitize": (stages.sanitize, 180),
}


def parse_options() -> argparse.Namespace:
    listing = [f"  {name:<9} {s} s  {run.__doc__}" for name, (run, s) in STAGES.items()]
    parser = argparse.ArgumentParser(
        prog="run",
        description="Tests and times recurd on this machine. PYTHON names the interpreter.",
        epilog="\n".join(["stages:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("stages", metavar="STAGE", nargs="+", choices=STAGES)
    parser.add_argument("--device", choices=["cuda", "opencl", "cpu"], default="cuda")
    parser.add_argument(
        "--out",
        type=Path,
        default=os.environ.get("OUT") or "gpu-kit-results",
        help="the folder for summary.md and logs.tar.gz (default: $OUT, or gpu-kit-results)",
    )
    parser.add_argument(
        "--time-scale", type=float, default=1, metavar="N", help="allow N times as long"
    )
    parser.add_argument(
        "--fake-cuda",
        type=Path,
        metavar="DIRECTORY",
        help="use the fake driver in that directory, and run PyTorch on the CPU",
    )
    options = parser.parse_args()
    if "sanitize" in options.stages and options.device != "cuda":
        parser.error("the sanitize stage is for --device cuda")
    return options


def set_environment(device: str, fake_driver: Path | None) -> None:
    os.environ.pop("RECURD_ADDRESS", None)
    os.environ.update(
        RECURD_BINARY=str(ROOT / "bin/recurd"),
        RECURD_KERAS_REFERENCE=str(ROOT / "keras-reference.npz"),
        RECURD_TEST_DEVICES=device,
        CACHE_DIRECTORY=str(ROOT / "cache"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONUNBUFFERED="1",
    )
    if fake_driver:
        os.environ["LD_LIBRARY_PATH"] = os.environ["RECURD_CUDA_PATH"] = str(fake_driver.resolve())
    elif wheels := find_spec("nvidia"):
        # Unless others are named, cuDNN and cuBLAS are the ones that came with PyTorch.
        places = [os.path.dirname(each) for each in wheels.submodule_search_locations or ()]
        os.environ.setdefault("RECURD_CUDA_PATH", ":".join([*places, ""]))


def main() -> int:
    options = parse_options()
    set_environment(options.device, options.fake_cuda)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    report = Report(options.out.resolve(), options.stages, is_fake=bool(options.fake_cuda))
    for name in options.stages:
        run, seconds = STAGES[name]
        stage = Stage(name, options.device, seconds, options.time_scale, report)
        try:
            run(stage)
        finally:
            report.write()
        if stage.stops_the_run:
            break
    print(f"\n{report.summary()}\nThe logs are in {report.directory}")
    return 0 if report.has_passed() else 1


sys.exit(main())
