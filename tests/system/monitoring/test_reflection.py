"""gRPC's reflection, with the real grpcurl and with bare messages."""

import base64
import json
import re

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from command_line import HOSTILE
from harness import ROOT, TIMEOUT_SECONDS
from job_cases import submit
from recurd.v1 import service_pb2
from scraping import objects, with_grpcurl
from small_models import small_data, small_model
from wire import Code, refused

PAGE = ROOT / "docs/metrics.md"
BY_NAME, BY_SYMBOL, EXTENSION, EXTENSION_NUMBERS, LIST = 3, 4, 5, 6, 7
FILES, NUMBERS, SERVICES, ERROR = 4, 5, 6, 7


@pytest.mark.dev_only
@pytest.mark.parametrize("budget", ["1G", "96M"], ids=["roomy", "room for one call"])
def test_the_page_trains_a_model_with_grpcurl(make_daemon, budget):
    script = re.search(r"(?s)## grpcurl.*?```sh\n(.*?)```", PAGE.read_text())[1]
    result = with_grpcurl(script, make_daemon("--host-memory", budget).start().address)
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[:3] == [
        "grpc.health.v1.Health",
        "grpc.reflection.v1.ServerReflection",
        "recurd.v1.RecurdService",
    ]
    assert "// The rows of those steps." in result.stdout
    *trained, metrics = objects(result.stdout)
    parts = [part["data"] for each in trained for part in each.get("results", [])]
    *losses, weight = np.frombuffer(b"".join(map(base64.b64decode, parts)), "<f4")
    assert len(losses) == 30 and losses[0] == pytest.approx(56 / 3) and weight == pytest.approx(2)
    (run,) = metrics["runs"]
    assert (run["steps"], run["samples"]) == ("30", "90")
    reading = run["reading"]
    error = 2 * (1 - 0.05 * 28 / 3) ** (int(reading["step"]) - 1)
    assert reading["gradientNorm"] == pytest.approx(error * 28 / 3, abs=1e-5)
    assert reading["learningRate"] == pytest.approx(0.05)


@pytest.mark.dev_only
def test_grpcurl_follows_a_job_and_describes_everything(daemon, connection):
    job = submit(small_model(), *small_data(), batch_size=4, epochs=2, name=HOSTILE)
    request = json.dumps({"job": {"name": HOSTILE}, "follow": True})
    call = 'grpcurl -plaintext -d @ "$RECURD_ADDRESS" recurd.v1.RecurdService/WatchMetrics'
    responses = objects(with_grpcurl(f"{call} <<'END'\n{request}\nEND", daemon.address).stdout)
    job.delete()
    steps = [int(point["step"]) for each in responses for point in each.get("points", [])]
    assert steps == list(range(1, 13))
    assert responses[-1]["run"]["job"]["name"] == HOSTILE
    described = with_grpcurl('grpcurl -plaintext "$RECURD_ADDRESS" describe', daemon.address).stdout
    for method in service_pb2.DESCRIPTOR.services_by_name["RecurdService"].methods:
        assert f"rpc {method.name} " in described


@pytest.mark.dev_only
def test_reflection_on_a_port_needs_a_token(make_daemon):
    address = make_daemon(listen="127.0.0.1:0").start().address
    result = with_grpcurl('grpcurl -plaintext "$RECURD_ADDRESS" list', address)
    assert result.returncode != 0 and "Unauthenticated" in result.stderr


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 | 128]) + varint(number >> 7)


def field(number, text=""):
    return bytes([number << 3 | 2]) + varint(len(text.encode())) + text.encode()


def fields(message):
    """(number, value), for integers and for whatever has a length."""
    at = 0

    def number():
        nonlocal at
        value = shift = 0
        while message[at] > 127:
            value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
        at += 1
        return value | message[at - 1] << shift

    while at < len(message):
        tag, value = number(), number()
        if tag & 7 == 2:
            value, at = message[at : at + value], at + value
        yield tag >> 3, value


def reflect(wire, version, *requests):
    path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
    responses = wire.channel.stream_stream(path)(iter(requests), timeout=TIMEOUT_SECONDS)
    return [dict(fields(each)) for each in responses]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_a_symbol_brings_all_that_its_file_needs(wire, version):
    requests = [
        field(BY_SYMBOL, "recurd.v1.RecurdService.Train"),
        field(BY_NAME, "recurd/v1/service.proto"),
        field(LIST),
    ]
    by_symbol, by_name, listing = reflect(wire, version, *requests)
    assert by_symbol[FILES] == by_name[FILES] and by_symbol[2] == requests[0]
    assert b"recurd.v1.RecurdService" in listing[SERVICES]
    pool = descriptor_pool.DescriptorPool()
    for _, packed in reversed(list(fields(by_symbol[FILES]))):
        pool.Add(descriptor_pb2.FileDescriptorProto.FromString(packed))
    ours = service_pb2.DESCRIPTOR.services_by_name["RecurdService"]
    assert list(pool.FindServiceByName(ours.full_name).methods_by_name) == list(
        ours.methods_by_name
    )


def test_a_wrong_request_is_answered_and_the_call_goes_on(wire):
    symbols = ["", "recurd.v1", "recurd.v1.", "recurd.v1.Jo", "recurd.v1.Job.x", HOSTILE]
    symbols += ["recurd.store.v1.JobPosition"]
    missing = [field(BY_SYMBOL, each) for each in symbols]
    missing += [field(BY_NAME, "../dev"), field(EXTENSION), field(EXTENSION_NUMBERS, "a")]
    *refusals, numbers = reflect(
        wire, "v1", *missing, b"", field(EXTENSION_NUMBERS, "recurd.v1.Job")
    )
    assert [dict(fields(each[ERROR]))[1] for each in refusals] == [5] * len(missing) + [3]
    assert dict(fields(numbers[NUMBERS])) == {1: b"recurd.v1.Job"}


def test_a_request_that_is_too_long_or_broken_ends_the_call(wire):
    with refused(Code.INVALID_ARGUMENT, "at most 4"):
        reflect(wire, "v1", field(LIST), field(BY_SYMBOL, "a" * 400_000))
    with refused(Code.INVALID_ARGUMENT):
        reflect(wire, "v1", field(LIST), b"\xff")
