"""Choosing an OpenCL device, and living with it. PoCL stands in for each kind of GPU, through
tests/support/c/fake_opencl_devices.c."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

import recurd
from harness import device_environment, device_flag, ledger
from recurd.layers import LSTM, Dense
from small_models import (
    assert_same_bits,
    assert_trains,
    model_with_all_kinds_of_state,
    small_data,
    small_model,
    train,
)
from test_faults import assert_goes_on_from_its_snapshot, saved_model, worker_of
from test_gpu_setup import AMD, doctor, fake_cuda_settings, pci_devices_with

pytestmark = [pytest.mark.pocl, pytest.mark.dev_only]

MIB = 2**20
INTEL = "0x8086"


@pytest.fixture
def fake_devices(tmp_path):
    """The environment of a machine with no CUDA GPU, no PCI devices, and such OpenCL devices."""

    def environment(**settings):
        layer = Path(os.environ["RECURD_FAKE_CUDA_DIR"], "libfake_opencl_devices.so")
        return (
            device_environment("pocl")
            | {"OPENCL_LAYERS": str(layer), "CUDA_VISIBLE_DEVICES": ""}
            | {"RECURD_PCI_DEVICES": str(tmp_path / "no PCI devices")}
            | {f"RECURD_FAKE_OPENCL_{name}": str(value) for name, value in settings.items()}
        )

    return environment


def statements(findings, topic):
    return [each["statement"] for each in findings if each["topic"] == topic]


def problems(findings):
    return [f"{each['statement']}. {each['remedy']}" for each in findings if each["is_problem"]]


@pytest.mark.parametrize(
    ("devices", "asked", "chosen"),
    [
        ("p", "auto", "cpu"),
        ("p", "opencl", "opencl:0 (not a GPU"),
        ("pob", "auto", "opencl:0"),
        ("pc", "OpenCL:1", "opencl:1 (not a GPU"),
    ],
)
def test_auto_takes_a_gpu_but_never_an_opencl_cpu(fake_devices, devices, asked, chosen):
    findings = doctor(fake_devices(DEVICES=devices), "--device", asked)
    [choice] = statements(findings, "device")
    assert choice.startswith(f"Using {chosen}")
    assert ("not a GPU" in choice) == ("not a GPU" in chosen)
    assert problems(findings) == []
    assert sum(each.startswith("opencl:") for each in statements(findings, "card")) == len(devices)


@pytest.mark.fake_cuda
@pytest.mark.parametrize(("gpus", "chosen"), [("8.0", "cuda:0"), ("3.7", "opencl:0")])
def test_auto_prefers_a_cuda_gpu_that_works(fake_devices, gpus, chosen):
    environment = fake_devices() | fake_cuda_settings(GPUS=gpus) | {"CUDA_VISIBLE_DEVICES": "0"}
    environment["LD_LIBRARY_PATH"] = os.environ["RECURD_FAKE_CUDA_DIR"]
    environment.pop("RECURD_CUDA_PATH", None)
    findings = doctor(environment)
    assert statements(findings, "device")[0].startswith(f"Using {chosen}")
    assert len(problems(findings)) == (chosen != "cuda:0")


# The GPU on the bus, what OpenCL shows, and a phrase of the cause and of the remedy.
SETUPS = {
    "AMD, no driver": (AMD, {"DEVICES": ""}, "has an AMD card", "mesa-opencl-icd"),
    "AMD, only PoCL": (AMD, {"DEVICES": "p"}, "No OpenCL driver shows a GPU", "mesa-opencl-icd"),
    "Rusticl not enabled": (
        AMD,
        {"DEVICES": "", "PLATFORM": "rusticl"},
        "Rusticl, is installed but shows no GPU",
        "Start recurd with RUSTICL_ENABLE=radeonsi",
    ),
    "Clover": (AMD, {"DEVICES": "o", "PLATFORM": "Clover"}, "older than 1.2", "not Clover"),
    "Intel, no driver": (INTEL, {"DEVICES": ""}, "has an Intel card", "intel-opencl-icd"),
    "wrong numbers": (AMD, {"IDLE": "recurd_product_total"}, "differ from the CPU", "Reinstall"),
    "broken compiler": (AMD, {"OPTIONS": "-Dfloat=@"}, "cannot compile the kernels", "Update"),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_a_gpu_that_cannot_be_used_is_explained(fake_devices, make_daemon, tmp_path, setup):
    vendor, settings, cause, remedy = SETUPS[setup]
    environment = fake_devices(**settings) | pci_devices_with(tmp_path, vendor)
    if "OPTIONS" in settings:
        environment["CACHE_DIRECTORY"] = str(tmp_path)
    findings = doctor(environment)
    [problem] = problems(findings)
    assert cause in problem and remedy in problem
    assert statements(findings, "device")[0].endswith("because no GPU can be used")
    if settings.get("DEVICES") != "p":
        refusal = make_daemon(device="pocl", environment=environment).refusal()
        assert cause.removesuffix("GPU") in refusal and remedy in refusal


def test_clients_are_warned_and_train_on_the_cpu(fake_devices, make_daemon, tmp_path):
    environment = fake_devices(DEVICES="") | pci_devices_with(tmp_path, AMD)
    daemon = make_daemon("--device", "auto", environment=environment).start()
    with pytest.warns(recurd.DeviceWarning, match=r"Using the CPU, because.*AMD.*RUSTICL_ENABLE"):
        daemon.connect()
        assert_trains()


def test_a_device_file_that_is_out_of_reach_is_named(fake_devices, tmp_path):
    environment = fake_devices(DEVICES="") | pci_devices_with(tmp_path, AMD)
    (tmp_path / "bus/0000:01:00.0/drm/renderD9999").mkdir(parents=True)
    [problem] = problems(doctor(environment))
    assert "/dev/dri/renderD9999 cannot be opened" in problem and "pass /dev/dri in" in problem


def test_built_in_graphics_without_a_driver_get_advice_but_no_warning(fake_devices, tmp_path):
    environment = fake_devices(DEVICES="") | pci_devices_with(tmp_path, INTEL)
    (tmp_path / "bus/0000:01:00.0").rename(tmp_path / "bus/0000:00:02.0")
    findings = doctor(environment)
    assert problems(findings) == []
    assert "Install Intel's OpenCL driver" in statements(findings, "card")[-1]


def test_the_loader_can_be_hidden_or_missing(fake_devices, tmp_path):
    environment = fake_devices() | pci_devices_with(tmp_path, AMD)
    hidden = doctor(environment | {"RECURD_OPENCL_LIBRARY": ""})
    assert problems(hidden) == []
    assert statements(hidden, "device")[0].startswith("Using cpu")
    [problem] = problems(doctor(environment | {"RECURD_OPENCL_LIBRARY": "/nowhere/libOpenCL.so"}))
    assert "Cannot load /nowhere/libOpenCL.so" in problem
    # An empty file hides the system's.
    (tmp_path / "libOpenCL.so.1").touch()
    del environment["RECURD_OPENCL_LIBRARY"]
    [problem] = problems(doctor(environment | {"LD_LIBRARY_PATH": str(tmp_path)}))
    assert "libOpenCL.so.1 cannot be loaded" in problem and "mesa-opencl-icd" in problem


@pytest.mark.parametrize(
    ("asked", "answer"),
    [("opencl:1", "no opencl:1"), ("opencl:", "opencl:N"), ("cpu:0", "opencl:N")],
)
def test_a_device_that_does_not_exist_is_refused(make_daemon, asked, answer):
    assert answer in make_daemon("--device", asked, device="pocl").refusal()


def test_the_gpus_of_one_driver_share_the_work(fake_devices, make_daemon):
    daemon = make_daemon("--device", "auto", environment=fake_devices(DEVICES="bcpc")).start()
    connection = daemon.connect()
    models = [small_model(), small_model()]
    assert train(models[0]) == train(models[1])
    devices = connection.status().devices
    assert [each.name for each in devices] == ["opencl:0", "opencl:1"]
    assert all(each.memory.used_bytes for each in devices)


def test_a_fault_replaces_the_worker(fake_devices, make_daemon, tmp_path):
    environment = fake_devices(FAULT=tmp_path / "fault")
    flags = ["--device", "auto", "--snapshot-interval", "100ms"]
    daemon = make_daemon(*flags, environment=environment).start()
    connection = daemon.connect()
    model = saved_model(daemon)
    worker = worker_of(connection)
    (tmp_path / "fault").touch()
    with pytest.raises(recurd.AbortedError, match=r"CL_EXEC_STATUS.*snapshot of training step 12"):
        train(model)
    assert_goes_on_from_its_snapshot(model)
    assert worker_of(connection) not in (0, worker)
    assert connection.status().devices[0].name == "opencl:0"


def test_a_gpu_that_another_program_fills_fails_one_request(fake_devices, make_daemon, tmp_path):
    free = tmp_path / "free"
    free.write_text(str(2048 * MIB))
    connection = make_daemon(device="pocl", environment=fake_devices(FREE=free)).start().connect()
    assert connection.status().devices[0].memory.limit_bytes == 1536 * MIB
    worker = worker_of(connection)
    large = recurd.Sequential([recurd.Input((3,)), Dense(2048), Dense(2048)])
    free.write_text(str(520 * MIB))
    with pytest.raises(recurd.ResourceExhaustedError, match="opencl:0 is full"):
        large.predict(np.zeros((1, 3)), verbose=0)
    assert_trains()
    free.write_text(str(2048 * MIB))
    assert large.predict(np.zeros((1, 3)), verbose=0).shape == (1, 2048)
    assert worker_of(connection) == worker


@pytest.mark.parametrize("growth", ["grow", "reserve"])
def test_no_buffer_is_larger_than_the_device_allows(fake_devices, make_daemon, daemon, growth):
    def losses():
        recurd.utils.set_random_seed(0)
        model = recurd.Sequential([recurd.Input((400, 1)), LSTM(8), Dense(1)])
        model.compile("adam", "mse")
        history = model.fit(*small_data(64, (400, 1)), batch_size=64, epochs=2, verbose=0)
        return history.history["loss"]

    daemon.connect()
    expected = losses()
    flags = ["--memory-growth", growth, "--device-memory", "30M"]
    make_daemon(
        *flags, device="pocl", environment=fake_devices(MAX_BUFFER=4 * MIB)
    ).start().connect()
    # The layer keeps 4.7 MiB for its gradient.
    np.testing.assert_allclose(losses(), expected, rtol=1e-4)
    large = recurd.Sequential([recurd.Input((1100,)), Dense(1000)])
    with pytest.raises(recurd.ResourceExhaustedError, match="largest buffer is 4"):
        large.predict(np.zeros((1, 1100)), verbose=0)


@pytest.mark.parametrize("kind", ["b", "c"], ids=["built in", "card"])
def test_only_memory_that_is_the_hosts_counts_against_its_budget(fake_devices, make_daemon, kind):
    connection = (
        make_daemon(device="pocl", environment=fake_devices(DEVICES=kind)).start().connect()
    )
    model = small_model()
    train(model)
    lines = ledger(connection)
    assert lines["device", "variables"] > 0
    assert lines.get(("host", "variables"), 0) == (kind == "b") * lines["device", "variables"]


def worker_bytes(connection):
    summary = Path(f"/proc/{worker_of(connection)}/smaps_rollup").read_text()
    return int(summary.partition("\nPss:")[2].split()[0]) * 1024


def test_the_worker_stays_within_what_the_ledger_has_for_it(make_daemon):
    connection = make_daemon("--host-memory", "512M", device="pocl").start().connect()
    # Of a size that malloc would learn to keep.
    for width in (2000, 1900, 1800, 1700):
        model = recurd.Sequential([recurd.Input((3000,)), Dense(width)])
        model.predict(np.zeros((1, 3000)), verbose=0)
        del model
        gc.collect()
        connection.leases.wait_for_deletions()
    assert_trains()
    assert worker_bytes(connection) < ledger(connection)["host", "processes"] - 64 * MIB


def test_drivers_that_were_loaded_in_vain_leave_with_their_worker(fake_devices, make_daemon):
    lines = []
    for library in ({"RECURD_OPENCL_LIBRARY": ""}, {}):
        environment = fake_devices(DEVICES="p") | library
        connection = make_daemon("--device", "auto", environment=environment).start().connect()
        connection.doctor()
        lines.append(ledger(connection)["host", "processes"])
        assert "pocl" not in Path(f"/proc/{worker_of(connection)}/maps").read_text()
    assert lines[1] == lines[0]


def test_the_compiler_needs_room_in_the_budget_until_the_kernels_are_kept(make_daemon, tmp_path):
    flags = ["--host-memory", "512M"]
    cold = make_daemon(*flags, device="pocl", environment={"CACHE_DIRECTORY": str(tmp_path)})
    assert "must be compiled once" in cold.refusal() and "--host-memory" in cold.log
    assert "They were read from" in make_daemon(*flags, device="pocl").start().log


def test_a_budget_too_small_for_any_driver_is_no_problem_without_a_gpu(fake_devices):
    findings = doctor(fake_devices(), "--host-memory", "96M")
    assert problems(findings) == []
    assert statements(findings, "device")[0].startswith("Using cpu")


@pytest.mark.fake_cuda
def test_a_run_moves_from_every_back_end_to_every_other(make_daemon):
    route = ["cpu", "pocl", "fake_cuda", "cpu", "fake_cuda", "pocl", "cpu"]
    daemon = make_daemon().start()
    connection = daemon.connect()
    staying, moving = model_with_all_kinds_of_state(), model_with_all_kinds_of_state()
    expected = train(staying, len(route))
    losses = train(moving, 1)
    for device in route[1:]:
        weights = moving.get_weights()
        daemon.stop()
        daemon.environment = device_environment(device)
        daemon.command[daemon.command.index("--device") + 1] = device_flag(device)
        daemon.start()
        assert_same_bits(moving.get_weights(), weights)
        assert connection.status().devices[0].name.startswith(device_flag(device))
        losses += train(moving, 1)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    for found, wanted in zip(moving.get_weights(), staying.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_long_sequence_is_handed_to_the_driver_in_parts(fake_devices, make_daemon, tmp_path):
    """A display's watchdog times whatever was submitted together."""
    flushes = tmp_path / "flushes"
    make_daemon(device="pocl", environment=fake_devices(FLUSHES=flushes)).start().connect()
    model = recurd.Sequential([recurd.Input((None, 1)), LSTM(2)])
    model.predict(np.ones((1, 4, 1)), verbose=0)
    flushes.write_text("")
    model.predict(np.ones((1, 40 * 512, 1)), verbose=0)
    assert len(flushes.read_text()) >= 40
