"""What a notebook shows of a model, a job, the list of jobs and the daemon."""

import copy

import recurd
from harness import wait_until
from job_cases import endless, submit
from pages import Page
from recurd._jobs import notebook_views
from recurd._sizes import size_text
from recurd.layers import Add, Dense
from small_models import small_data, small_model


def shown(thing):
    return Page(thing._repr_html_())


def test_a_model_is_shown_without_a_daemon(monkeypatch, tmp_path):
    monkeypatch.setenv("RECURD_BINARY", str(tmp_path / "absent"))
    start = recurd.Input((2,), name="start")
    total = Add(name="sum")([start, Dense(2, name="mix", trainable=False)(start)])
    text = shown(recurd.Model(start, total, name="wired")).text
    assert "mix (Dense) (None, 2) 6 sum (Add) (None, 2) 0" in text
    assert "Trainable params 0 " in text and "Non-trainable params 6 " in text
    assert "optimizer Adam" in shown(small_model()).text
    assert "not built yet" in shown(recurd.Sequential([Dense(1)])).text


def test_a_job_is_shown_as_it_is_now(connection):
    job = submit(small_model(), *small_data(), epochs=3, validation_split=0.25)
    history = recurd.job(job.name).wait(verbose=0)
    page = shown(job)
    assert "finished 3 of 3 epochs" in page.text and page.meters() == [100]
    assert f"val_loss {history['val_loss'][-1]:.4f}" in page.text
    assert [len(each) for each in page.lines()] == [3, 3]


def test_the_list_of_jobs(make_daemon, monkeypatch):
    make_daemon("--user-jobs", "1").start().connect()
    assert shown(recurd.jobs()).text == "There are no jobs."
    first, second = endless(), submit(small_model(), *small_data())
    wait_until(lambda: second.reason, "the second job has been passed over")
    text = shown(recurd.jobs()).text
    assert f"{first.name} {first.owner} \u25cf running" in text and "queued in place 1 0/1" in text
    assert second.reason in shown(second).text
    monkeypatch.setattr(notebook_views, "_MAX_ROWS", 1)
    text = shown(recurd.jobs()).text
    assert "latest 1 of 2" in text and "running" not in text


def test_the_status_is_shown_and_has_the_messages_fields(connection):
    status = connection.status()
    host = status.host_memory
    for text in (shown(status).text, repr(status)):
        assert f"{size_text(host.used_bytes)} of {size_text(host.limit_bytes)}" in text
    assert shown(status).meters()[1] == round(100 * host.used_bytes / host.limit_bytes, 1)
    assert f"recurd {status.version} at {connection.address}" in shown(connection).text
    assert copy.copy(status).pid == status.message.pid and "pid" in dir(status)


def test_showing_does_not_wait_for_a_daemon_that_is_away(make_daemon):
    daemon = make_daemon().start()
    connection = daemon.connect(patience=3600)
    job = submit(small_model(), *small_data())
    job.wait(verbose=0)
    daemon.stop()
    assert "finished" in shown(job).text and "last seen" in shown(job).text
    assert "failed" in shown(connection).text
    daemon.start()
