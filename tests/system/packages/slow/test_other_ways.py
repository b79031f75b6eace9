"""Installations that build, or that fetch gigabytes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import recurd
from installing import ROOT, TOOLCHAIN


def test_pip_builds_a_daemon_from_a_git_url(place):
    """It takes what is committed. The toolchain is in reach for the build, and then no longer."""
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    place.make_environment("newest")
    place.pip(f"git+{ROOT.as_uri()}@{head}", offline=False)
    facts = place.smoke()
    assert facts["private"] == "True" and place.bin.parent in Path(facts["daemon"]).parents
    assert place.run(place.bin / "recurd", "--version") == f"recurd {recurd.__version__}\n"


def test_the_oldest_python_takes_the_client_alone_from_a_git_url(place):
    place.make_environment("oldest")
    place.pip("--no-deps", f"git+{ROOT.as_uri()}#subdirectory=clients/python", offline=False)
    [packages] = place.bin.parent.glob("lib/python3.11/site-packages")
    installed = {path.name for path in packages.iterdir()}
    assert installed == {"keras_recurd", "recurd", f"recurd-{recurd.__version__}.dist-info"}


@pytest.mark.parametrize("order", ["before", "after"])
def test_pip_puts_the_client_beside_tensorflow_2_16(packages, place, order):
    place.make_environment("oldest")
    place.pip("tensorflow-cpu==2.16.2", packages.client, packages.server, offline=False)
    assert place.smoke(order)["tensorflow"] == "2.16.2"


@pytest.mark.parametrize("major", [12, 13])
def test_the_daemon_loads_what_an_extra_brings(packages, place, major):
    """NVIDIA's own cuDNN and cuBLAS, with the fake CUDA's driver, on which they cannot compute."""
    place.make_environment("newest")
    place.pip(f"{packages.server}[cuda{major}]", offline=False)
    (place.directory / "driver").mkdir()
    for name in ("libcuda.so.1", "libfake_cuda_core.so"):
        shutil.copy(Path(os.environ["RECURD_FAKE_CUDA_DIR"], name), place.directory / "driver")
    variables = {"LD_LIBRARY_PATH": place.directory / "driver", "RECURD_FAKE_CUDA_DRIVER": "13000"}
    script = '"$0" doctor --device cuda --json; true'
    findings = json.loads(place.run("sh", "-c", script, place.bin / "recurd", **variables))
    said = {each["topic"]: each["statement"] for each in findings["findings"]}
    print(said)
    assert said["cudnn"].startswith(str(place.bin.parent)) and f"for CUDA {major}" in said["cudnn"]
    assert (
        said["cublas"].startswith(str(place.bin.parent)) and f"version {major}." in said["cublas"]
    )
    assert "sub-libraries" not in str(findings)


def test_the_tarball_trains_in_a_root_that_has_only_glibc_2_28(packages, place):
    place.make_environment("newest")
    place.pip(packages.client)
    root = place.directory / "root"
    [sysroot] = TOOLCHAIN.glob("core/*-conda-linux-gnu/sysroot")
    assert (sysroot / "lib64/libc-2.28.so").exists()
    (root / "lib64").mkdir(parents=True)
    for library in sysroot.glob("lib64/*.so.[0-9]"):
        shutil.copy(library, root / "lib64")
    place.untar(packages.tarball).rename(root / "recurd")
    script = """for each in proc sys dev; do mkdir root/$each; mount --rbind /$each root/$each; done
        exec unshare --root root /recurd/bin/recurd "$@" """
    flags = [
        "--listen",
        "unix:/recurd.sock",
        "--state-dir",
        "/state",
        "--http-listen",
        "127.0.0.1:0",
    ]
    with place.serving("sh", "-c", script, "sh", flags=flags):
        facts = place.smoke(RECURD_ADDRESS=f"unix:{root}/recurd.sock")
    assert f"{root}/lib64/libc.so.6" in facts["loaded"]
