"""The sidecar's own command, probes and termination order, as local processes."""

import json
import os
import signal
import subprocess
import zipfile

import pytest

from harness import wait_until
from local_pod import IS_ROOT, NODE_BYTES, LocalPod
from recipes import SLOW_SECONDS, manifest

pytestmark = pytest.mark.dev_only

FOR_EVER = "--epochs=1000000"


def job_pod(node, *more_arguments, edit=str):
    objects = manifest("job")
    [job], [program] = objects["Job"], objects["ConfigMap"]
    job["spec"]["template"]["spec"]["containers"][0]["args"] = list(more_arguments)
    files = {name: edit(text) for name, text in program["data"].items()}
    return LocalPod(node, job, {program["metadata"]["name"]: files})


def report(container, *words):
    result = container.execute("recurd", *words, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def the_job(pod):
    [job] = report(pod.main, "jobs")["jobs"]
    return job


def test_both_pods_have_one_sidecar_which_alone_holds_the_gpu():
    workloads = manifest("job")["Job"] + manifest("notebook")["StatefulSet"]
    first, second = (each["spec"]["template"]["spec"] for each in workloads)
    assert first["initContainers"] == second["initContainers"]
    for spec in (first, second):
        [sidecar], [main] = spec["initContainers"], spec["containers"]
        assert sidecar["resources"]["limits"]["nvidia.com/gpu"] == 1
        assert "gpu" not in json.dumps(main["resources"])
        assert sidecar["securityContext"]["runAsUser"] != main["securityContext"]["runAsUser"]
        assert "state" not in [each["name"] for each in main["volumeMounts"]]
        assert spec["shareProcessNamespace"]


def test_the_job_trains_and_saves_and_then_its_sidecar_stops(node):
    with job_pod(node, "--epochs=3") as pod:
        [sidecar] = pod.sidecars
        assert not sidecar.passes("startupProbe") and not sidecar.passes("livenessProbe")
        pod.start()
        assert pod.main.process.wait(SLOW_SECONDS) == 0
        assert "Epoch 3/3" in pod.main.log and sidecar.passes("livenessProbe")

        status = report(pod.main, "status")
        # More than the half of the node that it would take by default.
        assert NODE_BYTES / 2 < 0.9 * sidecar.limit < int(status["host_memory"]["limit_bytes"])
        assert int(status["host_memory"]["limit_bytes"]) < sidecar.limit
        assert the_job(pod)["device"].startswith("cuda")
        if IS_ROOT:
            assert "Only an admin" in pod.main.execute("recurd", "drain").stderr
            assert pod.volume("socket").joinpath("recurd.sock").stat().st_uid == 10001
            assert (node / "train-results/model.keras").stat().st_uid == 1000

        assert pod.terminate() == [0, 0]
        assert not sidecar.passes("livenessProbe")
        assert zipfile.is_zipfile(node / "train-results/model.keras")


def test_the_pod_that_follows_an_eviction_goes_on_with_the_job(node):
    with job_pod(node, FOR_EVER) as pod:
        pod.start()
        wait_until(lambda: "Epoch 2/" in pod.main.log, "it has trained")
        before = the_job(pod)
        assert pod.terminate() == [-signal.SIGTERM, 0]
    with job_pod(node, FOR_EVER) as pod:
        pod.start()
        wait_until(lambda: "attached to job" in pod.main.log, "it has found the job")
        assert int(the_job(pod)["durable_step"]) >= int(before["step"]) > 0
        assert the_job(pod)["submitted_at"] == before["submitted_at"]
        assert pod.terminate() == [-signal.SIGTERM, 0]


@pytest.mark.parametrize("ending", ["", "raise SystemExit(0)"])
def test_the_pod_finishes_the_job_of_a_program_that_exits_after_submit(ending, node):
    def without_wait(text):
        return text.partition("job.wait")[0] + f"job.pause(); print('paused', flush=True); {ending}"

    with job_pod(node, "--epochs=50", edit=without_wait) as pod:
        pod.start()
        wait_until(lambda: "paused" in pod.main.log, "the program has ended")
        with pytest.raises(subprocess.TimeoutExpired):
            pod.main.process.wait(3)
        assert pod.main.execute("recurd", "resume", "train").returncode == 0
        assert pod.main.process.wait(SLOW_SECONDS) == 0
        assert the_job(pod)["state"] == "JOB_STATE_FINISHED"
        assert pod.terminate() == [0, 0]


def test_a_notebook_outlives_a_sidecar_that_hangs_and_is_restarted(node):
    [notebook] = manifest("notebook")["StatefulSet"]
    cells = """
import pathlib, time, numpy as np, recurd
model = recurd.Sequential([recurd.Input((3, 1)), recurd.layers.GRU(2)])
model.compile("sgd", "mse")
x, y = np.ones((4, 3, 1)), np.ones((4, 2))
job = model.submit(x, y, name="cell", epochs=2)
job.wait(verbose=0)
print("trained")
while not pathlib.Path("/home/user/go").exists():
    time.sleep(0.05)
job.model().save("/home/user/model.keras")
"""
    notebook["spec"]["template"]["spec"]["containers"][0]["command"] = ["python", "-c", cells]
    with LocalPod(node, notebook, {}) as pod:
        [sidecar] = pod.sidecars
        pod.start()
        wait_until(lambda: "trained" in pod.main.log, "the first cell has run")
        os.kill(sidecar.process.pid, signal.SIGSTOP)
        assert not sidecar.passes("livenessProbe")
        sidecar.process.kill()
        sidecar.process.wait()
        assert (pod.volume("socket") / "recurd.sock").exists()
        sidecar.start()
        sidecar.wait_until_started()
        (node / "home/go").touch()
        assert pod.main.process.wait(SLOW_SECONDS) == 0
        assert pod.terminate() == [0, 0]
        assert zipfile.is_zipfile(node / "home/model.keras")
