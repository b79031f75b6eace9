"""Starts daemons for the tests, each with its own socket and state directory."""

import fcntl
import functools
import gc
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import recurd

# Only ever a bound on how long a broken test may hang.
TIMEOUT_SECONDS = 30
COMPILING_SECONDS = 900
ROOT = Path(__file__).parents[2]
# Before conftest.py hides it.
MACHINES_OPENCL = os.environ.get("RECURD_OPENCL_LIBRARY") or "libOpenCL.so.1"


def binary():
    assert "RECURD_BINARY" in os.environ, "RECURD_BINARY must name the daemon to test"
    return os.environ["RECURD_BINARY"]


def short_directory():
    """pytest's own directories can be too long for a socket's path."""
    return Path(tempfile.mkdtemp(prefix="recurd-test-"))


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def start_python(source, *arguments, **environment):
    """Runs a client in a process of its own."""
    return subprocess.Popen(
        [sys.executable, "-c", source, *arguments],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@functools.cache
def _opencl_settings(device):
    """Also has the kernels compiled, which no test need then wait for."""
    settings = {"RECURD_OPENCL_LIBRARY": MACHINES_OPENCL}
    if device == "pocl":
        listing = subprocess.check_output([ROOT / "tools/opencl-device", "pocl", "env", "-0"])
        pairs = (os.fsdecode(each).partition("=")[::2] for each in listing.split(b"\0"))
        wanted = ("RECURD_OPENCL_", "OCL_ICD_", "POCL_", "CACHE_DIRECTORY", "PATH")
        settings = {name: value for name, value in pairs if name.startswith(wanted)}
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [binary(), "doctor", "--device", "opencl"]
        run = subprocess.run(
            command, env=os.environ | settings, capture_output=True, timeout=COMPILING_SECONDS
        )
    assert b"Using opencl" in run.stdout, run
    return settings


def device_flag(device):
    return {"fake_cuda": "cuda", "pocl": "opencl"}.get(device, device)


def device_environment(device):
    """Ours, changed so that a process finds the fake CUDA or OpenCL if that is its device."""
    environment = dict(os.environ)
    if device_flag(device) == "opencl":
        environment |= _opencl_settings(device)
    if device == "fake_cuda":
        environment["LD_LIBRARY_PATH"] = os.environ["RECURD_FAKE_CUDA_DIR"]
        environment.pop("RECURD_CUDA_PATH", None)
        environment.pop("CUDA_VISIBLE_DEVICES", None)
    return environment


class Daemon:
    """`device` is one of conftest.py's test devices."""

    def __init__(self, *flags, device="cpu", listen=None, environment=None):
        self.directory = short_directory()
        self.state_dir = self.directory / "state"
        self.socket = self.directory / "recurd.sock"
        self.address = self.process = None
        self.environment = device_environment(device) | (environment or {})
        self.command = [binary(), "serve", "--state-dir", str(self.state_dir)]
        if listen != "default":
            self.command += ["--listen", listen or f"unix:{self.socket}"]
        if "--device" not in flags:
            self.command += ["--device", device_flag(device)]
        self.command += flags
        self._log = self.directory / "log"
        self._checked_lines = 0
        self._connections = []

    @property
    def log(self):
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def datasets(self):
        """Their files, by what follows the owner's digits."""
        files = (self.state_dir / "datasets").iterdir()
        return {path.name.partition("-")[2]: path for path in files}

    def try_start(self):
        """False if it exited without serving."""
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                stdin=subprocess.PIPE if "--private" in self.command else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        assert select.select([self.process.stdout], [], [], TIMEOUT_SECONDS)[0], self.log
        line = self.process.stdout.readline()
        if not line:
            self.wait()
            return False
        assert line.startswith("listening on "), line
        self.address = line.removeprefix("listening on ").strip()
        others = [self.process.stdout.readline() for _ in range(self.command.count("--listen") - 1)]
        self.addresses = [text.removeprefix("listening on ").strip() for text in [line, *others]]
        return True

    def start(self):
        assert self.try_start(), self.log
        return self

    def refusal(self):
        """What it says as it declines to start."""
        assert not self.try_start(), "the daemon started"
        assert self.process.returncode > 0
        return self.log

    def connect(self, patience=TIMEOUT_SECONDS):
        self._connections.append(recurd.connect(self.address, patience=patience))
        return self._connections[-1]

    def wait(self):
        later_output, _ = self.process.communicate(timeout=TIMEOUT_SECONDS)
        assert later_output == ""
        return self.process.returncode

    def stop(self):
        self.process.terminate()
        assert self.wait() == 0, self.log

    def reload(self):
        """What it logs in answer to SIGHUP."""
        start = len(self.log)
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "reloaded" in self.log[start:], "the daemon has answered SIGHUP")
        return self.log[start:]

    def kill(self):
        self.process.kill()
        self.wait()

    def crash(self):
        """Kills the worker too, which would otherwise park its workspaces."""
        with recurd.Connection(self.address, None, TIMEOUT_SECONDS) as connection:
            worker = connection.status().devices[0].worker_pid
        # As in a power cut, neither sees the other go.
        self.process.send_signal(signal.SIGSTOP)
        if worker:
            os.kill(worker, signal.SIGKILL)
            wait_until(lambda: not is_running(worker), "the worker is gone")
        self.kill()

    def finish_test(self):
        while self._connections:
            self._connections.pop().close()
        self._check_log()

    def dispose(self):
        try:
            self.finish_test()
            if self.process and self.process.returncode is None:
                self.stop()
            self._check_log()
        finally:
            if self.process:
                self.process.kill()
            print(self.log, file=sys.stderr)
            shutil.rmtree(self.directory)

    def _check_log(self):
        lines = self.log.splitlines()[self._checked_lines :]
        self._checked_lines += len(lines)
        assert [line for line in lines if line.startswith("fake CUDA: ")] == []


def ledger(connection):
    """The ledger's lines, and the counts of workspaces and streams. Connections come and go."""
    status = connection.status()
    sides = {"host": status.host_memory, "device": status.devices[0].memory}
    lines = {(side, use.name): use.bytes for side in sides for use in sides[side].uses}
    del lines["host", "connections"], lines["host", "spare"]
    return lines | {"workspaces": status.workspaces, "streams": status.streams}


def idle_ledger(connection):
    """The ledger with nothing held but the worker, which starts with the first model."""
    model = recurd.Sequential([recurd.Input((1,)), recurd.layers.Dense(1)])
    model.predict_on_batch(np.zeros((1, 1)))
    del model
    gc.collect()
    connection.leases.wait_for_deletions()

    def is_idle():
        held = [ledger(connection).get(key, 0) for key in _HELD_FOR_CLIENTS]
        return not any(held)

    wait_until(is_idle, "the first model is gone")
    return ledger(connection)


_HELD_FOR_CLIENTS = ("workspaces", "streams", ("host", "streams"), ("host", "variables"))


def _in_whole_allowances(lines):
    """Each new GPU worker is measured, so its allowance may be 1 MiB off its predecessor's."""
    return lines | {("host", "processes"): lines["host", "processes"] // (32 << 20)}


def wait_for_ledger(connection, expected, *, has_new_gpu_worker=False):
    gc.collect()
    seen_as = _in_whole_allowances if has_new_gpu_worker else dict
    try:
        wait_until(lambda: seen_as(ledger(connection)) == seen_as(expected), "the ledger is idle")
    except AssertionError:
        assert seen_as(ledger(connection)) == seen_as(expected)
