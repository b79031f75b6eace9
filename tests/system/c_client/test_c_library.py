"""librecurd is installed from the current build, moved, and used from where it lands."""

import hashlib
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from c_library import check_example, install, run, shell
from fake_daemon import fake_daemon, refuse
from harness import ROOT
from recurd.v1.dataset_pb2 import UploadDatasetRequest, UploadDatasetResponse
from wire import SERVICE, Code, Wire, declaration

LARGE_BYTES = 6_000_004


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
def test_the_train_stream(cases, daemon, wire, case):
    workspace = wire.workspace(declaration("large", [LARGE_BYTES // 4]))
    run(cases, case, workspace, address=daemon.address)


@pytest.mark.parametrize(
    "case", ["mistakes_are_refused", "options_of_other_releases", "threads_share_a_connection"]
)
def test_calls(cases, daemon, case):
    run(cases, case, address=daemon.address)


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
