"""export_mlflow, read back with MLflow's own client from a store in a temporary directory."""

import sys

import numpy as np
import pytest

import recurd
from harness import wait_until
from job_cases import endless, submit
from small_models import small_data, small_model

pytestmark = pytest.mark.usefixtures("own_daemon")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Its client, whose `tracking_uri` is also the environment's."""
    directory = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/runs.db")
        import mlflow

        yield mlflow.MlflowClient()


@pytest.fixture
def own_daemon(make_daemon):
    make_daemon().start().connect()


def finished(**arguments):
    job = submit(small_model(), *small_data(), **{"epochs": 3} | arguments)
    job.wait(verbose=0)
    return job


def runs_of(store, experiment):
    return store.search_runs([store.get_experiment_by_name(experiment).experiment_id])


def curve(store, run_id, key):
    return sorted((each.step, each.value) for each in store.get_metric_history(run_id, key))


def test_chosen_jobs_become_runs_once(store):
    params = {"units": 6, "rate": 0.001, "cell": "lstm", "masked": False, "schedule": None}
    job = finished(
        name="first",
        epochs=600,
        validation_split=0.25,
        validation_freq=2,
        callbacks=[recurd.callbacks.ReduceLROnPlateau("loss")],
        params=params,
        tags=["sizes"],
    )
    finished(name="second", tags=["sizes"])
    finished(name="left-out")
    ids = recurd.jobs(tag="sizes").export_mlflow()
    assert recurd.jobs(tag="sizes").export_mlflow() == ids
    assert job.export_mlflow("recurd", store.tracking_uri) == ids[0]
    assert sorted(each.info.run_name for each in runs_of(store, "recurd")) == ["first", "second"]

    run, history = store.get_run(ids[0]), job.history
    assert run.data.params == {name: str(value) for name, value in params.items()}
    assert (run.data.tags["recurd.tag.sizes"], run.data.tags["mlflow.user"]) == ("sizes", job.owner)
    assert run.info.status == "FINISHED"
    times = [1000 * each.timestamp() for each in (job.submitted_at, job.changed_at)]
    np.testing.assert_allclose([run.info.start_time, run.info.end_time], times, rtol=0, atol=1)
    assert set(run.data.metrics) == {"loss", "val_loss", "learning_rate"}
    assert curve(store, ids[0], "loss") == list(enumerate(history["loss"]))
    assert curve(store, ids[0], "val_loss") == list(
        zip(range(1, 600, 2), history["val_loss"], strict=True)
    )
    assert job.export_mlflow("another") != ids[0]


def test_a_later_export_brings_a_run_up_to_date(store):
    job = endless()
    run_id = job.export_mlflow("growing")
    assert store.get_run(run_id).info.status == "RUNNING"
    job.pause()
    job.export_mlflow("growing")
    assert store.get_run(run_id).info.status == "SCHEDULED"
    paused_at = job.epoch
    job.resume()
    wait_until(lambda: job.epoch > paused_at + 1, "the job has gone on")
    job.cancel("enough")
    assert job.export_mlflow("growing") == run_id
    run = store.get_run(run_id)
    assert run.info.status == "KILLED" and "enough" in run.data.tags["recurd.reason"]
    assert curve(store, run_id, "loss") == list(enumerate(job.history["loss"]))


def test_an_export_that_was_cut_short_is_completed(store, monkeypatch):
    job, log_batch = finished(epochs=5), type(store).log_batch

    def log_half(client, run_id, metrics=(), **rest):
        log_batch(client, run_id, metrics=metrics[: len(metrics) // 2], **rest)
        if metrics:
            raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(type(store), "log_batch", log_half)
        job.export_mlflow("interrupted")
    run_id = job.export_mlflow("interrupted")
    assert len(runs_of(store, "interrupted")) == 1
    assert curve(store, run_id, "loss") == list(enumerate(job.history["loss"]))


def test_a_failed_job_and_a_new_one_of_its_name_are_two_runs(store):
    x, y = small_data()
    failed = submit(small_model(), x, y * 1e30, name="again")
    wait_until(lambda: failed.state == "failed", "it has diverged")
    first = failed.export_mlflow("reused")
    failed.delete()
    second = finished(name="again").export_mlflow("reused")
    assert [store.get_run(each).info.status for each in (first, second)] == ["FAILED", "FINISHED"]


def test_names_that_mlflow_refuses_stay_apart(store):
    names = [
        "a+b",
        "a*b",
        "a_b",
        "../up",
        "/root",
        ".",
        "a//b",
        "model/units",
        "größe",
        "new\nline",
        "`'\"",
    ]
    params = {name: place for place, name in enumerate(names)}
    job = finished(name="' OR 1=1\n" + "\1" * 110, params=params, tags=[*names, "mlflow.runName"])
    run = store.get_run(job.export_mlflow("names"))
    assert sorted(map(int, run.data.params.values())) == list(params.values())
    assert [run.data.params[name] for name in ("a_b", "model/units", "größe")] == ["2", "7", "8"]
    assert sum(key.startswith("recurd.tag.") for key in run.data.tags) == len(names) + 1
    assert run.info.run_name.startswith("' OR 1=1\\n\\x01")


def test_new_labels_replace_tags_and_a_changed_parameter_is_reported(store):
    run_id = finished(name="same", params={"a": 1}, tags=["old"]).export_mlflow("labels")
    store.set_tag(run_id, "note", "by hand")
    job = finished(name="same", params={"a": 2, "b": 3}, tags=["new"])
    with pytest.warns(match="new values for a, but MLflow cannot change"):
        assert job.export_mlflow("labels") == run_id
    run = store.get_run(run_id)
    assert run.data.params == {"a": "1", "b": "3"}
    assert {"note", "recurd.tag.new"} <= set(
        run.data.tags
    ) and "recurd.tag.old" not in run.data.tags
    store.delete_run(run_id)
    assert store.get_run(job.export_mlflow("labels")).data.params == {"a": "2", "b": "3"}


def test_what_is_missing_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(recurd.errors.FailedPreconditionError, match="pip install mlflow"):
        recurd.jobs().export_mlflow()
    with pytest.raises(recurd.errors.InvalidArgumentError, match="experiment's name"):
        recurd.jobs().export_mlflow("")
