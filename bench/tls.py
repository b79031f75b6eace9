"""Times uploads over loopback, with TLS and without: `python -m bench.tls`."""

import hashlib
import os
import statistics
import subprocess
import tempfile
import time

import numpy as np

import recurd
from bench.daemon import running_daemon
from recurd._transport.uploads import Contents, upload

SIZE_BYTES = 256 << 20
REPEATS = 5


def upload_rate(connection: recurd.Connection) -> float:
    """In MB/s. The daemon hashes the data and puts it on its disk."""
    data = np.frombuffer(os.urandom(SIZE_BYTES), np.uint8)
    contents = Contents(hashlib.sha256(data.data).hexdigest(), SIZE_BYTES, lambda at: [data[at:]])
    started = time.perf_counter()
    upload(connection._transport, contents)
    return SIZE_BYTES / 1e6 / (time.perf_counter() - started)


def main() -> None:
    with tempfile.TemporaryDirectory() as files:
        command = [os.environ.get("RECURD_BINARY", "recurd"), "certificate", "--dir", files]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        secure = ["--tls-cert", f"{files}/server.pem", "--tls-key", f"{files}/server.key"]
        for name, flags, ca in (("plain", [], None), ("TLS", secure, f"{files}/server.pem")):
            with (
                running_daemon("cpu", *flags, tcp=True) as address,
                recurd.connect(address, ca=ca) as connection,
            ):
                rates = [upload_rate(connection) for _ in range(REPEATS)]
            median = statistics.median(rates)
            print(f"{name}: {median:.0f} MB/s ({min(rates):.0f} to {max(rates):.0f})")


if __name__ == "__main__":
    main()
