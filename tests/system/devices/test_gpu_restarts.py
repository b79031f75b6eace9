"""What fails as a GPU is opened costs only that feature, or for `auto` only that GPU."""

import os
import signal
from pathlib import Path

import pytest

import recurd
from harness import ledger, wait_until
from small_models import assert_trains, small_model, train
from test_gpu_setup import doctor, fake_cuda_settings

pytestmark = [pytest.mark.fake_cuda, pytest.mark.dev_only]

MIB = 2**20


def device_of(connection):
    return connection.status().devices[0]


def assert_works_without(make_daemon, name, cause, *flags, **settings):
    daemon = make_daemon(
        *flags, device="fake_cuda", environment=fake_cuda_settings(**settings)
    ).start()
    with pytest.warns(recurd.DeviceWarning) as shown:
        connection = daemon.connect()
        assert_trains()
    [warning] = [str(each.message) for each in shown]
    assert warning.startswith(f"{name} failed the self-check on cuda:0") and cause in warning
    assert device_of(connection).name == "cuda:0"
    [problem] = [each for each in doctor(daemon.environment, *flags) if each["is_problem"]]
    assert problem["statement"].startswith(name) and cause in problem["statement"]
    return daemon, connection


@pytest.mark.parametrize("growth", ["grow", "reserve"])
@pytest.mark.parametrize(
    "fault",
    [
        "cuMemCreate:1+:2",
        "cuMemCreate:1+:801",
        "cuMemMap:1+:1",
        "cuMemSetAccess:1+:999",
        "cuMemAddressReserve:1+:2",
        "cuMemGetAllocationGranularity:1+:801",
    ],
)
def test_plain_allocations_take_over_from_virtual_memory(make_daemon, fault, growth):
    flags = ["--memory-growth", growth, "--device-memory", "64M"]
    cause = "pages" if "Granularity" in fault else fault.partition(":")[0]
    assert_works_without(make_daemon, "Virtual memory", cause, *flags, FAULT=fault)


def test_a_driver_with_few_addresses_is_asked_for_fewer(make_daemon):
    daemon = make_daemon(device="fake_cuda", environment=fake_cuda_settings(ADDRESSES=4096 * MIB))
    assert not device_of(daemon.start().connect()).warnings
    assert_trains()
    assert_works_without(make_daemon, "Virtual memory", "cuMemAddressReserve", ADDRESSES=1024 * MIB)


def test_virtual_memory_that_fails_later_fails_no_model(make_daemon, tmp_path):
    daemon = make_daemon(
        device="fake_cuda", environment=fake_cuda_settings(FAULT_FILE=tmp_path / "f")
    )
    daemon.start().connect()
    (tmp_path / "f").write_text("cuMemCreate:1+:801\n")
    expected = train(small_model())
    model = recurd.Sequential([recurd.Input((1000,)), recurd.layers.Dense(1000)])
    model.predict_on_batch(recurd.ops.zeros((1, 1000)))
    assert train(small_model()) == expected
    assert daemon.log.count("Plain allocations are used where virtual memory fails") == 1


def test_virtual_memory_can_be_done_without(make_daemon):
    never = fake_cuda_settings(FAULT="cuMemAddressReserve:1+:700")
    daemon = make_daemon("--without", "virtual-memory", device="fake_cuda", environment=never)
    assert not device_of(daemon.start().connect()).warnings
    assert_trains()


@pytest.mark.parametrize("asked", ["cuda", "auto"])
@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("Graph replay", "cuGraphLaunch:1+:700", "CUDA_ERROR_ILLEGAL_ADDRESS"),
        ("Virtual memory", "cuMemMap:1+:719", "CUDA_ERROR_LAUNCH_FAILED"),
        ("Graph replay", "cuGraphLaunch:1:hang", "it crashed or hung"),
    ],
)
def test_a_speedup_that_ruins_the_gpu_is_named_and_left_out(make_daemon, asked, name, fault, cause):
    flags = ["--device", asked, "--hang-timeout", "8s"]
    daemon, _ = assert_works_without(make_daemon, name, cause, *flags, FAULT=fault)
    assert daemon.log.count("so another worker is started") == 1


def test_two_such_speedups_stay_off_for_later_workers(make_daemon):
    faults = fake_cuda_settings(FAULT="cuGraphLaunch:1+:700,cuMemMap:1+:700")
    daemon = make_daemon("--idle-release", "300ms", device="fake_cuda", environment=faults).start()
    with pytest.warns(recurd.DeviceWarning):
        connection = daemon.connect()
        wait_until(lambda: not device_of(connection).worker_pid, "the worker has gone")
        assert_trains()
    assert len(device_of(connection).warnings) == 2
    assert daemon.log.count("so another worker is started") == 2


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_auto_gives_the_cpu_the_whole_of_a_budget_that_the_libraries_would_fill(make_daemon):
    large = fake_cuda_settings(HOST_MEMORY=700 * MIB)
    flags = ["--device", "auto", "--host-memory", "860M"]
    daemon = make_daemon(*flags, device="fake_cuda", environment=large).start()
    with pytest.warns(recurd.DeviceWarning, match="Using the CPU.*libraries have taken 7"):
        connection = daemon.connect()
        assert_trains()
    assert ledger(connection)["host", "processes"] == 64 * MIB
    assert resident_bytes(device_of(connection).worker_pid) < 32 * MIB
    findings = doctor(daemon.environment, *flags)
    assert [each["topic"] for each in findings if each["is_problem"]] == ["card"]
    assert any(each["statement"].startswith("Using cpu") for each in findings)


def test_auto_tries_the_gpu_again_with_its_next_worker(make_daemon, tmp_path):
    (tmp_path / "held").write_text(str(4096 * MIB - 560 * MIB))
    settings = fake_cuda_settings(HOST_MEMORY=50 * MIB, OCCUPIED=tmp_path / "held")
    daemon = make_daemon("--device", "auto", device="fake_cuda", environment=settings).start()
    (tmp_path / "held").write_text(str(4096 * MIB - 516 * MIB))
    connection = daemon.connect()
    with pytest.warns(recurd.DeviceWarning, match="Using the CPU"):
        assert_trains()
    assert "so another worker is started" in daemon.log
    (tmp_path / "held").write_text("0")
    connection.leases.wait_for_deletions()
    os.kill(device_of(connection).worker_pid, signal.SIGKILL)
    wait_until(lambda: not device_of(connection).worker_pid, "the worker has gone")
    connection.doctor()
    assert device_of(connection).name == "cuda:0"


def test_a_driver_that_hangs_leaves_auto_the_cpu_and_doctor_an_answer(make_daemon):
    hangs = fake_cuda_settings(FAULT="cuInit:1:hang")
    flags = ["--hang-timeout", "3s"]
    daemon = make_daemon("--device", "auto", *flags, device="fake_cuda", environment=hangs).start()
    with pytest.warns(recurd.DeviceWarning, match="Using the CPU.*crashed or hung"):
        daemon.connect()
        assert_trains()
    findings = doctor(daemon.environment, "--device", "cuda", *flags)
    [problem] = [each["statement"] for each in findings if each["is_problem"]]
    assert "crashed or hung" in problem
