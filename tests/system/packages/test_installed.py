"""The wheels and the tarball, installed outside the checkout and used."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
import zipfile
from pathlib import Path

import pytest

import recurd
from installing import ROOT, TIMEOUT_SECONDS, Place, packaging


@pytest.fixture(scope="module")
def newest(packages):
    with Place() as place:
        place.make_environment("newest")
        place.pip(packages.client, packages.server)
        yield place


def test_the_wheels_train_on_the_newest_python_with_nothing_on_path(newest):
    facts = newest.smoke()
    assert facts["python"].startswith("3.14.") and facts["private"] == "True"
    assert newest.bin.parent in Path(facts["client"]).parents
    assert newest.bin.parent in Path(facts["daemon"]).parents


def test_plain_keras_trains_on_the_wheels_with_no_framework(newest):
    program = """if True:
        import importlib.util, keras
        assert not any(map(importlib.util.find_spec, ["jax", "tensorflow", "torch"]))
        model = keras.Sequential([keras.layers.GRU(4), keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.05), "mse")
        x = keras.random.normal((64, 3, 1), seed=0).numpy()
        losses = model.fit(x, x[:, -1], epochs=20, verbose=0).history["loss"]
        print(keras.backend.backend(), losses[-1] < losses[0] / 10)"""
    choice = {"KERAS_BACKEND": "recurd", "KERAS_ALLOW_UNOFFICIAL_BACKEND": 1}
    assert newest.run(newest.bin / "python", "-c", program, **choice) == "recurd True\n"


def test_the_servers_wheel_gives_the_command(newest):
    on_path = {"PATH": f"{newest.bin}:{os.defpath}"}
    assert newest.run("recurd", "--version", **on_path) == f"recurd {recurd.__version__}\n"
    with newest.serving("recurd", **on_path) as process:
        # So signals and systemd's watchdog concern the daemon itself.
        assert json.loads(newest.run("recurd", "status", "--json", **on_path))["pid"] == process.pid


def test_its_tls_works_without_openssls_own_files(newest):
    newest.run(newest.bin / "recurd", "certificate", "localhost")
    flags = ["--listen", f"unix:{newest.directory}/tls.sock", "--listen", "127.0.0.1:0"]
    flags += ["--tls-cert", "server.pem", "--tls-key", "server.key", "--auth", "none"]
    with newest.serving(newest.bin / "recurd", flags=flags) as process:
        address = process.stdout.readline().split()[-1]
        said = newest.run(
            newest.bin / "recurd", "health", RECURD_ADDRESS=address, RECURD_CA="server.pem"
        )
    assert said == "serving\n"


def test_it_serves_metrics_with_a_library_of_its_own(newest):
    with newest.serving(newest.bin / "recurd", flags=["--http-listen", "127.0.0.1:0"]) as process:
        port = re.search(r"over HTTP.*127.0.0.1:(\d+)", newest.log.read_text())[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=TIMEOUT_SECONDS) as page:
            assert b"recurd_build_info" in page.read()
        maps = Path(f"/proc/{process.pid}/maps").read_text()
    for library in ("libmicrohttpd.so.12", "libgnutls.so.30"):
        assert f"/recurd_server/lib/recurd/{library}" in maps


@pytest.mark.fake_cuda
def test_it_has_the_cuda_back_end_and_takes_nvidias_wheels_from_beside_it(newest):
    """The fake CUDA's libraries lie where those wheels put theirs."""
    fake_cuda, driver = Path(os.environ["RECURD_FAKE_CUDA_DIR"]), newest.directory / "driver"
    [nvidia] = [each / "nvidia" for each in newest.bin.parent.glob("lib/python3.*/site-packages")]
    for directory, names in {
        driver: ["libcuda.so.1", "libfake_cuda_core.so"],
        nvidia / "cudnn/lib": ["libcudnn.so.9"],
        nvidia / "cublas/lib": ["libcublas.so.12", "libcublasLt.so.12"],
    }.items():
        directory.mkdir(parents=True)
        for name in names:
            shutil.copy(fake_cuda / name, directory)
    variables = {"LD_LIBRARY_PATH": driver, "RECURD_DEVICE": "cuda"}
    assert f"{nvidia}/cudnn/lib/libcudnn.so.9" in newest.run(
        newest.bin / "recurd", "doctor", **variables
    )
    facts = newest.smoke(**variables)
    assert facts["device"] == "cuda:0"
    assert f"{nvidia}/cublas/lib/libcublas.so.12" in facts["loaded"]

    # Other wheels of NVIDIA's do not hide libraries that are elsewhere.
    for library in nvidia.glob("*/lib/*"):
        library.rename(driver / library.name)
    assert f"{driver}/libcudnn.so.9" in newest.run(newest.bin / "recurd", "doctor", **variables)


def test_the_oldest_python_and_libraries_train_on_the_tarballs_daemon(packages, place):
    place.make_environment("oldest")
    place.pip(packages.client)
    program = place.untar(packages.tarball) / "bin/recurd"
    (place.directory / "link").symlink_to(program)
    with place.serving("./link"):
        facts = place.smoke()
    assert facts["daemon"] == str(program) and facts["private"] == "False"

    project = tomllib.loads((ROOT / "clients/python/pyproject.toml").read_text())["project"]
    facts |= {"grpcio": facts["grpc"], "protobuf": facts["google.protobuf"]}
    for floor in [*project["dependencies"], "python" + project["requires-python"]]:
        name, version = re.split("[>~]=", floor)
        assert f"{facts[name]}.".startswith(f"{version}."), floor


@pytest.mark.parametrize("order", ["before", "after"])
def test_the_client_works_beside_tensorflow(packages, place, order):
    zipfile.ZipFile(packages.client).extractall(place.directory)
    environment = place.environment | {"RECURD_BINARY": os.environ["RECURD_BINARY"]}
    said = subprocess.check_output(
        [sys.executable, "smoke.py", order],
        cwd=place.directory,
        env=environment,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert "tensorflow: 2." in said and f"client: {place.directory}/recurd/" in said


def test_tensorflow_is_not_imported_for_being_installed(connection, tmp_path):
    program = """if True:
        import sys, recurd
        from small_models import small_model, train
        train(model := small_model())
        for name in ("a.keras", "a.h5"):
            model.save(name), recurd.models.load_model(name)
        print("tensorflow" in sys.modules)"""
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "RECURD_ADDRESS": connection.address}
    command = [sys.executable, "-c", program]
    assert importlib.util.find_spec("tensorflow")
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables) == b"False\n"


WITH_PKG_CONFIG = """flags=$(in_core env PKG_CONFIG_LIBDIR="$0/lib/pkgconfig" \\
        pkg-config --cflags --libs recurd)
    in_core "$triple-gcc" "$0/share/doc/recurd/train.c" $flags -lm -o "$0/train" """
WITH_CMAKE = """cat >"$0/CMakeLists.txt" <<<'cmake_minimum_required(VERSION 3.22)
        project(train C)
        find_package(recurd REQUIRED)
        add_executable(train share/doc/recurd/train.c)
        target_link_libraries(train recurd::recurd m)'
    in_core cmake -S "$0" -B "$0" -G Ninja -DCMAKE_C_COMPILER="$triple-gcc" -DCMAKE_PREFIX_PATH="$0"
    in_core ninja -C "$0" """


@pytest.mark.parametrize("script", [WITH_PKG_CONFIG, WITH_CMAKE], ids=["pkg-config", "CMake"])
def test_the_c_example_builds_from_the_tarball_alone_and_learns(packages, place, script):
    prefix = place.untar(packages.tarball)
    packaging(script, prefix)
    with place.serving(prefix / "bin/recurd"):
        losses = re.findall(r"Epoch \d+: loss (\S+)", place.run(prefix / "train"))
    assert float(losses[0]) > 0.1 and float(losses[-1]) <= 5e-4
