"""The kit is packed from the current build, moved, and used where it lands."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util)\.so")


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kit")
    # `true` takes Python's place: Keras's reference values are slow to make, and not used here.
    script = """set -euo pipefail
        for part in toolchain build bundle gpu-kit; do source tools/$part.sh; done
        pack_gpu_kit "$0" true"""
    subprocess.run(["bash", "-c", script, directory / "packed"], cwd=ROOT, check=True)
    return (directory / "packed").rename(directory / "moved")


@pytest.fixture(scope="module")
def unpacked(kit):
    copy = shutil.copytree(kit, kit.with_name("unpacked"), symlinks=True)
    subprocess.run(["tar", "-xzf", "programs.tar.gz"], cwd=copy, check=True)
    return copy


def test_its_programs_need_nothing_from_outside_but_glibc(unpacked):
    for program in (unpacked / "bin").iterdir():
        listing = subprocess.check_output([shutil.which("ldd"), program], env={}, text=True)
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            assert path.startswith(str(unpacked)) or GLIBC.match(name), f"{name} => {path}"


def test_it_holds_no_links_and_nothing_of_the_stand_in(unpacked):
    assert not [path for path in unpacked.rglob("*") if path.is_symlink()]
    assert not [*unpacked.rglob("libcu*"), *unpacked.rglob("libstandin*")]


def test_its_run_carries_on_after_failures_and_ends_in_a_table(kit, unpacked, tmp_path):
    kit = shutil.copytree(kit, tmp_path / "kit")
    shutil.rmtree(kit / "tests/python")
    repack = ["tar", "-czf", kit / "programs.tar.gz", "--exclude", "test_backends", "bin", "lib"]
    subprocess.run(repack, cwd=unpacked, check=True)
    (kit / "bench/__main__.py").write_text("print('reached')")
    result = subprocess.run(
        [kit / "run", "--device", "cpu", "--out", "logs"],
        cwd=tmp_path,
        env={"PATH": os.defpath, "PYTHON": sys.executable, "HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    summary = (tmp_path / "logs/summary.md").read_text()
    assert summary in result.stdout
    assert dict(re.findall(r"^\| ([a-z]+) \| (\w+)", summary, re.MULTILINE)) == {
        "machine": "passed",
        "daemon": "passed",
        "backends": "FAILED",
        "recurrent": "passed",
        "flood": "FAILED",
        "tests": "FAILED",
        "bench": "passed",
    }


@pytest.mark.parametrize(
    ("flag", "listing", "has_cuda", "has_opencl"),
    [
        ("cuda", "opencl:0 is a card", True, True),
        ("cuda", "No OpenCL driver was found", True, False),
        ("opencl", "No OpenCL driver was found", False, True),
    ],
)
def test_it_runs_opencl_where_there_is_a_driver(tmp_path, flag, listing, has_cuda, has_opencl):
    """Its programs are replaced by ones that only print the doctor's listing."""
    (tmp_path / "bin").mkdir()
    for name in ("recurd", "test_backends", "test_recurrent"):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho {listing}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (kit := tmp_path / "kit").mkdir()
    subprocess.run(["tar", "-czf", kit / "programs.tar.gz", "bin"], cwd=tmp_path, check=True)
    command = [shutil.copy(ROOT / "tools/gpu-kit/run", kit), "--device", flag, "--out", "logs"]
    environment = {"PATH": os.defpath, "PYTHON": "true"}
    table = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    stages = re.findall(r"^\| ([a-z-]+) \| passed", table, re.MULTILINE)
    assert ("backends" in stages, "opencl-backends" in stages) == (has_cuda, has_opencl)
