"""The images, built from dist/, and the manifests run on them. `./dev test image` runs this."""

import json
import os
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest

from harness import wait_until
from images import Images
from local_pod import Container, LocalPod
from recipes import SLOW_SECONDS, manifest
from recurd import __version__

pytestmark = pytest.mark.dev_only

TARGETS = {
    f"recurd:{__version__}-cuda": "cuda",
    f"recurd-client:{__version__}": "client",
    f"recurd-notebook:{__version__}": "notebook",
}
FIT = """
import recurd
model = recurd.Sequential([recurd.Input((2, 1)), recurd.layers.LSTM(2)])
model.compile("adam", "mse")
first, *_, last = model.fit([[[1.0], [2.0]]], [[1.0, 1.0]], epochs=3).history["loss"]
assert last < first
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    images = Images(directory)
    try:
        images.make_bases()
        yield images
    finally:
        images.unmount()
        shutil.rmtree(directory)


@pytest.fixture
def fake_cuda(tmp_path):
    """A copy that any user can read."""
    return shutil.copytree(os.environ["RECURD_FAKE_CUDA_DIR"], tmp_path / "fake_cuda")


def volumes(image, directory):
    """As an engine makes them: like the image's own directories."""
    mounts = {path: directory / path.replace("/", "_") for path in image.config["Volumes"]}
    for path, source in mounts.items():
        subprocess.run(["cp", "-a", image.root + path, source], check=True)
    return mounts


def run(image, words, mounts, **environment):
    return subprocess.run(
        image.command(words, mounts),
        env=image.environment | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=SLOW_SECONDS,
        check=False,
    )


def test_the_cpu_image_serves_as_process_1_without_root_or_a_writable_root(images, tmp_path):
    image, client = images.get("cpu"), images.get("client")
    mounts, check = volumes(image, tmp_path), image.config["Healthcheck"]["Test"][1:]
    assert "Read-only file system" in run(image, ["touch", "/tmp/file"], mounts).stdout
    assert run(image, check, mounts).returncode == 1
    command = image.command(image.config["Entrypoint"] + image.config["Cmd"], mounts, as_pid_1=True)
    with subprocess.Popen(command, env=image.environment) as parent:
        try:
            wait_until(lambda: run(image, check, mounts).returncode == 0, "it is healthy")
            pid = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
            status = Path(f"/proc/{pid}/status").read_text()
            assert f"NSpid:\t{pid}\t1\n" in status and "Uid:\t10001\t" in status
            assert "CapEff:\t0000000000000000" in status
            trained = run(client, ["python", "-c", FIT], {"/run/recurd": mounts["/run/recurd"]})
            assert trained.returncode == 0, trained.stdout
            os.kill(pid, signal.SIGTERM)
            assert parent.wait(SLOW_SECONDS) == 0
        finally:
            parent.kill()


def test_the_cuda_image_needs_a_driver_and_finds_its_own_libraries(images, fake_cuda, tmp_path):
    image = images.get("cuda")
    mounts = volumes(image, tmp_path)
    refusal = run(image, image.config["Entrypoint"] + image.config["Cmd"], mounts)
    assert refusal.returncode == 1 and "libcuda.so.1" in refusal.stdout
    for library in [*fake_cuda.glob("libcudnn*"), *fake_cuda.glob("libcublas*")]:
        library.unlink()
    mounts["/driver"] = fake_cuda
    said = run(image, ["recurd", "doctor"], mounts, LD_LIBRARY_PATH="/driver").stdout
    print(said)
    assert "/opt/cuda/nvidia/cudnn/lib/libcudnn.so.9" in said


@pytest.fixture
def in_image(images, fake_cuda):
    """A container with its image's files and the manifest's own paths. A GPU is the fake CUDA."""

    class InImage(Container):
        def __init__(self, pod, spec):
            super().__init__(pod, spec)
            self._image = images.get(TARGETS[spec["image"]])
            own = {each["name"]: self.environment[each["name"]] for each in spec["env"]}
            self.environment = self._image.environment | own
            if "nvidia.com/gpu" in spec["resources"]["limits"]:
                self._mounts["/fake_cuda"] = fake_cuda
                self.environment |= {
                    "LD_LIBRARY_PATH": "/fake_cuda",
                    "RECURD_CUDA_PATH": "/fake_cuda",
                }

        def moved(self, text):
            return text

        def _command(self, words):
            context, mounts = self.spec["securityContext"], self.spec["volumeMounts"]
            return self._image.command(
                words,
                self._mounts,
                user=f"{context['runAsUser']}:{context['runAsGroup']}",
                group=self._pod.group,
                read_only=[each["mountPath"] for each in mounts if each.get("readOnly")],
            )

    return InImage


def test_the_job_as_it_is_written(in_image, tmp_path):
    objects = manifest("job")
    with LocalPod(
        tmp_path, objects["Job"][0], {"train": objects["ConfigMap"][0]["data"]}, in_image
    ) as pod:
        pod.start()
        assert pod.main.process.wait(SLOW_SECONDS) == 0
        assert "Epoch 20/20" in pod.main.log
        assert pod.terminate() == [0, 0]
    assert zipfile.is_zipfile(tmp_path / "train-results/model.keras")


def test_the_notebook_as_it_is_written(in_image, tmp_path):
    with LocalPod(tmp_path, manifest("notebook")["StatefulSet"][0], {}, in_image) as pod:
        pod.start()
        wait_until(lambda: "127.0.0.1:8888/lab?token=" in pod.main.log, "Jupyter has started")
        cell = {"cell_type": "code", "id": "a", "metadata": {}, "source": FIT}
        cell |= {"outputs": [], "execution_count": None}
        notebook = {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": [cell]}
        (tmp_path / "home/fit.ipynb").write_text(json.dumps(notebook))
        words = "jupyter", "execute", "fit.ipynb", "--output=done"
        result = pod.main.execute(*words, timeout=SLOW_SECONDS)
        assert result.returncode == 0, result.stderr
        assert "loss" in str(
            json.loads((tmp_path / "home/done.ipynb").read_text())["cells"][0]["outputs"]
        )
        assert pod.terminate() == [0, 0]
