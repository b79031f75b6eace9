"""Finding, following and controlling jobs, from this program and from others."""

import gc
import json
import pickle
import re
import signal

import pytest

import recurd
from harness import TIMEOUT_SECONDS, ledger, start_python, wait_until
from job_cases import assert_same_history, endless, everything, new_name, submit
from recurd import callbacks
from recurd._transport.rpc import Method
from recurd.v1 import admin_pb2
from small_models import assert_same_bits, small_data, small_model

SCRIPT = """
import json, sys, numpy as np, recurd
from recurd.layers import LSTM, Dense, Dropout

class Twice(recurd.Layer):
    def call(self, x):
        return 2 * x

x = np.random.default_rng(0).standard_normal((20, 4, 2))
if sys.argv[1] == "submit":
    model = recurd.Sequential([LSTM(3, dropout=0.1), Dropout(0.1), Twice(), Dense(1)])
    model.compile("adam", "mse", metrics=["mae"])
    model.submit(x, x[:, 0, :1], epochs=3, validation_split=0.2, name=sys.argv[2])
else:
    job = recurd.job(sys.argv[2])
    history = job.wait(verbose=0)
    model = job.model(custom_objects={"Twice": Twice})
    print(json.dumps([history, model.evaluate(x[16:], x[16:, 0, :1], verbose=0)]))
"""


def run(daemon, *arguments):
    process = start_python(SCRIPT, *arguments, RECURD_ADDRESS=daemon.address)
    printed, said = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, said
    return printed, said


def test_a_job_outlives_its_program_and_another_takes_it_up(daemon, connection):
    name = new_name()
    assert "submitted job" in run(daemon, "submit", name)[1]
    assert "attached to job" in run(daemon, "submit", name)[1]
    history, scores = json.loads(run(daemon, "fetch", name)[0])
    assert history == recurd.job(name).history
    assert len(history["loss"]) == 3
    assert scores == pytest.approx([history["val_loss"][-1], history["val_mae"][-1]], rel=1e-5)
    with pytest.raises(recurd.UnsupportedError, match=r"Twice.*custom_objects"):
        recurd.job(name).model()


LATER = """
import sys, recurd
job = recurd.job(sys.argv[1])
print(len(job.wait(verbose=0)["loss"]), job in recurd.jobs(), job.state, "keras" in sys.modules)
model = job.model()
model.reset_states()
print(model.optimizer.decay)
"""


def test_another_program_imports_keras_only_for_the_model(daemon, connection):
    model = small_model()
    model.compile(recurd.optimizers.SGD(decay=0.25), "mse")
    job = submit(model, *small_data(), epochs=2)
    output, _ = start_python(LATER, job.name, RECURD_ADDRESS=daemon.address).communicate()
    assert output.split() == ["2", "True", "finished", "False", "0.25"]


def test_the_history_is_replayed_and_shown_as_fit_shows_it(connection, capsys):
    name = new_name()
    followed = list(submit(small_model(), *small_data(), 5, 3, name=name, initial_epoch=1).follow())
    job = recurd.job(name)
    history = job.wait(timeout=0, verbose=2)
    assert (history.epoch, history.params["epochs"]) == ([1, 2], 3)
    assert history["loss"] == history.history["loss"] == job.history["loss"]
    assert followed == [
        (n, {"loss": loss}) for n, loss in zip((1, 2), history["loss"], strict=True)
    ]
    shown = capsys.readouterr().out
    small_model().fit(*small_data(), 5, 3, initial_epoch=1, verbose=2)
    untimed = [re.sub(r"\d+[mu]?s\b", "", text) for text in (shown, capsys.readouterr().out)]
    assert untimed[0] == untimed[1]
    status = job.status()
    assert (status.state, status.epoch, status.epochs, status.step) == ("finished", 3, 3, 10)
    assert status.submitted_at <= status.changed_at
    assert status.owner == connection.status().user


def test_pausing_resuming_cancelling_and_deleting(connection, capsys):
    job = endless()
    assert job.name in [each.name for each in recurd.jobs(unfinished_only=True)]
    assert int(job.model().optimizer.iterations) >= 256
    job.pause()
    paused = job.status()
    assert (paused.state, paused.durable_step) == ("paused", paused.step)
    with pytest.raises(TimeoutError, match="is paused"):
        job.wait(timeout=0.1, verbose=2)
    assert "is paused" in capsys.readouterr().err
    assert int(job.model().optimizer.iterations) == job.step == paused.step
    with pytest.raises(recurd.FailedPreconditionError, match="no best weights"):
        job.model(best=True)
    job.resume()
    wait_until(lambda: job.step > paused.step, "the job goes on")
    job.cancel()
    with pytest.raises(recurd.AbortedError, match="was cancelled"):
        job.wait(verbose=0)
    assert job.history.epoch == list(range(job.epoch))
    assert job.name not in [each.name for each in recurd.jobs(unfinished_only=True)]
    job.delete()
    with pytest.raises(recurd.NotFoundError):
        recurd.job(job.name)


def test_fetching_leaves_nothing_on_the_daemon(make_daemon):
    connection = make_daemon().start().connect()
    job = submit(small_model(), *small_data())
    job.wait(verbose=0)
    job.model()
    gc.collect()
    wait_until(lambda: ledger(connection)["workspaces"] == 0, "the copy is gone")


def test_ctrl_c_stops_only_the_watching(daemon, connection):
    job = endless()
    source = "import recurd, sys; recurd.job(sys.argv[1]).wait(verbose=2)"
    process = start_python(source, job.name, RECURD_ADDRESS=daemon.address)
    try:
        assert process.stdout.readline().startswith("Epoch 1/")
        process.send_signal(signal.SIGINT)
        _, said = process.communicate(timeout=TIMEOUT_SECONDS)
        assert "which goes on" in said
        assert said.splitlines()[-1] == "KeyboardInterrupt"
        assert job.state == "running"
    finally:
        process.kill()
        job.delete()


def test_a_job_that_diverges_fails_with_its_last_good_weights(connection, capsys):
    def diverging():
        recurd.utils.set_random_seed(0)
        model = recurd.Sequential([recurd.Input((3,)), recurd.layers.Dense(1)])
        model.compile(recurd.optimizers.SGD(50.0), "mse")
        return model

    data, model = small_data(row=(3,)), diverging()
    with pytest.raises(recurd.NonFiniteError) as in_fit:
        model.fit(*data, 4, 50, verbose=0)
    job = submit(diverging(), *data, 4, 50)
    with pytest.raises(recurd.NonFiniteError, match="failed") as in_job:
        job.wait(verbose=0)
    assert (job.state, in_job.value.step) == ("failed", in_fit.value.step)
    assert_same_bits(everything(job.model()), everything(model))
    quiet = submit(diverging(), *data, 4, 50, name=job.name, callbacks=[callbacks.TerminateOnNaN()])
    assert_same_history(quiet.wait(verbose=0), model.history)
    assert "Terminating training" in capsys.readouterr().out


@pytest.mark.parametrize("end", ["stop", "crash"])
def test_following_rides_out_a_restart_and_gives_each_epoch_once(make_daemon, end):
    daemon = make_daemon().start()
    daemon.connect()
    job = endless()
    stream = job.follow(timeout=TIMEOUT_SECONDS)
    seen = [next(stream)]
    getattr(daemon, end)()
    daemon.start()
    wait_until(lambda: job.epoch > 3, "the job has gone on")
    job.cancel()
    with pytest.raises(recurd.AbortedError, match="was cancelled"):
        seen.extend(stream)
    # After a crash it may have been cancelled before it was back where it had been.
    losses = job.history["loss"]
    assert [epoch for epoch, _ in seen] == list(range(len(seen)))
    assert [logs["loss"] for _, logs in seen][: len(losses)] == losses


def test_a_queued_job_shows_its_place_and_reason(make_daemon, capsys):
    make_daemon("--user-jobs", "1").start().connect()
    first, second = endless(), submit(small_model(), *small_data())
    wait_until(lambda: second.reason, "the second job has been passed over")
    with pytest.raises(recurd.WaitTimeoutError):
        second.wait(timeout=0)
    assert (
        f"is queued in place 1, after 0 of 1 epochs: {second.reason[:20]}"
        in capsys.readouterr().err
    )
    first.cancel()
    assert len(second.wait(verbose=0)["loss"]) == 1


def test_a_name_is_only_ever_text(connection, capsys):
    name = "../<b>'\n\x1b[2Jé"
    job = small_model().submit(*small_data(), name=name)
    job.wait()
    assert recurd.job(name).name == name
    assert name in [each.name for each in recurd.jobs()]
    assert "\x1b" not in repr(job) + "".join(capsys.readouterr())


def test_data_beyond_the_disk_quota_is_refused(make_daemon):
    make_daemon("--disk-quota", "1M").start().connect()
    with pytest.raises(recurd.ResourceExhaustedError, match="quota"):
        submit(small_model(), *small_data(40_000))
    assert recurd.jobs() == []


def test_only_an_admin_finds_the_jobs_of_another(make_daemon):
    daemon = make_daemon().start()
    create = Method(daemon.connect()._service(), "CreateToken", admin_pb2.CreateTokenResponse)
    first, second = (create(admin_pb2.CreateTokenRequest(user=f"user-{x}")).secret for x in "ab")
    with recurd.connect(daemon.address, first):
        history = submit(small_model(), *small_data(), name="mine").wait(verbose=0)
    with recurd.connect(daemon.address, second):
        assert recurd.jobs(all_users=True) == []
        with pytest.raises(recurd.NotFoundError):
            recurd.job("mine")
        with pytest.raises(recurd.AccessError, match="admin"):
            recurd.job("mine", owner="user-a")
    daemon.connect()
    assert recurd.jobs() == []
    assert [(each.owner, each.name) for each in recurd.jobs(all_users=True)] == [("user-a", "mine")]
    job = recurd.job("mine", owner="user-a")
    assert job.history == history
    assert int(job.model().optimizer.iterations) == 1


def test_a_job_is_known_by_its_name(connection):
    job, other = (submit(small_model(), *small_data()) for _ in range(2))
    assert job in recurd.jobs() and len({job, recurd.job(job.name), other}) == 2
    with pytest.raises(recurd.InvalidArgumentError, match="Pass its name"):
        pickle.dumps(job)
    with pytest.raises(recurd.InvalidArgumentError, match="multiple values for argument 'batch_"):
        submit(small_model(), *small_data(), 4, batch_size=4)
