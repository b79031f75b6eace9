"""Starts the daemon and trains a little, so that its worker starts and checks itself."""

import math
import sys

from bench.daemon import running_daemon
from bench.framework import Target
from bench.keras_style import Recurd
from bench.workloads import WORKLOADS


def main(device: str) -> None:
    with running_daemon(device) as address:
        recurd = Recurd(Target(device, address))
        for name, workload in WORKLOADS.items():
            x, y = (array[: 2 * workload.batch_size] for array in workload.data())
            if not math.isfinite(loss := recurd.trainer(workload).fit(x, y)):
                sys.exit(f"the loss of {name} is {loss}")
    print(f"{recurd.version} trained {' and '.join(WORKLOADS)} on {device}")


if __name__ == "__main__":
    main(sys.argv[1])
