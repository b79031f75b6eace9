"""submit, with Keras's metrics as variables of the job."""

import keras
import numpy as np
import pytest

import recurd
from harness import wait_until
from linear_models import RATE, X, Y, by_hand, close, kernel_of, linear

PLAIN = {"batch_size": 8, "shuffle": False, "verbose": 0}


@pytest.fixture(autouse=True)
def _no_jobs_left(connection):
    yield
    for job in recurd.jobs():
        job.delete()


def test_a_job_gives_the_history_and_model():
    model = linear(metrics=[keras.metrics.RootMeanSquaredError("rmse")])
    job = model.submit(X, Y, epochs=3, validation_data=(X[:5], Y[:5]), name="a", **PLAIN)
    history = job.wait(verbose=0).history
    kernel, errors = by_hand(epochs=3)
    close(history["loss"], np.mean(errors**2, 1))
    close(history["rmse"], np.mean(errors**2, 1) ** 0.5)
    close(history["val_rmse"][-1], np.mean((X[:5] @ kernel - Y[:5]) ** 2) ** 0.5)
    close(job.loss, history["loss"][-1])
    for each in (model, recurd.job("a").model()):
        assert isinstance(each, keras.Model)
        assert int(each.optimizer.iterations) == 9
        each.fit(X, Y, **PLAIN)
        close(kernel_of(each), by_hand(epochs=4)[0])


def test_the_same_job_is_attached_to_and_another_refused():
    model = linear()
    job = model.submit(X, Y, name="a", **PLAIN)
    job.wait(verbose=0)
    for same in (model, linear()):
        assert same.submit(X, Y, name="a", **PLAIN).submitted_at == job.submitted_at
    with pytest.raises(recurd.InvalidArgumentError, match="data"):
        linear().submit(X, -Y, name="a", **PLAIN)


def test_the_daemon_runs_the_callbacks_of_keras(tmp_path):
    callbacks = [
        keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=100),
        keras.callbacks.EarlyStopping("loss", min_delta=100, patience=2),
        keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras", "loss", save_best_only=True),
    ]
    job = linear().submit(X, Y, epochs=9, callbacks=callbacks, name="a", **PLAIN)
    close(job.wait(verbose=0).history["learning_rate"], [RATE, RATE, RATE / 2])
    expected = by_hand(kernel=by_hand(epochs=2)[0], rate=RATE / 2)[0]
    close(kernel_of(keras.saving.load_model(tmp_path / "3.keras")), expected)
    with pytest.raises(recurd.UnsupportedError, match="LambdaCallback is Python code"):
        linear().submit(X, Y, callbacks=[keras.callbacks.LambdaCallback()], name="b")


def test_metrics_outlast_a_pause_in_the_middle_of_an_epoch():
    x, y = np.tile(X, (8000, 1)), np.tile(Y, (8000, 1))

    class Rows(keras.metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(keras.ops.ones_like(y_true))

    job = linear(metrics=[Rows("rows")]).submit(x, y, batch_size=1, name="a", verbose=0)
    wait_until(lambda: job.step > 0, "a step")
    job.pause()
    assert 0 < job.step < len(x)
    job.resume()
    assert job.wait(verbose=0).history["rows"] == [len(x)]
