"""The fixtures, and the environment that they read.

RECURD_BINARY           the daemon to test
RECURD_TEST_DEVICES     some of cpu, fake_cuda, pocl, cuda (a real GPU) and opencl (the machine's
                        own driver); by default the first three
RECURD_FAKE_CUDA_DIR    the fake CUDA's libraries; required if it is among the devices
RECURD_KERAS_REFERENCE  what keras_oracle.py wrote; if unset, the tests run it
RECURD_ORACLE_PATH      where the Keras that it runs on is installed
RECURD_JUPYTER_PATH     where ipykernel and nbclient are, unless they are installed beside pytest
RECURD_MONITORING_PATH  directories that hold prometheus, promtool and grpcurl, before PATH
RECURD_TRIALS           "full" gives the memory trials their full sizes
RECURD_GUEST_FILES      QEMU, a kernel and busybox, for the full memory trials
"""

import os
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness", "keras_programs", "small_models", "trial", "wire")
pytest.register_assert_rewrite(
    "c_library", "example_programs", "lab_page", "onnx_files", "tutorial"
)

import recurd  # noqa: E402
from harness import ROOT, Daemon, device_flag, is_running, short_directory, wait_until  # noqa: E402
from lab import Lab  # noqa: E402
from recurd._transport import discovery  # noqa: E402
from trial import FULL, Measurements  # noqa: E402
from wire import Wire  # noqa: E402

os.environ["KERAS_HOME"] = str(ROOT / "build/keras-home")

DEVICES = os.environ.get("RECURD_TEST_DEVICES", "cpu,fake_cuda,pocl").split(",")
# A test is quick if it needs only the CPU and lies outside these folders. Every other test is slow.
# Neither part has the folders that pytest.ini leaves to suites of their own.
SLOW_FOLDERS = ("conformance/keras", "system")
PARTS = {
    "quick": "part: quick; ./dev test slow has system/, conformance/keras/ and the other devices",
    "slow": "part: slow; ./dev test python has the tests that need only the CPU",
}
# The files whose tests of a `device` also run on OpenCL.
ON_OPENCL = {
    *("test_against_keras", "test_training_against_keras", "test_device_memory", "test_parking"),
    "test_convolution_against_keras",
    *(
        "test_dropout",
        "test_holds",
        "test_totals",
        "test_microbatching",
        "test_tape",
        "test_tape_against_tensorflow",
    ),
}


def pytest_addoption(parser):
    parser.addoption("--part", choices=PARTS, help="run only the quick tests, or only the others")


def pytest_report_header(config):
    return PARTS.get(config.getoption("part"), [])


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line(
        "markers", "dev_only: needs more than numpy, grpcio, protobuf, pytest and PyTorch"
    )
    config.addinivalue_line("markers", "fake_cuda: runs only when the fake CUDA is a test device")
    config.addinivalue_line("markers", "not_on_fake_cuda: runs on every other test device")
    config.addinivalue_line("markers", "pocl: runs only when PoCL is a test device")
    config.addinivalue_line("markers", "real_gpu: runs only when cuda is a test device")
    config.addinivalue_line("markers", "whole_gpu: no other test may use a real GPU meanwhile")
    config.addinivalue_line("markers", "full_only: runs only with the full memory trials")
    config.addinivalue_line("markers", "as_root: needs root; left out for others, except in CI")


def pytest_generate_tests(metafunc):
    if "cuda_device" in metafunc.fixturenames:
        marks = {"fake_cuda": pytest.mark.dev_only, "cuda": ()}
        wanted = [pytest.param(each, marks=marks[each]) for each in DEVICES if each in marks]
        metafunc.parametrize("cuda_device", wanted)
    if "device" in metafunc.fixturenames:
        marks = dict.fromkeys(["fake_cuda", "pocl"], pytest.mark.dev_only)
        takes_opencl = metafunc.module.__name__ in ON_OPENCL
        devices = [each for each in DEVICES if takes_opencl or device_flag(each) != "opencl"]
        metafunc.parametrize("device", [pytest.param(d, marks=marks.get(d, ())) for d in devices])


def _is_in_a_quick_folder(path):
    place = path.relative_to(ROOT / "tests")
    return not any(place.is_relative_to(folder) for folder in SLOW_FOLDERS)


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _is_quick(item):
    devices = {_parameters(item).get(name, "cpu") for name in ("device", "cuda_device")}
    needs_a_gpu = any(map(item.get_closest_marker, ("fake_cuda", "pocl", "real_gpu")))
    return _is_in_a_quick_folder(item.path) and devices == {"cpu"} and not needs_a_gpu


def _applies_here(item):
    """Whether the devices, the user and the sizes of this run are those that it is meant for."""
    conditions = {
        "fake_cuda": "fake_cuda" in DEVICES,
        "not_on_fake_cuda": _parameters(item).get("device") != "fake_cuda",
        "pocl": "pocl" in DEVICES,
        "real_gpu": "cuda" in DEVICES,
        "full_only": FULL,
        "as_root": os.geteuid() == 0 or "CI" in os.environ,
    }
    return all(is_met for marker, is_met in conditions.items() if item.get_closest_marker(marker))


def pytest_ignore_collect(collection_path, config):
    """The slow folders may import what the quick tests' Python lacks."""
    if config.getoption("part") == "quick" and not _is_in_a_quick_folder(collection_path):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    part, chosen, others = config.getoption("part"), [], []
    for item in items:
        is_in_part = part is None or _is_quick(item) == (part == "quick")
        (chosen if is_in_part and _applies_here(item) else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    rows = [
        row
        for report in sorted(reports, key=lambda report: report.start)
        for name, row in report.user_properties
        if name == "measurement"
    ]
    if rows:
        terminalreporter.write_line("")
        for row in [["Trial", "Measure", "Figure", "Limit"], ["---"] * 4, *rows]:
            terminalreporter.write_line(f"| {' | '.join(row)} |")


@pytest.fixture
def measurements(record_property):
    return Measurements(record_property)


@pytest.fixture(scope="session", autouse=True)
def without_the_machines_opencl():
    """Its drivers would change what `auto` finds, and the memory that a worker takes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECURD_OPENCL_LIBRARY", "")
        yield


@pytest.fixture(autouse=True)
def without_signals_to_pid_0(monkeypatch):
    """That is the status's pid for a worker that has not started, and to kill the whole group."""

    def kill(pid, number, kill=os.kill):
        assert pid != 0, "no worker is running"
        kill(pid, number)

    monkeypatch.setattr(os, "kill", kill)


@pytest.fixture(autouse=True)
def runtime_dir(monkeypatch):
    """Hides this machine's own daemon from the test, and seeds it."""
    directory = short_directory()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(directory))
    monkeypatch.setenv("PYTHONPATH", str(Path(recurd.__file__).parent.parent), os.pathsep)
    monkeypatch.setenv("RECURD_MACHINE_SOCKET", str(directory / "machine" / "recurd.sock"))
    monkeypatch.setenv("XDG_STATE_HOME", str(directory / "state"))
    for setting in ("ADDRESS", "TOKEN", "CA", "CERT", "KEY", "STATE_DIR"):
        monkeypatch.delenv(f"RECURD_{setting}", raising=False)
    recurd.utils.clear_session(free_memory=False)
    recurd.utils.set_random_seed(0)
    yield directory
    if discovery._current:
        discovery._current.close()
    stop_daemon_started_for_jobs(directory)
    shutil.rmtree(directory)


def stop_daemon_started_for_jobs(runtime_dir):
    """The client starts one if a test submits while none is running, and it outlasts the test."""
    if not any(runtime_dir.glob("**/clients.lock")):
        return
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(runtime_dir / "recurd" / "recurd.sock")) != 0:
            return
        pid, _, _ = struct.unpack(
            "iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
    os.kill(pid, signal.SIGTERM)
    wait_until(lambda: not is_running(pid), "the daemon that was started for jobs has stopped")


@pytest.fixture
def over_grpc(monkeypatch):
    """The test's clients share no memory with a daemon. So they upload as distant ones do."""
    monkeypatch.setenv("RECURD_SHARED_MEMORY", "0")


@pytest.fixture
def make_daemon(request):
    """Makes daemons for one test. They are not yet started."""

    def make(*flags, **options):
        daemon = Daemon(*flags, **options)
        request.addfinalizer(daemon.dispose)
        return daemon

    return make


@pytest.fixture
def make_lab(make_daemon, request):
    """Starts daemons that also listen on a loopback port."""

    def make(*flags, **options):
        lab = Lab(make_daemon("--listen", "127.0.0.1:0", *flags, **options).start())
        request.addfinalizer(lab.close)
        return lab

    return make


@pytest.fixture(scope="session")
def shared_daemon(request):
    """Gives one daemon a device, for the tests that leave it as they found it."""
    daemons = {}

    def get(device):
        if device not in daemons:
            daemon = Daemon(device=device)
            request.addfinalizer(daemon.dispose)
            daemons[device] = daemon.start()
        return daemons[device]

    return get


@pytest.fixture
def daemon(request, shared_daemon):
    """The shared daemon of the test's `device`, or of the CPU if the test takes none."""
    device = request.getfixturevalue("device") if "device" in request.fixturenames else "cpu"
    yield shared_daemon(device)
    shared_daemon(device).finish_test()


@pytest.fixture
def connection(daemon):
    return daemon.connect()


@pytest.fixture
def wire(daemon):
    with Wire(daemon.address) as client:
        yield client
        client.delete_workspaces()
