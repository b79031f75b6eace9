"""The host-memory budget: its source, its shares, other programs, and the last resort."""

import contextlib
import json
import os
import re
import resource
import socket
import subprocess

import grpc
import pytest

from harness import TIMEOUT_SECONDS, binary, is_running, wait_until
from recurd.v1.status_pb2 import ErrorDetail
from wire import Adder, Code, Wire, declaration, outputs, read, refused

MIB = 1 << 20


class Machine:
    """The files in which the daemon reads the machine's memory and its cgroup."""

    def __init__(self, root, total):
        self._root, self._total = root, total
        self.environment = {"RECURD_SYSTEM_ROOT": str(root)}
        self.leave(total)

    def _write(self, name, text):
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name("new").write_text(text)
        path.with_name("new").rename(path)

    def leave(self, available):
        lines = f"MemTotal: {self._total >> 10} kB\nMemAvailable: {available >> 10} kB\n"
        self._write("proc/meminfo", lines)

    def confine(self, parent_limit):
        self._write("proc/self/cgroup", "0::/pod/sidecar\n")
        self._write("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
        self._write("sys/fs/cgroup/cgroup.controllers", "memory\n")
        self._write("sys/fs/cgroup/pod/memory.max", f"{parent_limit}\n")
        self._write("sys/fs/cgroup/pod/memory.current", "0\n")
        self._write("sys/fs/cgroup/pod/sidecar/memory.max", "max\n")


def lines(wire):
    return {use.name: use.bytes for use in wire.call("GetStatus").host_memory.uses}


@contextlib.contextmanager
def told_to_retry(phrase):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    detail = ErrorDetail.FromString(dict(caught.value.trailing_metadata())["recurd-error-bin"])
    assert caught.value.code() == Code.RESOURCE_EXHAUSTED and detail.fits_later
    assert phrase in detail.statement


def is_admitted(wire):
    try:
        return wire.workspace()
    except grpc.RpcError as error:
        assert error.code() == Code.RESOURCE_EXHAUSTED
        return False


def hold_stream(wire):
    adder = Adder(wire)
    stream = wire.stream(adder.id)
    stream.send(adder.add([1]))
    stream.receive_until(lambda response: response.applied.sequence == 1)
    return stream


@pytest.mark.parametrize(
    ("flag", "cgroup", "budget", "source"),
    [
        (None, None, 2048, "half of the machine"),
        ("300M", None, 300, "--host-memory"),
        ("3G", 8192, 3072, "--host-memory"),
        ("9G", None, 3584, "seven eighths of the machine"),
        (None, 512, 480, "cgroup /pod,"),
        ("1G", 256, 240, "cgroup /pod,"),
    ],
)
def test_the_budget_is_the_least_of_its_bounds(flag, cgroup, budget, source, make_daemon, tmp_path):
    machine = Machine(tmp_path, 4096 * MIB)
    if cgroup:
        machine.confine(cgroup * MIB)
    flags = ["--host-memory", flag] if flag else []
    status = make_daemon(*flags, environment=machine.environment).start().connect().status()
    assert status.host_memory.limit_bytes == budget * MIB
    assert source in status.host_limit_source


def test_a_budget_too_small_to_run_in_is_refused(make_daemon, tmp_path):
    assert "needs at least 96.0 MiB" in make_daemon("--host-memory", "95M").refusal()
    machine = Machine(tmp_path, 4096 * MIB)
    machine.confine(100 * MIB)
    assert "cgroup /pod" in make_daemon(environment=machine.environment).refusal()
    doctor = [binary(), "doctor", "--device", "cpu", "--host-memory", "95M"]
    assert subprocess.run(doctor, capture_output=True, check=False).returncode == 1


def test_a_stream_beyond_the_budget_waits_for_its_turn(make_daemon):
    daemon = make_daemon("--host-memory", "96M").start()
    with Wire(daemon.address) as wire:
        adder, first = Adder(wire), hold_stream(wire)
        second = wire.stream(adder.id)
        second.send(adder.add([5]))
        wait_until(lambda: wire.call("GetStatus").waiting_calls == 1, "the second stream waits")
        assert wire.predict(adder.id, adder.graph_id, bytes(4)).outputs
        first.finish()
        assert outputs(second.finish()) == [5]

        hold_stream(wire)
        with told_to_retry("as many streams"):
            wire.run(adder.id, adder.add([100]))
        assert wire.predict(adder.id, adder.graph_id, bytes(4)).applied.sequence == 1


def test_the_reserved_calls_answer_when_every_connection_is_taken(make_daemon):
    daemon = make_daemon("--host-memory", "96M").start()
    with Wire(daemon.address) as first, Wire(daemon.address) as second:
        assert first.call("GetStatus").max_connections == 2
        spare = first.workspace()
        stream = hold_stream(first)
        watch = second.channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)
        with Wire(daemon.address) as late:
            with told_to_retry("as many connections"):
                late.call("CreateWorkspace")
            assert late.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
            assert late.call("GetStatus").streams == 1
            late.call("RenewLease", workspace_id=spare)
            late.call("DeleteWorkspace", workspace_id=spare)
            # An idle client gives up its connection slot, and is none the worse.
            watch.cancel()
            wait_until(lambda: is_admitted(late), "the late client is admitted")
        stream.finish()
        wait_until(lambda: is_admitted(second), "the idle client is back")


def test_silent_connections_take_no_slot(make_daemon):
    daemon = make_daemon("--host-memory", "96M").start()
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(daemon.socket))
        with Wire(daemon.address) as wire:
            hold_stream(wire).finish()


def test_a_probe_does_not_wait_behind_connections_that_make_no_call(make_daemon):
    """In their order, the overflow pool would take two minutes over them."""
    daemon = make_daemon("--host-memory", "96M").start()
    with contextlib.ExitStack() as stack:
        for _ in range(500):
            idle = stack.enter_context(socket.socket(socket.AF_UNIX))
            idle.connect(str(daemon.socket))
            idle.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert status_command("--address", daemon.address).returncode == 0


def test_a_client_may_still_write_when_the_daemon_has_ended_its_connection(make_daemon):
    """A broken pipe would make gRPC's client drop the results that it has yet to read."""
    acknowledged_settings = bytes([0, 0, 0, 4, 1, 0, 0, 0, 0])
    daemon = make_daemon().start()
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(TIMEOUT_SECONDS)
        client.connect(str(daemon.socket))
        # An older protocol is the quickest way to have gRPC end a connection.
        client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        while client.recv(4096):
            pass
        assert client.send(acknowledged_settings) == len(acknowledged_settings)


def test_health_watchers_do_not_keep_their_slots_from_others(make_daemon):
    daemon = make_daemon("--host-memory", "96M").start()
    with Wire(daemon.address) as first, Wire(daemon.address) as second:
        path = "/grpc.health.v1.Health/Watch"
        watches = []
        for watcher in (first, second):
            watches.append(watcher.channel.unary_stream(path)(b""))
            next(watches[-1])
        with Wire(daemon.address) as late:
            wait_until(lambda: is_admitted(late), "the late client is admitted")


def test_a_client_that_does_not_read_gives_way_to_one_that_waits(make_daemon):
    daemon = make_daemon("--host-memory", "96M").start()
    with Wire(daemon.address) as wire:
        adder, large = Adder(wire), wire.workspace(declaration("large", [MIB]))
        deaf = wire.stream(large)
        deaf.send(*[read("large")] * 100)
        wait_until(lambda: wire.call("GetStatus").streams == 1, "its stream is open")

        def is_served():
            with contextlib.suppress(grpc.RpcError):
                return outputs(wire.run(adder.id, adder.add([2]))) == [2]

        wait_until(is_served, "the other is served")
        with pytest.raises(grpc.RpcError) as caught:
            deaf.finish()
        assert caught.value.code() in (Code.ABORTED, Code.CANCELLED)


def test_while_other_programs_leave_too_little_nothing_is_admitted(make_daemon, tmp_path):
    machine = Machine(tmp_path, 4096 * MIB)
    daemon = make_daemon(environment=machine.environment).start()
    with Wire(daemon.address) as wire:
        idle, running = Adder(wire), hold_stream(wire)
        wire.run(idle.id, idle.add([7]))
        machine.leave(100 * MIB)
        wait_until(lambda: wire.call("GetStatus").workspaces == 1, "the idle workspace is parked")
        assert "only 100.0 MiB" in wire.call("GetStatus").shortage
        assert "Other programs have left only" in daemon.log
        with Wire(daemon.address) as late, told_to_retry("Other programs"):
            late.call("CreateWorkspace")
        waiting = wire.stream(idle.id)
        waiting.send(idle.add([1]))
        wait_until(lambda: wire.call("GetStatus").waiting_calls == 1, "the new stream waits")
        assert outputs(running.finish()) == [1]
        machine.leave(1000 * MIB)
        assert outputs(waiting.finish()) == [8]
        assert wire.call("GetStatus").shortage == ""


def test_what_the_ledger_allows_but_the_machine_lacks_is_refused(make_daemon, tmp_path):
    machine = Machine(tmp_path, 4096 * MIB)
    machine.leave(228 * MIB)
    with Wire(make_daemon(environment=machine.environment).start().address) as wire:
        wire.workspace(declaration("fits", [20 * MIB]))
        with refused(Code.RESOURCE_EXHAUSTED, "other programs have left only 100.0 MiB"):
            wire.workspace(declaration("does not", [30 * MIB]))


def data_limit(pid):
    return resource.prlimit(pid, resource.RLIMIT_DATA)[0]


@pytest.mark.parametrize("kind", [[], ["--private"]], ids=["shared", "private"])
def test_a_server_that_runs_out_starts_again_and_loses_nothing(kind, make_daemon):
    flags = ["--host-memory", "256M", "--auth", "none", *kind]
    daemon = make_daemon(*flags, listen="127.0.0.1:0").start()
    server = daemon.process.pid
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        wire.run(adder.id, adder.add([3]))
        worker = wire.call("GetStatus").devices[0].worker_pid
        assert data_limit(server) < 256 * MIB
        assert data_limit(worker) == data_limit(os.getpid())
        resource.prlimit(server, resource.RLIMIT_DATA, (MIB, data_limit(os.getpid())))

    def has_restarted():
        with Wire(daemon.address) as wire, contextlib.suppress(grpc.RpcError):
            wire.call_with_bytes("Predict", os.urandom(500_000))
        return daemon.log.count("serves on") == 2

    wait_until(has_restarted, "the server has started again")
    assert "run out of the memory" in daemon.log and not is_running(worker)
    assert MIB < data_limit(server) < 256 * MIB
    with Wire(daemon.address) as wire:
        assert outputs(wire.run(adder.id, adder.add([4]))) == [7]


@pytest.mark.fake_cuda
@pytest.mark.parametrize("taken", [0, 600])
def test_a_cuda_workers_allowance_follows_what_it_takes(taken, make_daemon):
    environment = {"RECURD_FAKE_CUDA_HOST_MEMORY": str(taken * MIB)}
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    with Wire(daemon.address) as wire:
        allowance = lines(wire)["processes"] / MIB - 64
    assert taken * 1.25 + 64 <= allowance <= taken * 1.25 + 128
    if taken:
        small = make_daemon("--host-memory", "860M", device="fake_cuda", environment=environment)
        assert re.search("libraries have taken 6.*--host-memory", small.refusal())


def status_command(*arguments, **environment):
    command = [binary(), "status", *arguments]
    return subprocess.run(
        command,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
        timeout=TIMEOUT_SECONDS,
    )


def test_status_shows_where_the_bytes_are(make_daemon):
    daemon = make_daemon("--host-memory", "256M", listen="default").start()
    with Wire(daemon.address) as wire:
        wire.workspace(declaration("weights", [5 * MIB]))
        text = status_command().stdout
        assert re.search(r"Host memory .* of 256.0 MiB\n(  .*\n)*  variables +20.0 MiB", text)
        report = json.loads(status_command("--json", "--address", daemon.address).stdout)
        uses = {use["name"]: use["bytes"] for use in report["host_memory"]["uses"]}
        assert uses["variables"] == lines(wire)["variables"]
        assert (report["pid"], report["devices"][0]["name"]) == (daemon.process.pid, "cpu")

    absent = status_command(RECURD_ADDRESS=f"unix:{daemon.directory}/none")
    assert absent.returncode == 1 and "No daemon answers at unix:" in absent.stderr
    assert status_command("--adress").returncode == 2
