"""An admin stops a program's own training, and its owner is told why."""

import numpy as np
import pytest

import recurd
from command_line import complaint, text
from harness import wait_until
from recurd.layers import Dense
from wire import Adder, Code, Learner, read, refused

X = np.ones((64, 2), "float32")
WHY = r"cancelled by .*: a deadline\. The model has kept"


@pytest.fixture
def lab(make_lab, monkeypatch):
    lab = make_lab("--device-memory", "40M")
    monkeypatch.setenv("RECURD_ADDRESS", lab.daemon.address)
    return lab


@pytest.fixture(params=["link", "tcp"])
def model(request, lab):
    with lab.connect("user-a") if request.param == "tcp" else lab.daemon.connect():
        model = recurd.Sequential([recurd.Input((2,)), Dense(1)])
        model.compile("sgd", "mse")
        yield model


def cancel(lab):
    (workspace,) = lab.admin.call("ListWorkspaces").workspaces
    said = text("cancel", "--fit", workspace.id[-6:], "--reason", "a deadline")
    assert f"of {workspace.owner} stops" in said


def test_a_fit_stops_once_and_keeps_its_steps(lab, model):
    def after(epoch, logs):
        if epoch == 2:
            cancel(lab)

    callback = recurd.callbacks.LambdaCallback(on_epoch_end=after)
    with pytest.raises(recurd.FailedPreconditionError, match=WHY):
        model.fit(X, X[:, :1], epochs=1000, verbose=0, callbacks=[callback])
    assert int(model.optimizer.iterations) == 6
    model.fit(X, X[:, :1], verbose=0)
    assert int(model.optimizer.iterations) == 8


def test_a_loop_of_single_steps_stops_too(lab, model):
    for _ in range(3):
        model.train_on_batch(X, X[:, :1])
    cancel(lab)
    assert model.get_weights()
    with pytest.raises(recurd.FailedPreconditionError, match=WHY):
        model.train_on_batch(X, X[:, :1])
    assert int(model.optimizer.iterations) == 3


def test_a_loop_of_predictions_stops_too(lab, model):
    expected = [model.predict_on_batch(X) for _ in range(3)][-1]
    cancel(lab)
    with pytest.raises(recurd.FailedPreconditionError, match=WHY):
        model.predict_on_batch(X)
    np.testing.assert_array_equal(model.predict_on_batch(X), expected)


def test_the_order_outlasts_parking(make_lab):
    lab = make_lab("--lease", "1s")
    wire = lab.wire("user-a")
    adder = Adder(wire)
    wire.call("CancelWork", workspace_id=adder.id)
    wait_until(lambda: lab.admin.call("GetStatus").workspaces == 0, "it is parked")
    with refused(Code.FAILED_PRECONDITION, "cancelled by"):
        wire.run(adder.id, adder.add([1]))


def test_a_command_is_stopped_between_its_steps(lab):
    wire = lab.wire("user-a")
    learner = Learner(wire, units=300)
    stream = wire.stream(learner.id)
    stream.send(learner.learn(np.ones(100_000)))
    stream.receive_until(lambda response: response.applied.step > 0)
    lab.admin.call("CancelWork", workspace_id=learner.id)
    with refused(Code.FAILED_PRECONDITION, "cancelled by"):
        stream.finish()
    assert learner.count(wire) == stream.responses[-1].applied.step < 100_000


def test_a_fit_that_waits_for_memory_is_stopped(lab):
    wire = lab.wire("user-a")
    waiting, running = Learner(wire, units=300), Learner(wire, units=600)
    wire.stream(running.id).send(running.learn(np.ones(100_000)))
    wait_until(lambda: wire.call("GetMetrics", workspace_id=running.id).runs[0].steps, "it runs")
    stream = wire.stream(waiting.id)
    stream.send(waiting.learn(np.ones(100_000)))
    stream.receive_until(lambda response: response.waiting)
    lab.admin.call("CancelWork", workspace_id=waiting.id)
    with refused(Code.FAILED_PRECONDITION, "cancelled by"):
        stream.finish()


def test_a_wrong_id_or_owner_cancels_nothing(lab):
    wire = lab.wire("user-a")
    adder = Adder(wire)
    for words in [(adder.id[-5:],), ("z" * 6,), (adder.id, "--user", "user-b")]:
        assert "recurd top" in complaint("cancel", "--fit", *words)
    with refused(Code.INVALID_ARGUMENT, "too long"):
        wire.call("CancelWork", workspace_id=adder.id, reason="x" * 257)
    assert wire.run(adder.id, adder.add([1]), read("total"))
