"""Whatever a job, model, layer or metric is called, the name is only ever text."""

import csv
import io

import pytest

import recurd
from pages import OUR_TAGS, Page
from recurd import callbacks
from recurd.layers import Dense
from small_models import small_data

NAME = "=1+1<img src=x onerror=a()>\"'&lt; $\\oops$ \x9b2J\u202e\u2028 \n\r\x1b[2J"
# A layer's name may hold none of ASCII's control characters.
LAYER = NAME.rpartition(" ")[0]
SPELT_LAYER = "=1+1<img src=x onerror=a()>\"'&lt; $\\oops$ \\x9b2J\\u202e\\u2028"
SPELT = SPELT_LAYER + " \\n\\r\\x1b[2J"
# Nor may that of a job's score hold any other.
SCORE, SPELT_SCORE = LAYER.replace("\x9b", ""), SPELT_LAYER.replace("\\x9b", "")
DATA = small_data(row=(3,))


def named_model(metric):
    model = recurd.Sequential([recurd.Input((3,)), Dense(1, name=LAYER)], name=LAYER)
    model.compile("sgd", "mse", metrics=[recurd.metrics.MeanAbsoluteError(name=metric)])
    return model


@pytest.fixture
def model(connection):
    return named_model(NAME)


@pytest.fixture
def job(connection):
    job = named_model(SCORE).submit(*DATA, name=NAME, epochs=2, validation_split=0.25, verbose=0)
    job.wait(verbose=0)
    yield job
    job.delete()


def assert_lines(text, count):
    assert [each.isprintable() for each in text.split("\n")] == [True] * count, text


def test_in_a_terminal_or_a_log(model, job, capsys):
    model.fit(*DATA)
    printed = capsys.readouterr().out
    assert_lines(printed, 2)
    assert printed.count(SPELT) == 1
    job.model().submit(*DATA, name=NAME + "2").delete()
    job.wait()
    printed, said = capsys.readouterr()
    assert_lines(printed, 5)
    assert_lines(said, 2)
    model.summary()
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable()
    assert SPELT_LAYER in printed
    assert_lines(repr((job, recurd.jobs(), job.status())), 1)


def test_in_errors_and_warnings(model, tmp_path):
    keep = callbacks.ModelCheckpoint(tmp_path / "best.keras", save_best_only=True)
    with pytest.warns(UserWarning) as warned:
        model.fit(*DATA, verbose=0, callbacks=[keep])
    assert SPELT in str(warned[0].message)
    for attempt in (lambda: recurd.job(NAME), lambda: model.submit(*DATA, name="refused")):
        with pytest.raises(recurd.Error) as caught:
            attempt()
        assert_lines(str(caught.value), 1)


def test_in_html(model, job):
    for thing, name in ((model, SPELT_LAYER), (job, SPELT), (recurd.jobs(), SPELT)):
        html = thing._repr_html_()
        page = Page(html)
        assert html.isprintable() and name in page.texts
        assert {tag for tag, _ in page.elements} <= OUR_TAGS
        assert not [key for _, attributes in page.elements for key in attributes if key[:2] == "on"]
        assert "mathjax_ignore" in page.elements[0][1]["class"]
    labels = [each.get("aria-label") for _, each in Page(job._repr_html_()).elements]
    assert f"{SPELT_SCORE} by epoch" in labels


@pytest.mark.dev_only
def test_in_a_plot(job):
    from matplotlib import pyplot

    figure = job.history.plot(SCORE)
    # As mathematics, \oops would be an error.
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_title("left") == SPELT_SCORE
    pyplot.close(figure)


@pytest.mark.dev_only
def test_in_a_spreadsheet(model, job, tmp_path):
    note = callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(note="@SUM(A1)"))
    history = model.fit(*DATA, verbose=0, callbacks=[note, callbacks.CSVLogger(tmp_path / "log")])
    tables = [each.to_dataframe().to_csv() for each in (history, job.history)]
    for text in (*tables, (tmp_path / "log").read_text()):
        rows = list(csv.reader(io.StringIO(text)))
        assert {f"'{SPELT}", f"'{SPELT_SCORE}"} & set(rows[0])
        assert not [cell for row in rows for cell in row if cell.startswith(("=", "@"))]


@pytest.mark.dev_only
def test_in_tensorboard(model, job, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    model.fit(*DATA, verbose=0, callbacks=[callbacks.TensorBoard(tmp_path / "fit")])
    job.export_tensorboard(tmp_path / "job")
    for each, name in (("fit", SPELT), ("job", SPELT_SCORE)):
        events = EventAccumulator(str(tmp_path / each / "train")).Reload()
        assert f"epoch_{name}" in events.Tags()["scalars"]
