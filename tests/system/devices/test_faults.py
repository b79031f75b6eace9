"""A device or a worker fails in mid-run."""

import os
import signal

import grpc
import numpy as np
import pytest

import recurd
from harness import wait_until
from recurd.layers import LSTM, Dense
from recurd.v1.service_pb2 import PredictRequest
from recurd.v1.stream_pb2 import Command, Resume, Snapshot
from small_models import (
    assert_same_bits,
    assert_trains,
    model_with_all_kinds_of_state,
    small_data,
    small_model,
    train,
)
from wire import SERVICE, Adder, Code, Learner, Wire, floats, outputs, refused

SNAPSHOT = Command(snapshot=Snapshot())


def worker_of(connection):
    return connection.status().devices[0].worker_pid


def saved_model(daemon):
    """Trained for 12 steps, and in a snapshot."""
    model = small_model()
    train(model)

    def is_saved():
        return any(b'"step":"12"' in each.read_bytes() for each in daemon.state_dir.glob("*/*s"))

    wait_until(is_saved, "there is a snapshot")
    # A round trip through the worker, which has then told the server of it.
    daemon.connect().doctor()
    return model


def assert_goes_on_from_its_snapshot(model):
    twin = small_model()
    train(twin)
    assert_same_bits(model.get_weights(), twin.get_weights())
    assert train(model) == train(twin)


@pytest.mark.fake_cuda
@pytest.mark.dev_only
@pytest.mark.parametrize(
    ("code", "cause"), [("700", "CUDA_ERROR_ILLEGAL_ADDRESS"), ("hang", "It hung")]
)
def test_a_worker_whose_gpu_fails_is_replaced(make_daemon, tmp_path, code, cause):
    flags = ["--device", "auto", "--snapshot-interval", "100ms", "--hang-timeout", "3s"]
    environment = {"RECURD_FAKE_CUDA_FAULT_FILE": str(tmp_path / "fault")}
    daemon = make_daemon(*flags, device="fake_cuda", environment=environment).start()
    connection = daemon.connect()
    model = saved_model(daemon)
    worker = worker_of(connection)
    (tmp_path / "fault").write_text(f"cuEventRecord:1:{code}\n")
    with pytest.raises(recurd.AbortedError, match=f"{cause}.*snapshot of training step 12"):
        train(model)
    assert_goes_on_from_its_snapshot(model)
    assert worker_of(connection) not in (0, worker)
    assert connection.status().devices[0].name == "cuda:0"


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "hung")]
)
def test_a_killed_or_stopped_worker_is_replaced(make_daemon, device, number, cause):
    # The timeout also covers the start, which takes a real GPU some seconds.
    patience = "20s" if device == "cuda" else "3s"
    flags = ["--snapshot-interval", "100ms", "--hang-timeout", patience]
    daemon = make_daemon(*flags, device=device).start()
    connection = daemon.connect()
    model = saved_model(daemon)
    os.kill(worker_of(connection), number)
    with pytest.raises(recurd.AbortedError, match=f"{cause}.*snapshot of training step 12"):
        train(model)
    assert_goes_on_from_its_snapshot(model)


def test_a_loss_that_nobody_heard_of_is_reported_later(make_daemon):
    daemon = make_daemon().start()
    connection = daemon.connect()
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        wire.run(adder.id, adder.add([1]), SNAPSHOT, adder.add([100]))
        worker = worker_of(connection)
        os.kill(worker, signal.SIGSTOP)
        request = PredictRequest(workspace_id=adder.id).SerializeToString()
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            wire.channel.unary_unary(SERVICE + "Predict")(request, timeout=0.5)
        # A round trip on that connection, so that the daemon has seen the call end.
        wire.call("GetStatus")
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: not worker_of(connection), "the worker has gone")
        status = connection.status()
        held = [use.name for use in status.host_memory.uses if use.bytes]
        assert held == ["processes", "connections", "spare"]
        with refused(Code.ABORTED, "signal 9", "back at its snapshot"):
            wire.predict(adder.id, adder.graph_id, floats([0]))
        assert outputs(wire.run(adder.id, adder.add([0]))) == [1]


def test_the_snapshot_of_a_workspace_in_use_does_not_age(make_daemon):
    daemon = make_daemon("--retention", "2s", "--snapshot-interval", "never").start()
    with Wire(daemon.address) as wire:
        adder = Adder(wire)
        wire.run(adder.id, adder.add([1]), SNAPSHOT)
        [snapshot] = daemon.state_dir.glob("workspaces/*")
        os.utime(snapshot, (1, 1))
        wait_until(lambda: snapshot.stat().st_mtime > 1, "it has been touched")


def test_every_applied_step_is_reported_when_a_stream_is_taken_over(daemon, wire, device):
    learner = Learner(wire, units=16)
    stream = wire.stream(learner.id)
    stream.send(learner.learn([0.5] * 100_000))
    stream.receive_until(lambda response: response.results)
    applied = wire.run(learner.id)[-1].applied.step
    with refused(Code.ABORTED, "taken over"):
        stream.finish()
    assert len(outputs(stream.responses)) == applied


def test_applied_steps_can_be_sent_again_after_their_graph_is_gone(wire):
    adder = Adder(wire)
    wire.run(adder.id, adder.add([1, 2], sequence=1))
    wire.call("DeleteGraph", workspace_id=adder.id, graph_id=adder.graph_id)
    assert wire.run(adder.id, adder.add([1, 2], sequence=1))[-1].applied.sequence == 2


def test_a_prediction_notices_a_crash_of_the_whole_daemon(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    model, x = small_model(), small_data()[0]
    before = model.predict(x, verbose=0)
    daemon.stop()
    daemon.start()
    wait_until(lambda: succeeds(lambda: train(model)), "it has reconnected")
    daemon.crash()
    daemon.start()
    with pytest.raises(recurd.AbortedError, match="training step 0"):
        wait_until(lambda: succeeds(lambda: model.predict(x, verbose=0)), "it has reconnected")
    model.accept_rollback()
    np.testing.assert_array_equal(model.predict(x, verbose=0), before)
    assert_trains()


def kill_worker(connection):
    os.kill(worker_of(connection), signal.SIGKILL)
    wait_until(lambda: not worker_of(connection), "the worker has gone")


def restart(daemon, connection):
    """Leaves every workspace with a snapshot."""
    daemon.stop()
    daemon.start()
    wait_until(lambda: succeeds(connection.status), "it has reconnected")


def test_a_model_goes_on_from_a_snapshot_that_predates_its_optimizer(make_daemon):
    daemon = make_daemon("--snapshot-interval", "never").start()
    connection = daemon.connect()
    models = []
    for _ in range(2):
        recurd.utils.set_random_seed(0)
        models.append(recurd.Sequential([recurd.Input((5, 3)), LSTM(6), Dense(1)]))
        models[-1].predict_on_batch(np.zeros((1, 5, 3)))
    restart(daemon, connection)
    for model in models:
        model.compile(recurd.optimizers.Adam(0.03), "mse")
    train(models[0])
    kill_worker(connection)
    with pytest.raises(recurd.AbortedError, match="training step 0"):
        train(models[0])
    models[0].accept_rollback()
    assert train(models[0]) == train(models[1])


def test_a_reset_outlasts_the_error_that_reports_a_loss(make_daemon):
    daemon = make_daemon("--snapshot-interval", "never").start()
    connection = daemon.connect()
    model, x = model_with_all_kinds_of_state(), small_data(4)[0]
    fresh = model.predict(x, verbose=0)
    restart(daemon, connection)
    assert not np.array_equal(model.predict(x, verbose=0), fresh)
    kill_worker(connection)
    model.reset_states()
    with pytest.raises(recurd.AbortedError):
        model.predict(x, verbose=0)
    model.accept_rollback()
    np.testing.assert_array_equal(model.predict(x, verbose=0), fresh)


def test_shutdown_does_not_wait_for_a_hung_worker(make_daemon):
    daemon = make_daemon("--hang-timeout", "2s").start()
    with Wire(daemon.address) as wire:
        Adder(wire)
        os.kill(wire.call("GetStatus").devices[0].worker_pid, signal.SIGSTOP)
    daemon.process.terminate()
    assert daemon.wait() == 1
    assert "It hung" in daemon.log


def test_steps_can_follow_a_resumed_one_on_a_new_stream(wire, device):
    learner = Learner(wire)
    wire.run(learner.id, learner.learn([1], action="hold"))
    responses = wire.run(learner.id, Command(resume=Resume(held=1)), learner.learn([1] * 5))
    assert len(outputs(responses)) == responses[-1].applied.step == 6


def succeeds(call):
    try:
        call()
    except recurd.UnavailableError:
        return False
    return True
