"""`recurd serve`: starting, listening and stopping."""

import stat

import grpc
import numpy as np
import pytest

import recurd
from harness import TIMEOUT_SECONDS, is_running, wait_until
from small_models import assert_trains
from wire import Code, Learner, Wire, refused


def test_anyone_can_open_a_named_socket_but_not_the_state(daemon):
    assert daemon.address == f"unix:{daemon.socket}"
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o666
    assert stat.S_IMODE(daemon.state_dir.stat().st_mode) == 0o700


def test_status(make_daemon):
    daemon = make_daemon("--host-memory", "300M").start()
    status = daemon.connect().status()
    assert (status.version, status.pid) == (recurd.__version__, daemon.process.pid)
    assert status.host_memory.limit_bytes == 300 << 20
    assert status.host_memory.used_bytes == sum(use.bytes for use in status.host_memory.uses) > 0
    assert [device.name for device in status.devices] == ["cpu"]


def test_a_second_daemon_on_the_same_socket_is_refused(daemon, connection, make_daemon):
    assert str(daemon.socket) in make_daemon(listen=daemon.address).refusal()
    daemon.connect()
    assert_trains()


def test_a_second_daemon_on_the_same_state_directory_is_refused(daemon, connection, make_daemon):
    second = make_daemon()
    second.command[second.command.index("--state-dir") + 1] = str(daemon.state_dir)
    assert str(daemon.state_dir) in second.refusal()
    assert_trains()


def test_a_file_in_the_sockets_place_is_left_alone(make_daemon):
    daemon = make_daemon()
    daemon.socket.write_text("precious")
    assert str(daemon.socket) in daemon.refusal()
    assert daemon.socket.read_text() == "precious"


@pytest.mark.parametrize(
    "flags",
    [
        ("--levitate",),
        ("--threads",),
        ("--threads", "0"),
        ("--threads", "many"),
        ("--host-memory", "lots"),
        ("--host-memory", "1M"),
        ("--device-memory", "-5"),
        ("--lease", "soon"),
        ("--retention", "7x"),
        ("--device", "abacus"),
        ("--auth", "maybe"),
    ],
    ids=" ".join,
)
def test_a_bad_flag_is_named(flags, make_daemon):
    assert flags[0] in make_daemon(*flags).refusal()


def test_tcp_on_a_free_port(make_daemon):
    daemon = make_daemon("--auth", "none", listen="127.0.0.1:0").start()
    host, port = daemon.address.split(":")
    assert host == "127.0.0.1" and int(port) > 0
    assert daemon.address in make_daemon("--auth", "none", listen=daemon.address).refusal()
    daemon.connect()
    assert_trains()


def test_a_clean_shutdown_in_mid_fit(device, make_daemon):
    daemon = make_daemon(device=device).start()
    with Wire(daemon.address) as wire:
        learner = Learner(wire, units=32)
        stream = wire.stream(learner.id)
        stream.send(learner.learn(np.ones(100_000)))
        stream.receive_until(lambda response: response.applied.step > 0)
        worker = wire.call("GetStatus").devices[0].worker_pid
        daemon.process.terminate()
        with refused(Code.UNAVAILABLE, "shutting down"):
            stream.finish()
        assert daemon.wait() == 0
    assert not is_running(worker)
    assert not daemon.socket.exists()

    daemon.start()
    with Wire(daemon.address) as wire:
        applied = wire.run(learner.id)[-1].applied
        assert applied.step == learner.count(wire) >= stream.responses[-1].applied.step


def test_the_worker_of_a_killed_server_parks_its_workspaces_and_exits(make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        learner = Learner(wire)
        wire.run(learner.id, learner.learn([1, 2]))
        worker = wire.call("GetStatus").devices[0].worker_pid
    assert is_running(worker)
    daemon.kill()
    wait_until(lambda: not is_running(worker), "the worker exits")
    with Wire(daemon.start().address) as wire:
        assert learner.count(wire) == 2


@pytest.mark.dev_only
def test_the_standard_health_service(make_daemon):
    from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
    from grpc_health.v1.health_pb2_grpc import HealthStub

    daemon = make_daemon().start()
    with Wire(daemon.address) as wire:
        health = HealthStub(wire.channel)
        for service in ("", "recurd.v1.RecurdService"):
            reply = health.Check(HealthCheckRequest(service=service))
            assert reply.status == HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError) as caught:
            health.Check(HealthCheckRequest(service="other"))
        assert caught.value.code() == Code.NOT_FOUND

        unknown = health.Watch(HealthCheckRequest(service="other"), timeout=TIMEOUT_SECONDS)
        assert next(unknown).status == HealthCheckResponse.SERVICE_UNKNOWN
        overall = health.Watch(HealthCheckRequest(), timeout=TIMEOUT_SECONDS)
        assert next(overall).status == HealthCheckResponse.SERVING
        daemon.process.terminate()
        assert next(overall).status == HealthCheckResponse.NOT_SERVING
        assert daemon.wait() == 0
