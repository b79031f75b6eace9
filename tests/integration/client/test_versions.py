"""A client and a daemon of different releases work together, or say why not."""

import subprocess

import pytest

import recurd
from fake_daemon import fake_daemon, refuse
from harness import TIMEOUT_SECONDS, binary
from recurd._transport import rpc
from recurd.v1 import service_pb2
from small_models import small_model, train
from wire import Adder, Code, declaration, node, refused

LATER_FIELD = bytes([0xB8, 0x3E, 1])  # Number 999.
SERVICE = service_pb2.DESCRIPTOR.services_by_name["RecurdService"]
UNKNOWN = f"has field 999, which recurd {recurd.__version__} does not know"


def test_the_program_the_daemon_and_the_client_have_one_version(connection):
    said = subprocess.check_output([binary(), "--version"], text=True)
    assert said == f"recurd {recurd.__version__}\n"
    assert connection.status().version == recurd.__version__


@pytest.mark.parametrize("method", [each.name for each in SERVICE.methods])
def test_no_method_ignores_a_later_field(wire, method):
    call = wire.channel.stream_stream(f"/{SERVICE.full_name}/{method}")
    with refused(Code.UNIMPLEMENTED, UNKNOWN):
        list(call(iter([LATER_FIELD]), timeout=TIMEOUT_SECONDS))


def test_a_later_field_is_found_deep_in_a_graph(wire):
    workspace, first = wire.workspace(), node("y", "sum", "x", axes=[0])
    first.attributes[0].MergeFromString(LATER_FIELD)
    with refused(Code.UNIMPLEMENTED, f"Attribute {UNKNOWN}"):
        wire.graph(workspace, [declaration("x", [1])], [first], ["y"])


def test_a_later_field_in_a_command_ends_its_stream(wire):
    adder = Adder(wire)
    command = adder.add([1])
    command.evaluate.MergeFromString(LATER_FIELD)
    with refused(Code.UNIMPLEMENTED, f"Batches {UNKNOWN}"):
        wire.run(adder.id, command)


def test_a_later_probe_of_health_is_answered(wire):
    assert wire.channel.unary_unary("/grpc.health.v1.Health/Check")(LATER_FIELD) == b"\x08\x01"


@pytest.mark.parametrize("version", ["0.0.1", "99.0.0"])
def test_a_client_of_another_release_trains_and_names_both_when_refused(
    daemon, monkeypatch, version
):
    daemon.connect()
    usual = train(small_model())
    monkeypatch.setattr(rpc, "__version__", version)
    transport = daemon.connect()._service()
    assert train(small_model()) == usual
    request = service_pb2.CreateWorkspaceRequest.FromString(LATER_FIELD)
    both = f"The daemon is recurd {recurd.__version__} and this client {version}"
    with pytest.raises(recurd.UnsupportedError, match=f"{UNKNOWN}. Upgrade the daemon. {both}"):
        transport.create_workspace(request)


def test_versions_that_agree_are_not_blamed(connection):
    request = service_pb2.CreateWorkspaceRequest.FromString(LATER_FIELD)
    with pytest.raises(recurd.UnsupportedError, match=r"Upgrade the daemon\.$"):
        connection._service().create_workspace(request)


@pytest.mark.dev_only
def test_clients_accept_a_later_daemons_answer(runtime_dir):
    status = service_pb2.GetStatusResponse(version="99.0.0").SerializeToString() + LATER_FIELD
    with fake_daemon(runtime_dir, GetStatus=lambda request, context: status) as address:
        assert recurd.connect(address).status().version == "99.0.0"
        said = subprocess.check_output([binary(), "status", "--address", address], text=True)
    assert "recurd 99.0.0" in said


@pytest.mark.dev_only
def test_a_later_daemon_can_tell_a_client_that_it_is_too_old(runtime_dir):
    def too_old(request, context):
        client = dict(context.invocation_metadata())["user-agent"].split()[0]
        refuse(context, Code.FAILED_PRECONDITION, statement=f"{client} is too old", hint="Upgrade.")

    with fake_daemon(runtime_dir, GetStatus=too_old) as address:
        with pytest.raises(recurd.Error, match=f"recurd-python/{recurd.__version__} is too old"):
            recurd.connect(address)
        run = subprocess.run(
            [binary(), "status", "--address", address], capture_output=True, text=True
        )
    assert f"recurd-c/{recurd.__version__} is too old. Upgrade." in run.stderr
