"""The programs of docs/pytorch.md, and the example."""

import re

import recurd
from example_programs import run_example
from harness import ROOT
from torch_models import assert_close


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text()):
        exec(block, names)
    recurd.job("forecast").delete()
    recurd.model("forecast").delete()
    expected = names["again"](names["x"][:5, :7]).detach().numpy()
    assert_close(names["prediction"], expected)


def test_the_example_learns(daemon, tmp_path):
    program = ROOT / "examples/pytorch_loop.py"
    _, held_out, naive = run_example(program, directory=tmp_path, RECURD_ADDRESS=daemon.address)
    assert held_out < naive / 3
