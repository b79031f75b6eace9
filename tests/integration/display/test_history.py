"""A history as a table and as a plot, and the charts that a notebook gets."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import recurd
from job_cases import submit
from pages import Page
from recurd._display import svg
from recurd._display.curves import Chart, Curve
from recurd.callbacks import History
from small_models import small_data, small_model

ARGUMENTS = {"epochs": 6, "initial_epoch": 1, "validation_split": 0.25, "validation_freq": 2}


@pytest.fixture(params=["fit", "job"])
def history(request, connection):
    model = small_model()
    model.compile("adam", "mse", metrics=["mae"])
    if request.param == "job":
        return submit(model, *small_data(), **ARGUMENTS).wait(verbose=0)
    return model.fit(*small_data(), verbose=0, **ARGUMENTS)


def history_of(*epochs):
    history = History()
    for number, logs in enumerate(epochs):
        history.on_epoch_end(number, logs)
    return history


def by_epoch(axes):
    return {each.get_label(): dict(each.get_xydata().tolist()) for each in axes.lines}


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


@pytest.mark.dev_only
def test_a_table_has_each_score_at_its_own_epoch(history):
    table = pickle.loads(pickle.dumps(history)).to_dataframe()
    assert (table.index.name, list(table.index)) == ("epoch", [1, 2, 3, 4, 5])
    assert list(table) == ["loss", "mae", "val_loss", "val_mae"]
    assert list(table.loss) == history.history["loss"]
    validation = dict(zip((1, 3, 5), history.history["val_mae"], strict=True))
    assert table.val_mae.dropna().to_dict() == validation


@pytest.mark.dev_only
def test_a_plot_has_each_score_beside_its_validation(history, pyplot, tmp_path):
    figure = history.plot()
    assert [each.get_title("left") for each in figure.axes] == ["loss", "mae"]
    lines = by_epoch(figure.axes[1])
    assert lines["training"] == dict(enumerate(history.history["mae"], 2))
    assert lines["validation"] == dict(zip((2, 4, 6), history.history["val_mae"], strict=True))
    figure.savefig(tmp_path / "plot.png")
    assert [each.get_title("left") for each in history.plot("val_mae").axes] == ["mae"]
    with pytest.raises(ValueError, match=r"no score 'mse'.*loss, mae"):
        history.plot("mse")


@pytest.mark.dev_only
def test_arrays_and_text_in_the_logs(pyplot):
    history = history_of({"loss": 1, "f1": np.float32([0.5, 0.25]), "note": "a"}, {"loss": 1e-3})
    assert history.to_dataframe().loc[0].to_dict() == {
        "loss": 1,
        "f1[0]": 0.5,
        "f1[1]": 0.25,
        "note": "a",
    }
    [loss] = history.plot().axes
    assert loss.get_yscale() == "log"
    assert [each.get_title("left") for each in history.plot("f1").axes] == ["f1[0]", "f1[1]"]


@pytest.mark.dev_only
def test_a_history_of_several_fits_counts_its_epochs(connection):
    model, kept = small_model(), History()
    for _ in range(3):
        model.fit(*small_data(), verbose=0, callbacks=[kept])
    assert kept.to_dataframe().loss.to_dict() == dict(enumerate(kept.history["loss"]))
    last = model.fit(*small_data(), verbose=0)
    last.history["loss"] += [2.0, 3.0]
    assert list(last.to_dataframe().loss)[1:] == [2, 3]


@pytest.mark.dev_only
def test_an_empty_history(pyplot):
    assert History().to_dataframe().empty
    with pytest.raises(recurd.FailedPreconditionError, match="no epochs"):
        History().plot()


@pytest.mark.parametrize(
    ("method", "package"), [("plot", "matplotlib"), ("to_dataframe", "pandas")]
)
def test_a_missing_package_is_named(method, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(recurd.FailedPreconditionError, match=f"pip install {package}"):
        getattr(history_of({"loss": 1.0}), method)()


def test_importing_the_client_imports_nothing_for_display():
    source = "import recurd, sys; print({'IPython', 'matplotlib', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"


def drawn(values):
    curve = Curve("training", np.arange(len(values)) + 1.0, np.array(values, float))
    return Page(svg.charts([Chart("loss", [curve])], range(len(values))))


def test_a_charts_points_agree_with_its_labels():
    page = drawn([4, 0, 1, 2, 3])
    labels = [each for tag, each in page.elements if tag == "text"]
    places = dict(zip(page.texts[-len(labels) :], labels, strict=True))
    [points] = page.lines()
    for value, (_, y) in zip("40123", points, strict=True):
        assert float(places[value]["y"]) - 3 == pytest.approx(y, abs=1.5)
    assert float(places["5"]["x"]) == points[-1][0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        [1],
        [0, 0],
        [-3, -3],
        [math.nan, math.inf],
        [1, math.nan, 2, -math.inf],
        [1, 1 + 1e-15],
        [5e-324, 0],
        [1e-45, 3e38],
        [5e-324, 1e308],
        [1e200, 1e308],
        [-1e308, 1e308],
    ],
)
def test_any_values_can_be_charted(values):
    [points] = drawn(values).lines()
    assert len(points) == np.isfinite(values).sum()


def test_a_long_history_is_thinned_but_keeps_its_spikes():
    values = np.ones(100_000)
    values[54_321] = 2
    [points] = drawn(values).lines()
    assert len(points) <= 300 and len({y for _, y in points}) == 2
