"""GPUs that other programs use, and several GPUs: on hardware and on the fake CUDA."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import recurd
from harness import device_environment
from recurd.layers import Dense
from small_models import small_model, train
from wire import Code, Learner, Wire, outputs, refused

pytestmark = pytest.mark.whole_gpu

MIB = 2**20
OTHER_GPU_PROGRAM = [sys.executable, Path(__file__).with_name("other_gpu_program.py")]


class Machine:
    """A real one's first two GPUs, or a fake CUDA with two."""

    def __init__(self, device, make_daemon, directory):
        self.device = device
        self._make_daemon = make_daemon
        self._held = directory / "held"
        self._environment = device_environment(device) | {"RECURD_FAKE_CUDA_GPUS": "8.0,8.6"}
        self.gpus = self._environment.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:2]

    def require_two_gpus(self):
        if int(subprocess.check_output([*OTHER_GPU_PROGRAM, "count"], env=self._environment)) < 2:
            assert self.device == "cuda"
            pytest.skip("this machine has one GPU")

    def daemon(self, *gpus):
        environment = self._environment | {
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
            # The fake CUDA's other program would be on every GPU.
            "RECURD_FAKE_CUDA_OCCUPIED": str(self._held) if self.gpus[0] in gpus else "",
        }
        return self._make_daemon(device=self.device, environment=environment)

    @contextlib.contextmanager
    def first_gpu_filled(self, left_bytes):
        with subprocess.Popen(
            [*OTHER_GPU_PROGRAM, "leave", str(left_bytes)],
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as user:
            # Each process has a fake CUDA of its own, so the daemon's has to be told.
            self._held.write_text(str(int(user.stdout.readline())))
            yield
        self._held.unlink()


@pytest.fixture(
    params=[
        pytest.param("fake_cuda", marks=[pytest.mark.fake_cuda, pytest.mark.dev_only]),
        pytest.param("cuda", marks=pytest.mark.real_gpu),
    ]
)
def machine(request, make_daemon, tmp_path):
    return Machine(request.param, make_daemon, tmp_path)


def test_a_gpu_that_is_filled_before_the_start_is_refused(machine):
    with machine.first_gpu_filled(left_bytes=40 * MIB):
        assert "other programs" in machine.daemon(machine.gpus[0]).refusal()
    machine.daemon(machine.gpus[0]).start()


def test_a_gpu_that_is_filled_in_mid_run_fails_one_request(machine):
    connection = machine.daemon(machine.gpus[0]).start().connect()
    small = small_model()
    train(small)
    worker = connection.status().devices[0].worker_pid
    large = recurd.Sequential([recurd.Input((3,)), Dense(4096), Dense(4096)])
    with machine.first_gpu_filled(left_bytes=540 * MIB):
        with pytest.raises(recurd.ResourceExhaustedError, match="is full") as caught:
            large.predict(np.zeros((1, 3)), verbose=0)
        train(small)
    assert large.predict(np.zeros((1, 3)), verbose=0).shape == (1, 4096)
    assert connection.status().devices[0].worker_pid == worker
    # In a container, a real driver may not list the GPU's processes.
    if machine.device == "fake_cuda":
        # This machine may have a process of that number, whose name is then shown.
        assert re.search(r"process 4242( \(.*\))? holds 3.5 GiB", str(caught.value))


def test_two_gpus_work_side_by_side_and_fail_apart(machine):
    machine.require_two_gpus()
    with Wire(machine.daemon(*machine.gpus).start().address) as wire:
        running = []
        for _ in machine.gpus:
            learner = Learner(wire)
            stream = wire.stream(learner.id)
            stream.send(learner.learn([3] * 4))
            stream.receive_until(lambda response: response.applied.step == 4)
            running.append((learner, stream))
        (_, first), (learner, second) = running
        assert [each.responses[0].device.name for each in (first, second)] == ["cuda:0", "cuda:1"]
        losses = outputs(first.responses)
        assert losses[0] == 9 > losses[-1]
        np.testing.assert_allclose(outputs(second.responses), losses, rtol=1e-5)

        os.kill(wire.call("GetStatus").devices[0].worker_pid, signal.SIGKILL)
        with refused(Code.ABORTED, "signal 9"):
            first.finish()
        second.send(learner.learn([3]))
        assert second.finish()[-1].applied.step == 5


def test_a_gpu_that_is_not_visible_is_left_alone(machine):
    machine.require_two_gpus()
    # On hardware the hidden GPU is full, so that using it would fail.
    filled = machine.first_gpu_filled(40 * MIB) if machine.device == "cuda" else None
    with filled or contextlib.nullcontext():
        connection = machine.daemon(machine.gpus[1]).start().connect()
        first, *_, last = train(small_model(), epochs=5)
    assert last < first
    [device] = connection.status().devices
    assert machine.device == "cuda" or "fake CUDA 1" in device.description
