"""The kit is packed from the current build, moved, and used where it lands."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from harness import ROOT
from recurd.v1.metrics_pb2 import DeviceMetrics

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
    (copy := kit.with_name("unpacked")).mkdir()
    shutil.unpack_archive(kit / "contents.tar.xz", copy, filter="tar")
    return copy


class Run:
    def __init__(self, kit, directory, *arguments, **environment):
        environment = {"PATH": os.defpath, "PYTHON": sys.executable, "OUT": "out"} | environment
        self.process = subprocess.run(
            [kit / "run", *arguments],
            cwd=directory,
            env=environment | {"HOME": str(directory)},
            capture_output=True,
            text=True,
        )
        out = directory / "out"
        assert sorted(each.name for each in out.iterdir()) == ["logs.tar.gz", "summary.md"]
        self.summary = (out / "summary.md").read_text()
        assert self.summary in self.process.stdout, self.process.stderr
        with tarfile.open(out / "logs.tar.gz") as logs:
            files = [each for each in logs if each.name.endswith(".log")]
            self.logs = {each.name: logs.extractfile(each).read().decode() for each in files}
        rows = self.summary.partition("## Results")[2].strip().splitlines()[2:]
        cells = [[cell.strip() for cell in row.split("|")[1:]] for row in rows]
        self.results = {f"{stage} {step}".strip(): result for stage, step, result, *_ in cells}


def run_on_fake_cuda(kit, directory, *arguments, **environment):
    fake = ["--fake-cuda", os.environ["RECURD_FAKE_CUDA_DIR"]]
    return Run(kit, directory, *fake, *arguments, **environment)


def repacked(kit, unpacked, directory, files):
    """A kit whose tests are only those files."""
    shutil.copytree(unpacked, directory / "contents", ignore=shutil.ignore_patterns("test_*.py"))
    for name, text in files.items():
        (directory / "contents/tests/integration" / name).write_text(text)
    # The kit goes by the archive's contents and not its name, and compressing would take long.
    pack = ["tar", "-cf", directory / "contents.tar.xz", "."]
    subprocess.run(pack, cwd=directory / "contents", check=True)
    shutil.copy(kit / "run", directory)
    return directory


def test_its_programs_need_nothing_from_outside_but_glibc(unpacked):
    for program in (unpacked / "bin").iterdir():
        listing = subprocess.check_output([shutil.which("ldd"), program], env={}, text=True)
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            assert path.startswith(str(unpacked)) or GLIBC.match(name), f"{name} => {path}"


def test_it_holds_no_links_and_nothing_of_the_fake_cuda(unpacked):
    assert not [path for path in unpacked.rglob("*") if path.is_symlink()]
    assert not [*unpacked.rglob("libcu*"), *unpacked.rglob("libfake_cuda*")]


def test_with_no_gpu_it_stops_at_once_and_names_the_cause(kit, tmp_path):
    # An empty file hides this machine's own driver, if it has one.
    (tmp_path / "libcuda.so.1").touch()
    run = Run(kit, tmp_path, "smoke", "bench", LD_LIBRARY_PATH=str(tmp_path))
    assert run.process.returncode == 1
    assert re.search("doctor failed: .*No NVIDIA driver was found.*Install NVIDIA", run.summary)
    assert run.results["smoke doctor"] == "FAILED" and run.results["bench"] == "NOT RUN"
    assert "smoke demo" not in run.results


def test_a_speedup_that_fails_is_found(kit, tmp_path):
    run = run_on_fake_cuda(kit, tmp_path, "smoke", RECURD_FAKE_CUDA_WRONG="persistent")
    assert "It passes without persistent. To go on, set RECURD_WITHOUT=persistent." in run.summary
    assert [step for step in run.results if run.results[step] == "passed"] == [
        "smoke without persistent"
    ]


def test_the_run_goes_on_without_the_speedup_that_failed(kit, tmp_path):
    faulty = {"RECURD_FAKE_CUDA_WRONG": "graph", "RECURD_WITHOUT": "replay"}
    run = run_on_fake_cuda(kit, tmp_path, "--time-scale", "10", "smoke", **faulty)
    assert run.process.returncode == 0, run.summary


def test_the_demo_runs_on_the_persistent_kernel_and_is_replayed(kit, tmp_path):
    run = run_on_fake_cuda(kit, tmp_path, "--time-scale", "10", "smoke")
    steps = ["doctor", "demo", "operations", "recurrent layers"]
    assert run.results == {f"smoke {step}": "passed" for step in steps}, run.summary
    assert run.process.returncode == 0
    assert run.summary.startswith("**This ran on the fake CUDA.")
    mapped = run.summary.partition("## Libraries mapped")[2].partition("##")[0]
    assert all(f"/fake-cuda/lib{name}.so" in mapped for name in ("cuda", "cudnn", "cublasLt"))
    calls, replayed = re.search(r"with (\d+) calls of cuDNN; (\d+) steps rep", run.summary).groups()
    assert int(calls) == 0 and int(replayed) > 6000


@pytest.mark.parametrize(
    ("changes", "shortfall"),
    [
        ({"cudnn_passes": 4}, "cuDNN ran in place of the persistent kernel"),
        ({"cudnn_fallbacks": 1}, "cuDNN refused a layer"),
        ({"plain_steps": 7000}, "too few steps were replayed"),
    ],
)
def test_a_demo_that_took_another_path_fails(monkeypatch, changes, shortfall):
    monkeypatch.syspath_prepend(ROOT / "tools/gpu-kit")
    sound = {"name": "cuda:0", "replayed_steps": 7000, "plain_steps": 5}
    shortfalls = importlib.import_module("kit.demo").shortfalls
    assert shortfalls(DeviceMetrics(**sound), 19, 33) == []
    assert shortfalls(DeviceMetrics(**sound | changes), 19, 33) == [shortfall]


def test_only_the_tests_of_the_gpu_are_chosen_and_keras_comes_first(unpacked):
    command = [sys.executable, "-m", "pytest", "-p", "kit.selection", "--collect-only", "-q"]
    command += ["-m", "not dev_only"]
    environment = {"PYTHONPATH": ".:clients/python:packages", "RECURD_TEST_DEVICES": "cuda"}
    environment["RECURD_KERAS_REFERENCE"] = "keras-reference.npz"
    listing = subprocess.check_output(command, cwd=unpacked, env=environment, text=True)
    chosen = [line for line in listing.splitlines() if "::" in line]
    assert all("cuda" in name or "real_gpu" in name for name in chosen)
    with_keras = ["against_keras.py" in name for name in chosen]
    assert with_keras == sorted(with_keras, reverse=True)
    assert with_keras.count(True) > 100 < with_keras.count(False)


HANGING = """
import time
def test_wrong(device): assert 2 + 2 == 5
def test_hangs(device): time.sleep(3600)
def test_hangs_too(device): time.sleep(3600)
"""


def test_a_stage_that_runs_out_of_time_keeps_each_traceback(kit, unpacked, tmp_path):
    kit = repacked(kit, unpacked, tmp_path, {"test_hanging.py": HANGING})
    pinned = tmp_path / "python"
    core = min(os.sched_getaffinity(0))
    pinned.write_text(f'#!/bin/sh\nexec taskset -c {core} {sys.executable} "$@"\n')
    pinned.chmod(0o755)
    run = run_on_fake_cuda(kit, tmp_path, "--time-scale", "0.2", "tests", PYTHON=str(pinned))
    assert run.results["tests sharing the GPU"] == "TIMED OUT"
    log = run.logs["logs/tests-sharing-the-GPU.log"]
    assert re.search(r"FAILURE OF \S*test_wrong.*?assert \(2 \+ 2\) == 5", log, re.DOTALL)
    assert re.search(r"FAILURE OF \S*test_hangs\[.*?time.sleep.*?Timeout", log, re.DOTALL)
    assert "test_hanging.py::test_hangs[cuda]" in run.summary


# It runs the program that follows its flags, and then prints rows in ncu's form.
FAKE_TOOL = """#!/bin/sh
while [ "${1#bin/}" = "$1" ]; do shift; done
"$@" || exit
echo '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"'
echo '"0","recurd_fill","gpu__time_duration.sum","ns","1,500"'
echo '"1","gemm<1, 2>","gpu__time_duration.sum","ns","9,000"'
echo '"2","recurd_fill","gpu__time_duration.sum","ns","2,000"'
"""


def test_the_tools_get_programs_that_run_and_a_missing_one_is_named(kit, tmp_path):
    (tmp_path / "ncu").write_text(FAKE_TOOL)
    (tmp_path / "ncu").chmod(0o755)
    path = f"{tmp_path}:{os.defpath}"
    if not shutil.which("compute-sanitizer", path=path):
        run = run_on_fake_cuda(kit, tmp_path, "sanitize", PATH=path)
        assert "| memcheck | FAILED | 0 | Cannot run compute-sanitizer" in run.summary
    shutil.copy(tmp_path / "ncu", tmp_path / "compute-sanitizer")
    run = run_on_fake_cuda(kit, tmp_path, "sanitize", PATH=path)
    assert list(run.results.values()) == ["passed"] * 5, run.summary
    assert "| gemm<1, 2> | 1 | 9.0 |\n| recurd_fill | 2 | 3.5 |\n| All | 3 | 12.5 |" in run.summary
