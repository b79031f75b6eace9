"""Each way in which a GPU's set-up goes wrong explains itself, and `auto` lives on."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import recurd
from harness import binary
from small_models import assert_trains, small_data, small_model, train

ALL_LIBRARIES = {"libcudnn.so.9": "libcudnn.so.9", "libcublas.so.12": "libcublas.so.12"}
LT = "libcublasLt.so.12"
NVIDIA, AMD = "0x10de", "0x1002"

# What is wrong: the fake CUDA's settings, the libraries installed, a phrase of cause and of remedy.
SETUPS = {
    "old driver": ({"DRIVER": "11040"}, ALL_LIBRARIES, "supports CUDA 11.4", "driver 525"),
    "no cuDNN": ({}, {}, "libcudnn.so.9 was not found", "pip install"),
    "cuDNN 8": ({}, {"libcudnn.so.8": "libcudnn.so.9"}, "libcudnn.so.8 was found", "pip install"),
    "no sub-library": ({"NO_SUBLIBRARY": "1"}, ALL_LIBRARIES, "sub-libraries", "libcudnn_adv"),
    "mixed majors": (
        {"DRIVER": "13000", "CUDNN_CUDA": "13000"},
        ALL_LIBRARIES,
        "libcublas.so.12 was found, but cuDNN is built for CUDA 13",
        "pip install",
    ),
    "cuDNN newer than the driver": (
        {"CUDNN_CUDA": "13000"},
        ALL_LIBRARIES,
        "is built for CUDA 13",
        "nvidia-cudnn-cu12",
    ),
    "Pascal with cuDNN 9.11": (
        {"GPUS": "6.1", "CUDNN": "91100"},
        ALL_LIBRARIES,
        "cuDNN 9.11 for CUDA 12 does not support compute capability 6.1",
        "<9.11",
    ),
    "K80": ({"GPUS": "3.7"}, ALL_LIBRARIES, "compute capability 3.7", "newer card"),
    "wrong numbers": ({"WRONG": "sgemm"}, ALL_LIBRARIES, "differ from the CPU", "Reinstall"),
}


def on_fake_cuda(test):
    return pytest.mark.fake_cuda(pytest.mark.dev_only(test))


def fake_cuda_settings(**settings):
    return {f"RECURD_FAKE_CUDA_{name}": str(value) for name, value in settings.items()}


def install(directory, libraries):
    directory.mkdir(parents=True, exist_ok=True)
    for name, source in libraries.items():
        shutil.copy(Path(os.environ["RECURD_FAKE_CUDA_DIR"], source), directory / name)
    return str(directory)


def pci_devices_with(directory, vendor):
    gpu = directory / "bus" / "0000:01:00.0"
    gpu.mkdir(parents=True)
    (gpu / "vendor").write_text(vendor + "\n")
    (gpu / "class").write_text("0x030000\n")
    return {"RECURD_PCI_DEVICES": str(gpu.parent)}


def doctor(environment, *flags):
    command = [binary(), "doctor", "--json", *flags]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    findings = json.loads(run.stdout)["findings"]
    assert run.returncode == any(finding["is_problem"] for finding in findings)
    return findings


def assert_explained(make_daemon, capsys, cause, remedy, **options):
    refusing = make_daemon("--device", "cuda", **options)
    assert cause in refusing.refusal()
    assert remedy in refusing.log

    daemon = make_daemon("--device", "auto", **options).start()
    connection = daemon.connect()
    with pytest.warns(recurd.DeviceWarning, match="Using the CPU") as shown:
        small_model().fit(*small_data())
    [warning] = shown
    assert cause in str(warning.message)
    assert remedy in str(warning.message)
    assert "/step on cpu" in capsys.readouterr().out

    [asked] = [finding for finding in connection.doctor() if finding.is_problem]
    [printed] = [finding for finding in doctor(daemon.environment) if finding["is_problem"]]
    assert (asked.statement, asked.remedy) == (printed["statement"], printed["remedy"])
    assert cause in asked.statement
    assert remedy in asked.remedy


@on_fake_cuda
@pytest.mark.parametrize("setup", SETUPS)
def test_a_broken_setup_is_explained(make_daemon, capsys, tmp_path, setup):
    settings, libraries, cause, remedy = SETUPS[setup]
    environment = fake_cuda_settings(**settings) | {
        "RECURD_CUDA_PATH": install(tmp_path, libraries)
    }
    assert_explained(
        make_daemon, capsys, cause, remedy, device="fake_cuda", environment=environment
    )


@on_fake_cuda
@pytest.mark.parametrize("free_mib", [1, 44], ids=["no room for a context", "nor for cuDNN"])
def test_a_gpu_that_is_full_before_the_start(make_daemon, capsys, tmp_path, free_mib):
    (tmp_path / "held").write_text(str(4 * 2**30 - free_mib * 2**20))
    environment = fake_cuda_settings(OCCUPIED=tmp_path / "held")
    cause, remedy = "holds 4.0 GiB", "other programs"
    assert_explained(
        make_daemon, capsys, cause, remedy, device="fake_cuda", environment=environment
    )


@pytest.mark.real_gpu
def test_a_real_gpu_without_cudnn(make_daemon, capsys, tmp_path):
    environment = {"RECURD_CUDA_PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}
    cause, remedy = "libcudnn.so.9 was not found", "pip install"
    assert_explained(make_daemon, capsys, cause, remedy, device="cuda", environment=environment)


def test_a_gpu_without_a_driver(make_daemon, capsys, tmp_path, monkeypatch):
    # An empty file hides this machine's own driver, if it has one.
    (tmp_path / "libcuda.so.1").touch()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    environment = pci_devices_with(tmp_path, NVIDIA) | {"LD_LIBRARY_PATH": str(tmp_path)}
    cause, remedy = "No NVIDIA driver was found", "Install NVIDIA's driver"
    assert_explained(make_daemon, capsys, cause, remedy, environment=environment)

    environment |= pci_devices_with(tmp_path / "another", AMD)
    refusal = make_daemon("--device", "cuda", environment=environment).refusal()
    assert "AMD card" in refusal and "--device opencl" in refusal


@on_fake_cuda
def test_having_no_gpu_is_said_but_is_no_problem(make_daemon, tmp_path):
    environment = fake_cuda_settings(GPUS="") | pci_devices_with(tmp_path, "0x8086")
    daemon = make_daemon("--device", "auto", device="fake_cuda", environment=environment).start()
    connection = daemon.connect()
    assert_trains()
    assert not connection.status().devices[0].warnings
    assert "because no GPU was found" in daemon.log


@on_fake_cuda
@pytest.mark.parametrize("release", [13, 0])
@pytest.mark.parametrize("variable", ["RECURD_CUDA_PATH", "LD_LIBRARY_PATH"])
def test_a_cudnn_that_cannot_serve_does_not_spoil_the_next(tmp_path, release, variable):
    fake_cuda = Path(os.environ["RECURD_FAKE_CUDA_DIR"])
    bad, good = (
        install(
            tmp_path / name,
            ALL_LIBRARIES | {"libcudnn_graph.so.9": f"graph-{number}/libcudnn_graph.so.9"},
        )
        for name, number in [("bad", release), ("good", 12)]
    )
    environment = {"RECURD_CUDA_PATH": good, "LD_LIBRARY_PATH": str(fake_cuda)}
    environment[variable] = f"{bad}:{environment[variable]}"
    found = {each["topic"]: each["statement"] for each in doctor(environment, "--device", "cuda")}
    assert found["cudnn"].startswith(good) and found["cudnn"].endswith("for CUDA 12")
    assert found["device"].startswith("Using cuda:0")


def printed(environment, *flags):
    """What `doctor` says of a GPU that works, by topic."""
    found = {}
    for each in doctor(environment, "--device", "cuda", *flags):
        assert not each["is_problem"], each
        found[each["topic"]] = f"{found.get(each['topic'], '')} {each['statement']}".strip()
    return found


@on_fake_cuda
def test_each_library_gets_the_parts_that_lie_beside_it(tmp_path):
    parts = ["libcudnn_graph.so.9", "libcudnn_engines_precompiled.so.9"]
    own = {name: f"graph-12/{name}" for name in parts} | {LT: LT}
    other = {name: f"graph-13/{name}" for name in parts} | {LT: f"other-lt/{LT}"}
    good = install(tmp_path / "a [good] one", ALL_LIBRARIES | own)
    path = f"{install(tmp_path / 'other', other)}:{os.environ['RECURD_FAKE_CUDA_DIR']}"
    found = printed({"RECURD_CUDA_PATH": good, "LD_LIBRARY_PATH": path})
    assert f"{good}/{LT}, version 12.9.0" in found["cublas"]


@on_fake_cuda
def test_a_cublas_that_is_bound_to_another_release_is_refused(make_daemon, capsys, tmp_path):
    libraries = install(tmp_path, ALL_LIBRARIES | {LT: f"other-lt/{LT}"})
    cause, remedy = "cuBLAS 12.9.0 is bound to cuBLASLt 12.4.0", "Reinstall cuBLAS"
    environment = {"RECURD_CUDA_PATH": libraries}
    assert_explained(
        make_daemon, capsys, cause, remedy, device="fake_cuda", environment=environment
    )


@on_fake_cuda
def test_a_cudnn_that_hangs_as_it_loads_is_passed_over(tmp_path):
    graph = {"libcudnn_graph.so.9": "graph-1/libcudnn_graph.so.9"}
    bad = install(tmp_path / "bad", ALL_LIBRARIES | graph)
    good = install(tmp_path / "good", ALL_LIBRARIES)
    environment = {"LD_LIBRARY_PATH": os.environ["RECURD_FAKE_CUDA_DIR"]}
    found = printed(environment | {"RECURD_CUDA_PATH": f"{bad}:{good}"}, "--hang-timeout", "6s")
    assert found["cudnn"].startswith(good)
    alone = doctor(environment | {"RECURD_CUDA_PATH": bad}, "--hang-timeout", "4s")
    [problem] = [each["statement"] for each in alone if each["is_problem"]]
    assert "did not load within 2" in problem


@on_fake_cuda
def test_the_driver_and_nvml_are_found_in_the_folder_of_wsl(tmp_path):
    fake_cuda = os.environ["RECURD_FAKE_CUDA_DIR"]
    (tmp_path / "held").write_text(str(2**30))
    environment = {"RECURD_WSL_LIBRARIES": fake_cuda, "RECURD_CUDA_PATH": fake_cuda}
    found = printed(environment | fake_cuda_settings(OCCUPIED=tmp_path / "held"))
    assert "process 4242" in found["device memory"]


@on_fake_cuda
def test_a_gpu_without_tf32_says_so():
    environment = {"LD_LIBRARY_PATH": os.environ["RECURD_FAKE_CUDA_DIR"]}
    assert "TF32 ran" in printed(environment, "--tf32")["self-check"]
    found = printed(environment | fake_cuda_settings(GPUS="7.5"), "--tf32")
    assert "has no TF32" in found["card"] and "TF32" not in found["self-check"]


def test_doctor_does_not_say_ok_of_a_driver_that_is_absent(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    environment = {"LD_LIBRARY_PATH": str(tmp_path), "RECURD_OPENCL_LIBRARY": ""}
    environment |= pci_devices_with(tmp_path, "0x1234")
    said = subprocess.check_output([binary(), "doctor"], env=environment, text=True)
    verdicts = {line.split()[1]: line.split()[0] for line in said.splitlines()}
    assert verdicts == {"card": "none", "device": "ok", "host": "ok"}
    assert "none     card           No NVIDIA driver was found" in said


@on_fake_cuda
@pytest.mark.parametrize("place", ["lib", "lib/python3.12/site-packages/nvidia"])
def test_libraries_are_found_in_an_environment_on_path(tmp_path, place):
    fake_cuda = Path(os.environ["RECURD_FAKE_CUDA_DIR"])
    driver = {
        each.name: each.name for each in fake_cuda.glob("lib*") if each.name not in ALL_LIBRARIES
    }
    (tmp_path / "bin").mkdir()
    for name, package in [("libcudnn.so.9", "cudnn"), ("libcublas.so.12", "cublas")]:
        install(tmp_path / place / ("" if place == "lib" else f"{package}/lib"), {name: name})
    environment = {
        "LD_LIBRARY_PATH": install(tmp_path / "driver", driver),
        "PATH": f"{tmp_path}/bin",
    }
    found = {each["topic"]: each["statement"] for each in doctor(environment, "--device", "cuda")}
    assert found["device"].startswith("Using cuda:0")
    assert found["cudnn"].startswith(str(tmp_path))
    assert found["cublas"].startswith(str(tmp_path))


def test_doctor_describes_a_sound_machine(daemon, connection, device):
    findings = connection.doctor()
    assert [finding.statement for finding in findings if finding.is_problem] == []
    topics = {"device", "host memory"}
    if device != "cpu":
        topics |= {"driver", "card", "cudnn", "cublas", "self-check", "worker", "device memory"}
    assert {finding.topic for finding in findings} == topics
    flags = ["--device", "cpu" if device == "cpu" else "cuda", "--host-memory", "1G"]
    printed = {each["topic"]: each["statement"] for each in doctor(daemon.environment, *flags)}
    assert printed.keys() == topics
    assert printed["host memory"] == "The budget is 1.0 GiB, which is --host-memory"


@on_fake_cuda
@pytest.mark.parametrize(
    ("wrong", "name", "switch"),
    [("graph", "Graph replay", "replay"), ("persistent", "persistent kernel", "persistent")],
)
def test_work_goes_on_without_a_wrong_speedup(make_daemon, wrong, name, switch):
    options = {"device": "fake_cuda", "environment": fake_cuda_settings(WRONG=wrong)}
    with pytest.warns(recurd.DeviceWarning, match=f"{name} failed the self-check"):
        make_daemon(**options).start().connect()
    assert_trains()
    connection = make_daemon("--without", switch, **options).start().connect()
    assert not connection.status().devices[0].warnings


def devices_in_use(connection):
    return [each.name for each in connection.status().devices if each.memory.used_bytes]


@on_fake_cuda
def test_work_is_spread_over_the_gpus_that_can_be_used(make_daemon):
    environment = fake_cuda_settings(GPUS="3.7,8.0,3.5,8.6")
    with pytest.warns(recurd.DeviceWarning):
        connection = make_daemon(device="fake_cuda", environment=environment).start().connect()
    models = [small_model(), small_model()]
    for model in models:
        first, *_, last = train(model, epochs=5)
        assert last < first
    assert devices_in_use(connection) == ["cuda:1", "cuda:3"]
    assert len({each.worker_pid for each in connection.status().devices}) == 2


@on_fake_cuda
def test_only_visible_gpus_are_used(make_daemon):
    environment = fake_cuda_settings(GPUS="8.0,8.6:2147483648") | {"CUDA_VISIBLE_DEVICES": "1"}
    connection = make_daemon(device="fake_cuda", environment=environment).start().connect()
    [device] = connection.status().devices
    assert 2**30 < device.memory.limit_bytes < 2**31


@on_fake_cuda
def test_work_for_a_gpu_that_cannot_start_goes_to_the_first(make_daemon, tmp_path):
    environment = fake_cuda_settings(GPUS="8.0,8.0", OCCUPIED=tmp_path / "held")
    daemon = make_daemon(device="fake_cuda", environment=environment).start()
    connection = daemon.connect()
    first = small_model()
    first.fit(*small_data(), verbose=0)
    (tmp_path / "held").write_text(str(4 * 2**30 - 2**20))
    workspace = connection._service().create_workspace(
        recurd.v1.service_pb2.CreateWorkspaceRequest()
    )
    assert workspace.workspace.id
    assert "failed on cuda:1" in daemon.log
    assert devices_in_use(connection) == ["cuda:0"]
