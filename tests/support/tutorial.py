"""Runs the tutorial's notebook in a real Jupyter kernel."""

import json
import re

import recurd
from kernel import run_cells


def tutorial_cells(notebook, *tags):
    """The code of those with one of the tags, or of all."""
    code = [each for each in json.loads(notebook.read_text())["cells"] if "outputs" in each]
    assert [each["outputs"] for each in code] == [[]] * len(code), "commit it without outputs"
    chosen = [each for each in code if not tags or set(tags) & {*each["metadata"].get("tags", ())}]
    return ["".join(each["source"]) for each in chosen]


def run_tutorial(sources, daemon, directory):
    """The figures that it prints."""
    found = run_cells(sources, daemon, directory)
    assert [error["evalue"] for cell in found for error in cell.errors] == []
    assert [cell.said for cell in found if cell.said] == []
    lines = re.findall(r"^(.*): +([\d.e+-]+)", "".join(each.printed for each in found), re.M)
    return {name: float(value) for name, value in lines}


def check_tutorial(notebook, make_daemon, directory):
    """It learns, and a new kernel can come back for its job."""
    daemon = make_daemon().start()
    *cells, last = tutorial_cells(notebook)
    assert last == "job.delete()"
    figures = run_tutorial(cells, daemon, directory)
    assert figures["Held-out RMSE"] < 2.8 and figures["Naive RMSE"] == 2.91
    assert figures.pop("Largest difference after loading") == 0
    assert list(directory.glob("logs/seattle/validation/*tfevents*"))
    assert run_tutorial(tutorial_cells(notebook, "setup", "reattach"), daemon, directory) == figures
    daemon.connect()
    assert recurd.jobs() == []
