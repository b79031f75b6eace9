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


def unseeded(rate=0.5, seed=None, earlier=None, **options):
    inputs = keras.Input((3,))
    hidden = keras.layers.Dense(4, **options)(inputs)
    hidden = keras.layers.Dropout(rate, seed=seed)(hidden)
    hidden = keras.layers.GRU(2, dropout=0.1)(keras.layers.RepeatVector(2)(hidden))
    model = keras.Model(inputs, keras.layers.Dense(1)(Noise()(hidden)))
    if earlier is not None:
        model.compile("sgd", "mse")
        model.fit(X, earlier, verbose=0)
    model.compile("adam", "mse")
    return model


class Noise(keras.layers.Layer):
    def build(self, shape):
        self.seeds = keras.random.SeedGenerator()

    def call(self, x):
        noise = keras.random.normal(keras.ops.shape(x), seed=self.seeds)
        return x + noise * keras.random.uniform(keras.ops.shape(x))


@pytest.fixture
def no_seed(monkeypatch):
    monkeypatch.setattr("recurd._random._given", None)
    keras.utils.clear_session(free_memory=False)


def submitted(model):
    return model.submit(X, Y, name="a", verbose=0).submitted_at


@pytest.mark.parametrize("earlier", [None, Y])
def test_a_script_without_a_seed_attaches_when_run_again(no_seed, earlier):
    first = unseeded(earlier=earlier)
    at = submitted(first)
    keras.utils.clear_session(free_memory=False)
    second = unseeded(earlier=earlier)
    assert not np.array_equal(kernel_of(first), kernel_of(second))
    assert submitted(second) == at


def test_what_a_script_chose_makes_another_job(no_seed):
    submitted(unseeded())
    assigned = unseeded()
    assigned.set_weights([each + 1 for each in assigned.get_weights()])
    others = [
        unseeded(rate=0.25),
        unseeded(seed=1),
        unseeded(earlier=Y),
        unseeded(kernel_initializer="he_normal"),
        unseeded(kernel_initializer=keras.initializers.GlorotUniform(seed=1)),
        assigned,
    ]
    for model in others:
        with pytest.raises(recurd.InvalidArgumentError, match="Choose another name"):
            submitted(model)


@pytest.mark.parametrize("make", [unseeded, linear])
def test_another_seed_makes_another_job(make):
    def run(seed):
        keras.utils.set_random_seed(seed)
        keras.utils.clear_session(free_memory=False)
        return submitted(make())

    assert run(1) == run(1)
    with pytest.raises(recurd.InvalidArgumentError, match="seed"):
        run(2)
