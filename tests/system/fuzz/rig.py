"""The sanitized daemon, with its probe and the checks that follow each trial."""

import contextlib
import os
import re
import signal
import subprocess
import time

import grpc

from conversations import Player
from harness import TIMEOUT_SECONDS, Daemon
from probe import create_probe
from wire import Code, Wire

# A trial may ask for hours of honest work.
CALL_SECONDS = 2
# One step cannot be interrupted, and the sanitizers make it slow.
SETTLING_SECONDS = 300
_SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error|Assertion")
_WORKER_DEATH = re.compile(r"The worker for \S+ (was|exited)")
_HELD_FOR_CLIENTS = ("streams", "staging", "graphs", "variables", "activations")


class Rig:
    def __init__(self, directory, *flags):
        self.probe = create_probe(directory / "probe")
        self.daemon = Daemon(
            *("--threads", "1", "--device-memory", "48M", "--host-memory", "2G", *flags),
            environment={
                "RECURD_PROBE_FILE": str(directory / "probe"),
                "UBSAN_OPTIONS": "print_stacktrace=1",
            },
        )
        self.start()

    def start(self):
        self.daemon.start()
        self._log = (self.daemon.directory / "log").open(errors="replace")
        self._log.seek(0, os.SEEK_END)
        self.wire = Wire(self.daemon.address)
        self.user = self.wire.call("GetStatus").user
        assert self.probe.edges_found, "RECURD_BINARY has no probe; use ./dev test fuzz"

    def close(self):
        self.wire.channel.close()
        self._log.close()
        self.daemon.process.terminate()
        try:
            status = self.daemon.wait()
        except subprocess.TimeoutExpired:
            # A second signal does not wait for a worker that hangs.
            self.daemon.process.terminate()
            status = self.daemon.wait() or 1
        log = self.daemon.log
        self.daemon.dispose()
        assert status == 0 and "LeakSanitizer" not in log

    def new_log(self):
        """What has been logged since the last time."""
        return self._log.read()

    def play(self, calls, player=None):
        """Goes as far as the first refusal, which must be one that the daemon has worded."""
        player = player or Player(self.wire, CALL_SECONDS)
        try:
            for call in calls:
                player.play(call)
        except grpc.RpcError as failure:
            is_ours = "recurd-error-bin" in dict(failure.trailing_metadata() or ())
            is_grpcs = failure.code() in (Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED)
            assert (is_ours or is_grpcs) and failure.code() != Code.INTERNAL, (
                failure,
                self.new_log(),
            )

    def kill_worker(self):
        if worker := self.wire.call("GetStatus").devices[0].worker_pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
            # Its first thread is a zombie before the others have gone, and the server knows.
            while self.wire.call("GetStatus").devices[0].worker_pid == worker:
                time.sleep(0.001)

    def _is_empty(self):
        status = self.wire.call("GetStatus")
        if any(each.is_drained for each in status.devices):
            self.wire.call("DrainDevice", resume=True)
        held = [use.bytes for use in status.host_memory.uses if use.name in _HELD_FOR_CLIENTS]
        return not any([*held, status.workspaces, status.streams, status.running_jobs])

    def settle(self, *, worker_may_die=False):
        """Deletes all that the trial made, and checks that it has done no harm."""
        deadline, log = time.monotonic() + SETTLING_SECONDS, ""
        while True:
            with contextlib.suppress(grpc.RpcError):
                self.wire.call("DeleteUserData", user=self.user)
                if self._is_empty():
                    break
            log += self.new_log()
            assert self.daemon.process.poll() is None, log + self.new_log()
            assert time.monotonic() < deadline, f"the ledger is not idle\n{log}"
            time.sleep(0.005)
        log += self.new_log()
        if not worker_may_die:
            assert not _SANITIZER_REPORT.search(log) and not _WORKER_DEATH.search(log), log
        return log

    def reload(self):
        self.daemon.process.send_signal(signal.SIGHUP)
        deadline, log = time.monotonic() + TIMEOUT_SECONDS, ""
        while "reloaded" not in log:
            assert self.daemon.process.poll() is None and time.monotonic() < deadline, log
            time.sleep(0.0005)
            log += self.new_log()
        return log
