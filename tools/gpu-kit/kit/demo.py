"""Runs the sunspot demo, and asks the daemon what it ran on. Arguments: the device, and a plot."""

import os
import re
import subprocess
import sys

import recurd
from bench.daemon import running_daemon
from recurd.v1.metrics_pb2 import DeviceMetrics, GetMetricsRequest


def shortfalls(metrics: DeviceMetrics, rmse: float, naive_rmse: float) -> list[str]:
    found = [] if rmse < naive_rmse else ["the forecast is no better than last year's number"]
    if not metrics.name.startswith("cuda"):
        return found
    without = os.environ.get("RECURD_WITHOUT", "")
    if metrics.cudnn_passes > 0 and "persistent" not in without:
        found.append("cuDNN ran in place of the persistent kernel")
    if metrics.cudnn_fallbacks > 0:
        found.append("cuDNN refused a layer")
    if "replay" not in without and metrics.replayed_steps < 10 * metrics.plain_steps:
        found.append("too few steps were replayed")
    return found


def main(device: str, plot: str) -> None:
    with running_daemon(device) as address:
        demo = [sys.executable, "examples/stateful.py", "--plot", plot]
        environment = os.environ | {"RECURD_ADDRESS": address}
        printed = subprocess.check_output(demo, env=environment, text=True)
        with recurd.connect(address) as connection:
            metrics = connection._service().get_metrics(GetMetricsRequest()).devices[0]
    print(*printed.splitlines()[-6:], sep="\n")
    rmse, naive_rmse = map(float, re.findall(r"RMSE: +(\S+)", printed))
    problems = shortfalls(metrics, rmse, naive_rmse)
    print(
        *(f"{each.upper()};" for each in problems),
        f"RMSE {rmse} on {metrics.name}, with {metrics.cudnn_passes} calls of cuDNN; "
        f"{metrics.replayed_steps} steps replayed ({metrics.grouped_steps} in groups) "
        f"and {metrics.plain_steps} plain",
    )
    sys.exit(bool(problems))


if __name__ == "__main__":
    main(*sys.argv[1:])
