"""A job's result reaches the model that was submitted, and outlasts a damaged checkpoint."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest

import recurd
from harness import wait_until
from job_cases import checkpoints, cut_short, endless, everything, flip_a_bit, submit
from recurd import callbacks
from small_models import assert_same_bits, model_with_all_kinds_of_state, small_data, small_model

X, Y = small_data()
ENDINGS = {
    "wait": lambda job: job.wait(verbose=0),
    "follow": lambda job: list(job.follow()),
    "follow_steps": lambda job: list(job.follow_steps()),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_model_ends_as_after_a_fit_and_goes_on_alike(ending, connection, tmp_path):
    def story(train):
        model = model_with_all_kinds_of_state()
        train(model)
        found = [*everything(model)], model.history.history["loss"]
        model.save(tmp_path / "model.keras")
        saved = recurd.models.load_model(tmp_path / "model.keras").get_weights()
        model.fit(X, Y, verbose=0)
        return [*found[0], *saved, *everything(model)], found[1]

    ours = story(lambda model: ENDINGS[ending](submit(model, X, Y, epochs=3)))
    theirs = story(lambda model: model.fit(X, Y, epochs=3, verbose=0))
    assert_same_bits(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], rtol=2e-5)


CHANGES = {
    "fit": lambda model: model.fit(X, Y, verbose=0),
    "train_on_batch": lambda model: model.train_on_batch(X, Y),
    "assign": lambda model: model.weights[-1].assign([3]),
    "rate": lambda model: model.optimizer.learning_rate.assign(0.5),
    "compile": lambda model: model.compile("sgd", "mae"),
    "submit": lambda model: submit(model, X, -Y),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_has_moved_on_is_left_as_it_is(change, connection, capsys):
    model = small_model()
    job = submit(model, X, Y, epochs=2)
    CHANGES[change](model)
    before = model.get_weights()
    job.wait(verbose=0)
    assert_same_bits(model.get_weights(), before)
    assert "is left as it is" in capsys.readouterr().err


def test_using_the_model_meanwhile_is_no_change(connection):
    model = model_with_all_kinds_of_state()
    job = submit(model, X, Y, epochs=2)
    model.predict(X, verbose=0)
    model.evaluate(X, Y, verbose=0)
    model.reset_states()
    job.wait(verbose=0)
    assert_same_bits(everything(model), everything(job.model()))


def test_a_job_that_has_taken_the_name_does_not_reach_the_model(connection):
    model = small_model()
    before, job = model.get_weights(), submit(model, X, Y)
    job.delete()
    submit(small_model(1), X, Y, name=job.name)
    job.wait(verbose=0)
    assert_same_bits(model.get_weights(), before)


def test_a_job_that_terminates_on_nan_gives_its_last_good_weights(connection):
    model = small_model()
    model.compile(recurd.optimizers.SGD(1e6), "mse")
    job = submit(model, X, Y, batch_size=4, epochs=9, callbacks=[callbacks.TerminateOnNaN()])
    job.wait(verbose=0)
    assert job.state == "failed"
    assert int(model.optimizer.iterations) == job.step > 0


def test_a_job_keeps_no_model_alive(connection):
    model = small_model()
    job, weight = submit(model, X, Y), weakref.ref(model.weights[0])
    del model
    gc.collect()
    assert weight() is None
    assert len(job.wait(verbose=0)["loss"]) == 1


def own_loss(y_true, y_pred):
    return recurd.ops.abs(y_true - y_pred)


def test_the_advice_for_a_missing_loss_works(connection):
    model = small_model()
    model.compile("adam", own_loss)
    job = submit(model, X, Y)
    job.wait(verbose=0)
    with pytest.raises(recurd.InvalidArgumentError, match="compile=False"):
        recurd.job(job.name).model()
    bare = recurd.job(job.name).model(compile=False)
    assert not bare.compiled
    assert_same_bits(bare.get_weights(), job.model().get_weights())


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, Path.unlink])
def test_a_finished_job_loses_nothing_with_its_last_checkpoint(damage, make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    job = submit(small_model(), X, Y, epochs=3)
    job.wait(verbose=0)
    expected, (earlier, last) = everything(job.model()), checkpoints(daemon)
    damage(last)
    assert_same_bits(everything(job.model()), expected)
    assert "damaged" in job.warning and job.warning in daemon.log

    damage(earlier)
    with pytest.raises(recurd.InternalError, match="damaged"):
        job.model()


def test_a_cancelled_job_says_that_its_model_is_an_earlier_one(make_daemon):
    daemon = make_daemon().start()
    daemon.connect()
    job = endless()
    job.pause()
    step, expected = job.step, everything(job.model())
    job.resume()
    wait_until(lambda: job.step > step, "it goes on")
    job.cancel()
    flip_a_bit(checkpoints(daemon)[-1])
    with pytest.warns(UserWarning, match=f"damaged.*from step {step} of {job.step}"):
        assert_same_bits(everything(job.model()), expected)
