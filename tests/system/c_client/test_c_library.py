"""librecurd is installed from the current build, moved, and used from where it lands."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from c_library import check_example, install, run, shell
from fake_daemon import fake_daemon, refuse
from harness import ROOT, wait_until
from recurd.v1.dataset_pb2 import UploadDatasetRequest, UploadDatasetResponse
from wire import SERVICE, Adder, Code, Scaler, Wire, declaration, outputs, read

LARGE_BYTES = 6_000_004
CODES = {each.value[0]: each for each in Code}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("prefix"))


@pytest.fixture(scope="module")
def cases(prefix):
    """Built through the CMake package, and checked for leaks."""
    script = """in_core cmake -S tests/system/c_client -B "$PREFIX/cases" -G Ninja \\
            -DCMAKE_C_COMPILER="$triple-gcc" -DCMAKE_C_FLAGS=-fsanitize=address \\
            -DCMAKE_PREFIX_PATH="$PREFIX;$toolchain/protobuf-c" -DCMAKE_EXE_LINKER_FLAGS="$runs"
        in_core ninja -C "$PREFIX/cases" """
    shell(prefix, script)
    return prefix / "cases/cases"


@pytest.fixture(params=["link", "grpc"])
def uses_links(request, monkeypatch):
    monkeypatch.setenv("RECURD_SHARED_MEMORY", "1" if request.param == "link" else "0")
    return request.param == "link"


@contextlib.contextmanager
def program(cases, daemon, adder, token=""):
    """Gives a function that has it make a call. That returns a number, or a code and a text."""
    environment = os.environ | {"RECURD_ADDRESS": daemon.address, "RECURD_TOKEN": token}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [cases, "follow_orders", adder.id, str(adder.graph_id)]
    with subprocess.Popen(command, env=environment, **pipes) as client:

        def order(verb, number=0):
            print(verb, number, file=client.stdin, flush=True)
            code, text = client.stdout.readline().split(" ", 1)
            return float(text) if code == "0" else (CODES[int(code)], text)

        yield order
    assert client.returncode == 0


def add_on_a_stream(order, number):
    assert (order("open"), order("send", number)) == (0, number)
    return order("finish")


def is_error(answer, code, phrase):
    return answer[0] == code and phrase in answer[1]


def test_the_example_builds_with_pkg_config_and_learns(prefix, make_daemon):
    script = """search=$PREFIX/lib/pkgconfig:$toolchain/protobuf-c/lib/pkgconfig
        flags=$(in_core env PKG_CONFIG_PATH="$search" pkg-config --cflags --libs recurd)
        in_core "$triple-gcc" -std=c11 -Wall -Werror clients/c/example/train.c $flags $runs -lm \\
            -o "$PREFIX/train"
        echo '#include <recurd/client.h>' | in_core "$triple-g++" -xc++ -fsyntax-only $flags -"""
    shell(prefix, script)
    check_example(prefix / "train", make_daemon().start().address)


def test_a_program_whose_messages_are_laid_out_otherwise_still_runs(prefix, make_daemon):
    """As they would be if it had been compiled with another release."""
    shutil.copytree(ROOT / "proto/recurd", prefix / "other/recurd")
    for path in (prefix / "other").rglob("*.proto"):
        padded = r"\g<0> repeated double padding = 999;"
        path.write_text(re.sub(r"(?m)^message \w+ {", padded, path.read_text()))
    script = """tools=$toolchain/protobuf-c example=$PWD/clients/c/example/train.c
        cd "$PREFIX/other"
        "$tools/bin/protoc" --plugin="$tools/bin/protoc-gen-c" --c_out=. recurd/v1/*.proto
        cat recurd/v1/*.c >messages.c
        in_core "$triple-gcc" -I. -I"$PREFIX/include" -I"$tools/include" "$example" messages.c \\
            -L"$PREFIX/lib" -L"$tools/lib" -lrecurd -lprotobuf-c -lm $runs -o train"""
    shell(prefix, script)
    check_example(prefix / "other/train", make_daemon().start().address)


def test_it_exports_what_its_header_declares_and_nothing_else(prefix):
    header = (prefix / "include/recurd/client.h").read_text()
    declared = set(re.findall(r"(?m)^(?!static|typedef)\w.*?\b(recurd_\w+)\(", header))
    listing = shell(prefix, 'in_core "$triple-nm" -D --defined-only -j "$PREFIX/lib/librecurd.so"')
    assert set(listing.split()) == {f"{name}@@RECURD_1" for name in declared} | {"RECURD_1"}
    dynamic = shell(prefix, 'in_core "$triple-readelf" -d "$PREFIX/lib/librecurd.so"')
    assert "soname: [librecurd.so.1]" in dynamic


def test_the_program_and_its_manual_are_installed(prefix, daemon):
    assert run(prefix / "bin/recurd", "health", address=daemon.address) == "serving\n"
    assert (prefix / "share/man/man1/recurd.1").read_text().startswith(".TH RECURD 1")


@pytest.mark.parametrize("case", ["large_data_goes_both_ways", "a_stream_keeps_its_failure"])
def test_the_train_stream(cases, daemon, wire, case, uses_links):
    workspace = wire.workspace(declaration("large", [LARGE_BYTES // 4]))
    run(cases, case, workspace, address=daemon.address)


@pytest.mark.parametrize(
    "case", ["mistakes_are_refused", "options_of_other_releases", "threads_share_a_connection"]
)
def test_calls(cases, daemon, case):
    run(cases, case, address=daemon.address)


def test_both_paths_give_the_same_bits_and_errors(cases, daemon, wire, monkeypatch):
    def answers(setting):
        monkeypatch.setenv("RECURD_SHARED_MEMORY", setting)
        with program(cases, daemon, Adder(wire)) as order:
            found = [add_on_a_stream(order, 0.5)]
            assert order("has_link") == int(setting)
            found += [order("predict", each) for each in (0.1, 0.2, "nan", 0.3, 0.4)]
            found += [order("open"), order("send", 2), order("send", "inf"), order("finish")]
            found += [order("predict"), order("delete_graph")]
            assert is_error(order("predict"), Code.NOT_FOUND, "has no graph")
            return found

    by_link = answers("1")
    assert by_link == answers("0")
    assert by_link[-2] == pytest.approx(3.5)
    assert by_link[3][0] == by_link[-3][0] == Code.INVALID_ARGUMENT


def test_a_published_model_predicts_until_it_is_deleted(cases, make_daemon):
    daemon, name = make_daemon().start(), {"name": "double"}
    with Wire(daemon.address) as wire:
        Scaler(wire).publish("double")
        instance = SimpleNamespace(id=wire.call("OpenModel", model=name).workspace_id, graph_id=1)
        with (
            program(cases, daemon, SimpleNamespace(id="double", graph_id=0)) as by_name,
            program(cases, daemon, instance) as by_id,
        ):
            assert [by_name("predict", each) for each in range(20)] == list(range(0, 40, 2))
            assert add_on_a_stream(by_id, 4) == 8
            wait_until(lambda: by_id("predict", 1) == 2 and by_id("has_link"), "it has a link")
            wire.call("DeleteModel", model=name, all_versions=True)
            assert by_name("predict")[0] == by_id("predict")[0] == Code.NOT_FOUND


def test_a_loop_of_predictions_takes_a_link_and_outlasts_it(cases, make_daemon):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire, program(cases, daemon, Adder(wire)) as order:
        assert (order("predict", 1), order("has_link")) == (1, 0)
        wait_until(lambda: order("predict") and order("has_link"), "it has a link")
        wait_until(lambda: wire.call("GetStatus").streams == 0, "the link has ended")
        assert (order("predict", 1), order("has_link")) == (2, 0)


def test_threads_share_a_workspace(cases, daemon, wire):
    adder = Adder(wire)
    run(cases, "threads_share_a_workspace", adder.id, str(adder.graph_id), address=daemon.address)
    assert outputs(wire.run(adder.id, read("total"))) == [800]


def test_a_stream_does_without_a_link_if_it_gets_none(cases, make_daemon):
    daemon = make_daemon("--user-streams", "1").start()
    with Wire(daemon.address) as wire, program(cases, daemon, Adder(wire)) as order:
        assert (add_on_a_stream(order, 3), order("has_link")) == (3, 0)


@pytest.mark.parametrize("verb", ["predict", "delete_graph", "open", "finish"])
def test_a_workers_death_is_told_to_the_next_call(cases, make_daemon, uses_links, verb):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire, program(cases, daemon, adder := Adder(wire)) as order:
        worker = wire.call("GetStatus").devices[0].worker_pid
        # No snapshot can be written, so the death always loses something.
        (daemon.state_dir / "workspaces" / f"{adder.id}.safetensors.partial").mkdir()
        assert add_on_a_stream(order, 1) == 1
        if verb == "finish":
            order("open")
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: wire.call("GetStatus").devices[0].worker_pid != worker, "it is gone")
        assert is_error(order(verb), Code.ABORTED, "killed by signal 9")
        assert is_error(order("predict"), Code.NOT_FOUND, "no workspace")


def test_a_revoked_token_ends_a_stream_and_later_calls(cases, make_lab, uses_links):
    lab = make_lab()
    token = lab.token("leaving")
    adder = Adder(lab.with_token(token.secret))
    with program(cases, lab.daemon, adder, token.secret) as order:
        assert add_on_a_stream(order, 1) == 1
        assert (order("open"), order("has_link")) == (0, uses_links)
        lab.admin.call("RevokeToken", id=token.token.id)
        wait_until(lambda: lab.admin.call("GetStatus").streams == 0, "the stream is gone")
        order("send", 1)
        assert is_error(order("finish"), Code.UNAUTHENTICATED, "revoked")
        assert order("predict", 1)[0] == order("open")[0] == Code.UNAUTHENTICATED
    assert outputs(lab.admin.run(adder.id, read("total"))) == [1]


def test_a_silent_stream_ends_with_its_lease(cases, make_daemon, uses_links):
    daemon = make_daemon("--lease", "500ms").start()
    with Wire(daemon.address) as wire, program(cases, daemon, Adder(wire)) as order:
        assert order("predict", 5) == 5
        assert (order("open"), order("has_link")) == (0, uses_links)
        wait_until(lambda: wire.call("GetStatus").streams == 0, "the stream is gone")
        assert is_error(order("finish"), Code.ABORTED, "lease lapsed")
        assert order("predict", 1) == 6


def test_a_call_to_a_stopped_worker_times_out(cases, make_daemon, uses_links):
    daemon = make_daemon().start()
    with Wire(daemon.address) as wire, program(cases, daemon, Adder(wire)) as order:
        worker = wire.call("GetStatus").devices[0].worker_pid
        order("timeout", 0.5)
        assert add_on_a_stream(order, 1) == 1
        os.kill(worker, signal.SIGSTOP)
        wait_until(lambda: "T (stopped)" in Path(f"/proc/{worker}/status").read_text(), "it stops")
        answer = order("predict")
        os.kill(worker, signal.SIGCONT)
        assert is_error(answer, Code.DEADLINE_EXCEEDED, "within 0.5 s")
        assert add_on_a_stream(order, 1) == 2


def test_an_upload_goes_on_from_where_one_stopped(cases, make_daemon):
    address = make_daemon().start().address
    data = np.arange(0, LARGE_BYTES, 4, dtype="<f4").tobytes()
    dataset_id = hashlib.sha256(data).hexdigest()
    first = UploadDatasetRequest(dataset_id=dataset_id, size_bytes=len(data))

    def stored_bytes(*more):
        """What the daemon had before these."""
        with Wire(address) as wire:
            method = wire.channel.stream_stream(SERVICE + "UploadDataset")
            call = method(iter([each.SerializeToString() for each in (first, *more)]))
            answer = UploadDatasetResponse.FromString(next(call))
            call.code()
        return answer.stored_bytes

    stored_bytes(UploadDatasetRequest(data=data[:300_001]))
    assert stored_bytes() == 300_001
    for _ in range(2):
        assert run(cases, "upload", address=address) == f"{dataset_id}\n"
        assert stored_bytes() == len(data)


def test_giving_up_on_a_full_daemon_gives_its_refusal(cases, runtime_dir):
    def no_room(request, context):
        figures = {"needed_bytes": 7, "available_bytes": 5, "step": 3, "largest_batch": 2}
        detail = {"statement": "No\nroom", "hint": "Wait.", "fits_later": True}
        refuse(context, Code.RESOURCE_EXHAUSTED, **detail, **figures)

    with fake_daemon(runtime_dir, GetStatus=no_room) as address:
        run(cases, "giving_up_gives_the_refusal", address=address)


def test_a_call_can_wait_for_its_daemon_to_start(cases, make_daemon):
    daemon = make_daemon()
    environment = os.environ | {"RECURD_ADDRESS": f"unix:{daemon.socket}"}
    command = [cases, "wait_for_a_daemon"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"waiting\n"
        daemon.start()
    assert client.returncode == 0
