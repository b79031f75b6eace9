"""The tutorial, and the client's displays, in a real Jupyter kernel."""

import re

import pytest

from harness import ROOT
from kernel import run_cells
from pages import OUR_TAGS, Page
from tutorial import check_tutorial

TUTORIAL = ROOT / "examples" / "tutorial.ipynb"

pytestmark = pytest.mark.dev_only

SETUP = """
import contextlib, io, os, signal, time
import numpy as np, recurd
from recurd.callbacks import LambdaCallback

x = np.random.default_rng(0).standard_normal((8, 3))
y = x.sum(axis=1)

def make(rate=0.1, name="plain", metric="mae"):
    model = recurd.Sequential([recurd.Input((3,)), recurd.layers.Dense(1)], name=name)
    metrics = [recurd.metrics.MeanAbsoluteError(name=metric)]
    model.compile(recurd.optimizers.SGD(rate), "mse", metrics=metrics)
    return model

def interrupt(epoch, logs):
    if epoch == 2:
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(60)
"""
CELLS = {
    "setup": SETUP,
    "live": """
from recurd._display import panel
usual = panel._REDRAW_SECONDS, panel._DRAWING_SHARE
panel._REDRAW_SECONDS, panel._DRAWING_SHARE = 0, float("inf")
each_batch = LambdaCallback(on_train_batch_end=lambda *_: None)
history = make().fit(x, y, 2, 3, validation_data=(x, y), callbacks=[each_batch])
panel._REDRAW_SECONDS, panel._DRAWING_SHARE = usual
print(f"{history.history['val_loss'][-1]:.4f}", end="")
""",
    "many": """
started = time.monotonic()
make(1e-3).fit(x, y, epochs=500)
print(time.monotonic() - started)
""",
    "one": "make().fit(x, y)",
    "lines": "make().fit(x, y, epochs=2, verbose=1);",
    "silent": "make().fit(x, y, epochs=2, verbose=0);",
    "redirected": """
with contextlib.redirect_stdout(io.StringIO()) as log:
    make().fit(x, y, epochs=2)
print(log.getvalue().count("\\n"), end="")
""",
    "plot": "history.plot()",
    "plot in passing": "figure = history.plot()",
    "interrupted": "make().fit(x, y, epochs=9, callbacks=[LambdaCallback(interrupt)])",
    "diverged": "make(1e4).fit(x, y, epochs=99)",
    "absent": "def find():\n    return recurd.job('absent').history\nfind()",
    "lacking": "recurd.to_keras",
    "summary": "make().summary()",
    "names": """
name = "<img src=x onerror=a()>$x$"
make(name=name, metric=name + "\\n\\x1b[2J").fit(x, y, epochs=2)
""",
    "paused": """
job = make(1e-3).submit(x, y, name="<i>\\x1b[2J", epochs=10**6)
job.pause()
job.wait(timeout=0)
""",
    "cancelled": "job.cancel(); job.wait()",
    "end": "job.delete()",
}


@pytest.fixture(scope="module")
def cells(shared_daemon, tmp_path_factory):
    found = run_cells(list(CELLS.values()), shared_daemon("cpu"), tmp_path_factory.mktemp("cells"))
    return dict(zip(CELLS, found, strict=True))


def panel(cell):
    [html] = cell.shown("text/html")
    return Page(html)


def test_a_fit_is_one_panel_whose_plot_grows(cells):
    live = cells["live"]
    pages = [Page(each["text/html"]) for each in live.updates]
    progress = [each.meters()[0] for each in pages]
    assert progress == sorted(progress) and {25, 50, 75, 100} <= set(progress)
    [half] = [each for each in pages if "Epoch 2/3 step 2/4" in each.text]
    assert " left " in half.text and [len(each) for each in half.lines()] == [1, 1, 2, 1, 1]
    assert [len(each) for each in panel(live).lines()] == [3] * 4
    assert f"val_loss {live.printed}" in panel(live).text
    assert re.match(r"plain: Epoch 3/3, .* on cpu - loss", live.shown("text/plain")[0])


def test_quick_epochs_do_not_flood_the_notebook(cells):
    many = cells["many"]
    assert len(many.updates) <= 4 * float(many.printed) + 2
    assert "Epoch 500/500" in panel(many).text


def test_the_other_kinds_of_progress_are_text(cells):
    assert "1/1 [====" in cells["one"].printed
    assert cells["one"].shown("text/plain") == ["<History of 1 epoch: loss, mae>"]
    assert "Epoch 2/2\n" in cells["lines"].printed and not cells["lines"].shown("text/html")
    assert cells["silent"].outputs == []
    assert cells["redirected"].printed == "4" and not cells["redirected"].shown("text/html")


def test_a_summary_has_the_layers_and_the_memory(cells):
    assert any("Total params" in each for each in cells["summary"].shown("text/html"))
    assert "Training memory, for batches of 32" in cells["summary"].printed


def test_a_plot_is_shown_once(cells):
    assert [len(cells[each].shown("image/png")) for each in ("plot", "plot in passing")] == [1, 1]


@pytest.mark.parametrize(
    ("cell", "note", "error"),
    [
        ("interrupted", "interrupted", "KeyboardInterrupt"),
        ("diverged", "ended by an error", "NonFiniteError"),
        ("paused", "no longer watched", "WaitTimeoutError"),
        ("cancelled", "cancelled", "AbortedError"),
    ],
)
def test_a_panel_says_why_it_stopped(cells, cell, note, error):
    assert note in panel(cells[cell]).text and " left" not in panel(cells[cell]).text
    assert [each["ename"] for each in cells[cell].errors] == [error]


@pytest.mark.parametrize(
    ("cell", "frames"), [("diverged", 1), ("absent", 2), ("lacking", 1), ("paused", 1)]
)
def test_a_traceback_has_only_the_notebooks_lines(cells, cell, frames):
    [error] = cells[cell].errors
    text = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error["traceback"]))
    assert text.count("Cell In[") == frames and "File " not in text and "grpc" not in text.lower()
    assert text.endswith(f"{error['ename']}: {error['evalue']}")


def test_names_are_only_text(cells):
    assert any("is paused" in each["text/plain"] for each in cells["paused"].updates)
    for name in ("names", "paused"):
        for each in cells[name].updates:
            assert {tag for tag, _ in Page(each["text/html"]).elements} <= OUR_TAGS
            assert (each["text/html"] + each["text/plain"]).isprintable()
    assert "<img src=x onerror=a()>$x$\\n\\x1b[2J" in panel(cells["names"]).texts
    assert all(each.isprintable() for each in cells["names"].shown("text/plain"))


def test_the_tutorial_runs_and_a_new_kernel_can_reattach(make_daemon, tmp_path):
    check_tutorial(TUTORIAL, make_daemon, tmp_path)
