"""Jobs' parameters, tags and best scores, in Python and in `recurd jobs`."""

import math
import sqlite3

import numpy as np
import pytest

import recurd
from command_line import ESCAPED, HOSTILE, complaint, report, rows, text
from lab import WireJob
from recurd.v1.job_pb2 import JobLabels, JobParam
from wire import Code, Wire, refused

X = np.linspace(-1, 1, 32, dtype="float32").reshape(16, 2)
Y = X[:, :1] > 0


def spread(y_true, y_pred):
    return recurd.ops.max(y_pred) - recurd.ops.min(y_pred)


def submit(name, rate=0.1, epochs=4, **options):
    recurd.utils.set_random_seed(0)
    model = recurd.Sequential([recurd.Input((2,)), recurd.layers.Dense(1)])
    model.compile(recurd.optimizers.SGD(rate), "mse", metrics=["accuracy", spread])
    options = {"batch_size": 8, "validation_data": (-X, Y), "verbose": 0} | options
    job = model.submit(X, Y, name=name, epochs=epochs, **options)
    job.wait(verbose=0)
    return job


@pytest.fixture
def own(make_daemon, monkeypatch):
    daemon = make_daemon().start()
    monkeypatch.setenv("RECURD_ADDRESS", daemon.address)
    daemon.connect()
    return daemon


def assert_row_sums_up(row, history):
    for score in ("loss", "val_loss"):
        assert (row[f"best_{score}"], row[f"last_{score}"]) == (
            min(history[score]),
            history[score][-1],
        )
    assert row["best_val_accuracy"] == max(history["val_accuracy"])
    assert (row["min_spread"], row["max_spread"]) == (
        min(history["spread"]),
        max(history["spread"]),
    )


def test_the_table_has_each_jobs_parameters_and_its_best_and_last_scores(own):
    params = {"rate": 0.1, "units": np.int64(2**40), "deep": True, "kind": "=1+1", "name": None}
    jobs = [
        submit("short", params=params, tags=["a", "b", "a"]),
        # Its summaries cover two stretches of epochs, and its last epoch has no validation.
        submit("long", 0.01, 601, validation_freq=7, params={"sizes": [1, 2]}, tags="b"),
    ]
    table = recurd.jobs().to_dataframe().set_index("name")
    for job in jobs:
        assert_row_sums_up(table.loc[job.name], job.history)
    assert list(table.loc["short", ["state", "tags", "rate", "units", "deep", "kind"]]) == [
        *("finished", "a, b", 0.1, 2**40, True, "'=1+1")
    ]
    assert table.loc["long", "sizes"] == "[1, 2]" and math.isnan(table.loc["long", "rate"])
    assert "params.name" in table and (jobs[0].params, jobs[0].tags) == (params, ["a", "b"])
    assert recurd.jobs(tag="a") == jobs[:1]
    assert list(recurd.jobs()[1:].to_dataframe()["name"]) == ["long"]


def test_a_history_without_summaries_gives_the_same_after_a_restart(own):
    """A release before them stored such histories."""
    history = submit("old", 0.01, 300, params={"units": 3}).history
    own.stop()
    with sqlite3.connect(own.state_dir / "recurd.db") as database:
        assert database.execute(
            "UPDATE job_epochs SET summary = NULL WHERE summary NOTNULL"
        ).rowcount
    database.close()
    own.start().connect()
    row = recurd.jobs().to_dataframe().iloc[0]
    assert_row_sums_up(row, history)
    assert row["units"] == 3


def test_a_callback_says_which_way_an_own_score_is_better(own):
    stopping = recurd.callbacks.EarlyStopping("val_spread", mode="max", patience=9)
    history = submit("watched", callbacks=[stopping]).history
    assert recurd.jobs().to_dataframe()["best_spread"][0] == max(history["spread"])


def test_submitting_again_replaces_the_labels_only_if_it_has_some(own):
    job = submit("same", params={"a": 1}, tags=["old"])
    assert (submit("same").params, job.tags) == ({"a": 1}, ["old"])
    assert (submit("same", params={"a": 2}).params, job.tags) == ({"a": 2}, [])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"params": [1]}, "not a dictionary"),
        ({"params": {1: 1}}, "name cannot be 1"),
        ({"params": {"a": "\ud800"}}, "parameter 'a' cannot be"),
        ({"params": {str(i): i for i in range(65)}}, "65 parameters"),
        ({"tags": ["x" * 65]}, "tag cannot be"),
    ],
)
def test_bad_labels_are_refused_before_anything_is_stored(own, labels, cause):
    with pytest.raises(recurd.InvalidArgumentError, match=cause):
        submit("bad", **labels)
    assert recurd.jobs() == []


def test_the_daemon_holds_labels_to_its_limits(own):
    with Wire(own.address) as wire:
        job = WireJob(wire, "first", epochs=1, samples=3)
        for labels in (
            JobLabels(params=[JobParam(name="a")] * 2),
            JobLabels(params=[JobParam(name="a", text="x" * 4096)]),
            JobLabels(tags=[""]),
            JobLabels(tags=["x"] * 17),
        ):
            with refused(Code.INVALID_ARGUMENT):
                wire.call(
                    "SubmitJob",
                    workspace_id=job.learner.id,
                    name="next",
                    plan=job.plan,
                    labels=labels,
                )


def test_one_plot_has_a_curve_for_each_job(own):
    jobs = [submit(name, rate) for name, rate in (("_slow $", 0.01), ("fast", 0.1))]
    figure = recurd.jobs().plot("val_loss", "accuracy")
    figure.canvas.draw()
    for axes, score in zip(figure.axes, ("val_loss", "accuracy"), strict=True):
        assert [list(line.get_ydata()) for line in axes.lines] == [x.history[score] for x in jobs]
        assert [each.get_text() for each in axes.get_legend().get_texts()] == ["_slow $", "fast"]
    with pytest.raises(recurd.InvalidArgumentError, match="val_spread"):
        recurd.jobs().plot("absent")


def listed(*flags):
    return [row[1] for row in rows(text("jobs", *flags))[1:]]


def test_the_command_filters_and_sorts(own):
    submit("b", 0.1, params={"rate": 0.1}, tags=["x"])
    submit("c", 0.0)
    submit("a", 0.01, params={"rate": 0.01}, tags=["x"])
    assert listed("--sort", "loss") == ["b", "a", "c"]
    assert listed("--sort", "rate") == listed("--sort", "name") == ["a", "b", "c"]
    best = recurd.jobs().to_dataframe().sort_values("best_accuracy", ascending=False, kind="stable")
    assert (
        listed("--sort", "accuracy") == list(best["name"]) and best["best_accuracy"].nunique() > 1
    )
    assert listed("--tag", "x", "--state", "finished") == ["b", "a"]
    assert listed("--state", "running") == []
    assert 'a parameter "lose"' in complaint("jobs", "--sort", "lose")
    assert "finished, failed" in complaint("jobs", "--state", "done")


def test_a_long_history_is_shortened_unless_all_is_asked_for(own):
    submit("long", 0.01, 300, params={"note": HOSTILE, "units": 3}, tags=["x"])
    facts, table, remark = text("jobs", "long").split("\n\n")
    assert f"note = {ESCAPED}" in facts and "units = 3" in facts and "Tags       x" in facts
    assert [int(row[0]) for row in rows(table)[1:]] == [1, 2, 3, *range(291, 301)]
    assert remark.startswith("287 epochs are left out")
    assert len(rows(text("jobs", "long", "--all").split("\n\n")[1])) == 301
    whole = report("jobs", "long")
    assert len(whole["epochs"]) == 300
    assert whole["job"]["labels"]["params"][1] == {"name": "units", "whole": 3}
