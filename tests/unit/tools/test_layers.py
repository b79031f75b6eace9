"""The check of the C sources' layers, on small made-up trees."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "tools" / "check_layers.py"


def faults(root: Path, files: dict[str, str]) -> list[str]:
    """Each file's text is a list of what it includes."""
    for name, includes in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        quoted = (each if each[0] == "<" else f'"{each}"' for each in includes.split())
        (root / name).write_text("".join(f"#include {each}\n" for each in quoted))
    done = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
    assert done.returncode == bool(done.stderr)
    return done.stderr.splitlines()


def test_includes_that_point_down_pass(tmp_path):
    files = {
        "src/server/server.c": "server/server.h server/rpc/call.h <grpc/grpc.h>",
        "src/server/server.h": "engine/backend/cpu/backend.h",
        "src/server/rpc/call.c": "server/rpc/call.h server/server.h recurd/v1/service.pb-c.h",
        "src/server/rpc/call.h": "base/text.h",
        "src/engine/backend/cpu/backend.h": "<stdio.h>",
        "src/base/text.h": "",
        "clients/c/calls.c": "base/text.h <recurd/client.h>",
        "clients/c/include/recurd/client.h": "",
    }
    assert faults(tmp_path, files) == []


@pytest.mark.parametrize("spelling", ["memory/pool.h", "<memory/pool.h>", "../memory/pool.h"])
def test_an_include_that_points_up_fails_however_it_is_spelled(tmp_path, spelling):
    files = {"src/base/text.c": f"<stdio.h> {spelling}", "src/memory/pool.h": ""}
    assert faults(tmp_path, files) == [
        "src/base/text.c:2 includes src/memory/pool.h, but src/memory is not below src/base"
    ]


@pytest.mark.parametrize(
    ("source", "header", "reason"),
    [
        ("src/engine/backend/cpu/a.c", "engine/backend/cuda/b.h", "is not below"),
        ("src/engine/backend/cuda/a.cu", "engine/backend/cpu/b.h", "is not below"),
        ("src/server/storage/a.c", "server/rpc/b.h", "is not below"),
        ("src/server/jobs/a.c", "server/server.h", "which is only for"),
        ("src/server/a.h", "server/server.h", "which is only for"),
        ("src/server/rpc/a.c", "worker/b.h", "a process of its own"),
        ("src/server/a.c", "engine/backend/cuda/device.h", "a back end's internals"),
        ("src/engine/runtime/a.c", "engine/backend/cpu/backend.h", "only through backend.h"),
        ("clients/c/a.c", "memory/b.h", "includes only base"),
    ],
)
def test_a_forbidden_header_is_named_with_the_reason(tmp_path, source, header, reason):
    [fault] = faults(tmp_path, {source: header, f"src/{header}": ""})
    assert fault.startswith(f"{source}:1 includes src/{header}, ")
    assert reason in fault


@pytest.mark.parametrize("folder", ["engine/graph/ops", "memory", "base"])
@pytest.mark.parametrize(
    "header", ["<grpc/grpc.h>", "<protobuf-c/protobuf-c.h>", "recurd/v1/service.pb-c.h"]
)
def test_the_lower_layers_include_no_grpc(tmp_path, folder, header):
    [fault] = faults(tmp_path, {f"src/{folder}/a.c": header})
    assert fault.endswith("know nothing of gRPC or protobuf")


def test_each_cycle_between_modules_is_found_although_no_header_is_in_one(tmp_path):
    files = {f"src/base/{name}.h": "" for name in "abcxy"}
    for user, used in ["ab", "bc", "ca", "xy", "yx"]:
        files[f"src/base/{user}.c"] = f"base/{user}.h base/{used}.h"
    prefix = "src/base has a cycle of includes: "
    assert sorted(faults(tmp_path, files)) == [
        prefix + "a -> b -> c -> a",
        prefix + "x -> y -> x",
    ]


def test_a_folder_holds_at_most_32_sources(tmp_path):
    assert faults(tmp_path, {f"src/base/{n}.{end}": "" for n in range(16) for end in "ch"}) == []
    assert faults(tmp_path, {"src/base/more.c": ""}) == [
        "src/base has 33 sources, and the limit is 32"
    ]


def test_a_new_folder_must_be_given_a_layer(tmp_path):
    assert faults(tmp_path, {"src/base/new/a.c": ""}) == [
        "src/base/new has no layer: give it a line in LAYERS"
    ]


def test_a_tree_without_sources_does_not_pass(tmp_path):
    assert faults(tmp_path, {}) == [f"{tmp_path} has no sources under src or clients/c"]
