"""A model that a crash has set back stays in error until its owner says how to go on."""

import os
import signal

import numpy as np
import pytest

import recurd
from harness import wait_until
from job_cases import everything, submit
from recurd import layers
from small_models import assert_same_bits, small_data, small_model, train

X, Y = small_data()
OFFSETS = np.linspace(1, 2, 6, dtype="float32")
ROLLED_BACK = "went back to its last snapshot, taken at training step 12.*accept_rollback"


class Shift(layers.Layer):
    def call(self, x):
        return x * OFFSETS


def make_model():
    """It has a constant, a frozen weight and a rate that is not the default."""
    recurd.utils.set_random_seed(0)
    middle = [layers.LSTM(6), Shift(), layers.Dense(3, trainable=False)]
    model = recurd.Sequential([recurd.Input((5, 3)), *middle, layers.Dense(1)])
    model.compile(recurd.optimizers.Adam(0.03), "mse")
    return model


@pytest.fixture
def own(make_daemon):
    """Its only snapshots are those of `restart`."""
    daemon = make_daemon("--snapshot-interval", "never").start()
    daemon.connection = daemon.connect()
    return daemon


def restart(daemon):
    daemon.stop()
    daemon.start()


def kill_worker(daemon):
    os.kill(daemon.connection.status().devices[0].worker_pid, signal.SIGKILL)
    wait_until(lambda: not daemon.connection.status().devices[0].worker_pid, "it has gone")


def kill_both(daemon):
    daemon.crash()
    daemon.start()


crashes = pytest.mark.parametrize("crash", [kill_worker, kill_both])


def set_back(daemon, crash):
    """From step 24 to step 12. Gives the weights that were lost too."""
    model = make_model()
    train(model)
    restart(daemon)
    train(model)
    lost = model.get_weights()
    model.predict(X, verbose=0)
    crash(daemon)
    return model, lost


@crashes
def test_every_use_fails_until_the_rollback_is_accepted(crash, own, tmp_path):
    model, lost = set_back(own, crash)
    with pytest.raises(recurd.AbortedError):
        model.save_weights(tmp_path / "first.weights.h5")
    for use in (
        lambda: model.save_weights(tmp_path / "second.weights.h5"),
        lambda: model.predict(X, verbose=0),
        lambda: model(X).numpy(),
        lambda: train(model),
        lambda: submit(model, X, Y),
    ):
        with pytest.raises(recurd.AbortedError, match=ROLLED_BACK):
            use()
    assert list(tmp_path.iterdir()) == []
    model.accept_rollback()
    train(model)
    assert_same_bits(model.get_weights(), lost)


def test_a_graph_that_went_with_both_processes_is_reported_as_the_rollback(own):
    model, _ = set_back(own, kill_both)
    for _ in range(2):
        with pytest.raises(recurd.AbortedError, match=ROLLED_BACK):
            model.predict(X, verbose=0)


def test_so_is_a_variable(own):
    model = make_model()
    train(model)
    restart(own)
    model.compile("rmsprop", "mse")
    train(model)
    kill_both(own)
    with pytest.raises(recurd.AbortedError, match=ROLLED_BACK):
        model.train_on_batch(X, Y, sample_weight=np.ones(len(X)))


def test_steps_that_one_fit_has_seen_and_lost_are_a_rollback(own):
    model = make_model()
    train(model)
    restart(own)
    crash = recurd.callbacks.LambdaCallback(on_epoch_end=lambda *_: kill_both(own))
    with pytest.raises(recurd.AbortedError, match=ROLLED_BACK):
        model.fit(X, Y, epochs=2, callbacks=[crash], verbose=0)
    with pytest.raises(recurd.AbortedError, match=ROLLED_BACK):
        model.get_weights()


@crashes
def test_giving_all_the_weights_ends_the_error_and_giving_some_does_not(crash, own):
    model, lost = set_back(own, crash)
    model.layers[0].set_weights(lost[:3])
    model.layers[-1].set_weights(lost[-2:])
    with pytest.raises(recurd.AbortedError, match=ROLLED_BACK):
        model.predict(X, verbose=0)
    model.layers[-2].set_weights(lost[3:5])
    assert_same_bits(model.get_weights(), lost)


def damage_snapshot(daemon):
    daemon.stop()
    for path in daemon.state_dir.glob("workspaces/*"):
        os.truncate(path, 100)
    daemon.start()


@pytest.mark.parametrize("crash", [kill_worker, kill_both, damage_snapshot])
@pytest.mark.parametrize("is_told", [False, True])
def test_load_weights_brings_back_a_model_that_is_gone(crash, is_told, own, tmp_path):
    model = make_model()
    train(model)
    model.save_weights(tmp_path / "saved.weights.h5")
    losses, expected = train(model), everything(model)
    crash(own)
    if is_told:
        with pytest.raises(recurd.Error):
            model.get_weights()
        for use in (model.get_weights, model.accept_rollback):
            with pytest.raises(recurd.Error, match="load_weights"):
                use()
    model.load_weights(tmp_path / "saved.weights.h5")
    assert train(model) == losses
    assert_same_bits(everything(model), expected)


def test_with_weights_alone_the_optimizer_of_a_lost_model_starts_afresh(own):
    model, twin = make_model(), make_model()
    train(model)
    weights = model.get_weights()
    kill_worker(own)
    for each in (model, twin):
        each.set_weights(weights)
    assert train(model) == train(twin)


@crashes
def test_a_crash_that_loses_nothing_needs_no_consent(crash, own):
    model = small_model()
    train(model)
    restart(own)
    weights, predictions = model.get_weights(), model.predict(X, verbose=0)
    crash(own)
    assert_same_bits(model.get_weights(), weights)
    assert_same_bits([model.predict(X, verbose=0)], [predictions])


def test_operations_without_weights_go_on_after_one_error(own):
    def compute():
        return (recurd.ops.convert_to_tensor(OFFSETS) * 2).numpy()

    compute()
    kill_both(own)
    with pytest.raises(recurd.NotFoundError):
        compute()
    np.testing.assert_array_equal(compute(), OFFSETS * 2)


def test_a_job_gives_its_result_to_a_model_that_was_lost_meanwhile(own):
    model = make_model()
    job = submit(model, X, Y, epochs=3)
    kill_both(own)
    job.wait(verbose=0)
    assert_same_bits(everything(model), everything(job.model()))
