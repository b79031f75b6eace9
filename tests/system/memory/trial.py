"""What the trials share. RECURD_TRIALS=full gives them their full sizes."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from recurd.v1 import service_pb2
from sampler import GIB, MIB
from wire import SERVICE, Code, Wire, refused

FULL = os.environ.get("RECURD_TRIALS") == "full"
# Only ever a bound on how long a broken trial may hang.
TIMEOUT_SECONDS = 1800 if FULL else 240
HEALTH_SERVING = b"\x08\x01"

full_only = pytest.mark.full_only


def sized(quick, full):
    return full if FULL else quick


def size_text(count):
    return f"{count / GIB:g} GiB" if count >= GIB else f"{count / MIB:g} MiB"


class Measurements:
    """Rows for the table that ./dev memory prints. A row is kept even if its check fails."""

    def __init__(self, record_property):
        self._record = record_property

    def note(self, trial, measure, figure, limit=""):
        self._record("measurement", [trial, measure, str(figure), str(limit)])

    def at_most(self, trial, measure, measured_bytes, limit_bytes):
        self.note(trial, measure, f"{measured_bytes / MIB:.1f} MiB", size_text(limit_bytes))
        assert measured_bytes <= limit_bytes, f"{trial}: {measure}"


class Program:
    """A function of a module in this directory, in a process group of its own.

    The function is a generator. `reply` gives what it yields next, and it goes on after `resume`.
    """

    def __init__(self, function, *arguments):
        command = [Path(__file__).with_name("program.py"), function.__module__, function.__name__]
        self.process = subprocess.Popen(
            [sys.executable, *command, json.dumps(arguments)],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def has_reply(self, seconds=0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def reply(self):
        assert self.has_reply(TIMEOUT_SECONDS), "the program hangs"
        line = self.process.stdout.readline()
        assert line, "the program failed: see its standard error"
        return json.loads(line)

    def resume(self):
        self.process.stdin.write(b"\n")

    def advance(self):
        self.resume()
        return self.reply()


def result_of(function, *arguments):
    with Program(function, *arguments) as program:
        return program.reply()


def assert_reserved_calls_answer(address, workspace_id):
    """Health, status and deletion, each on a new connection. Returns the status."""

    def call(method, request=b"", tries=5):
        try:
            with Wire(address) as wire:
                send = wire.channel.unary_unary(method)
                return send(request, timeout=TIMEOUT_SECONDS, wait_for_ready=True)
        except grpc.RpcError as failure:
            # A full daemon closes a connection that is slow to call, as on a busy machine.
            if failure.code() != Code.UNAVAILABLE or tries == 1:
                raise
        return call(method, request, tries - 1)

    assert call("/grpc.health.v1.Health/Check") == HEALTH_SERVING
    status = service_pb2.GetStatusResponse.FromString(call(SERVICE + "GetStatus"))
    assert status.host_memory.used_bytes <= status.host_memory.limit_bytes
    named = service_pb2.DeleteWorkspaceRequest(workspace_id=workspace_id).SerializeToString()
    call(SERVICE + "DeleteWorkspace", named)
    with refused(Code.NOT_FOUND):
        call(SERVICE + "RenewLease", named)
    return status
