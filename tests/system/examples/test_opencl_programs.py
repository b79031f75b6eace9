"""The five programs train on PoCL. This takes minutes: ./dev opencl programs."""

import re
import subprocess
import sys

import pytest

from example_programs import SHORT_FORMS
from harness import ROOT

pytestmark = [pytest.mark.pocl, pytest.mark.dev_only, pytest.mark.full_only]

OPTIONS = {
    "stateful": "--epochs 8",
    "mlp": "--epochs 1",
    "gru": "--epochs 8",
    "bilstm": "--epochs 1 --sayings 3000",
    "music": SHORT_FORMS["music"][0],
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_program_learns_as_it_does_on_the_cpu(name, shared_daemon, tmp_path, monkeypatch):
    figures = {}
    for device in ("cpu", "pocl"):
        monkeypatch.setenv("RECURD_ADDRESS", shared_daemon(device).address)
        command = [sys.executable, ROOT / f"examples/{name}.py", *OPTIONS[name].split()]
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        found = re.findall(r"^(?:Held-out|Naive) [\w ]+: +([\d.]+)", output, re.MULTILINE)
        figures[device], naive = map(float, found)
    print(f"\n{name} {OPTIONS[name]}: {figures}, naive {naive}")
    assert figures["pocl"] > naive if name == "mlp" else figures["pocl"] < naive
    assert figures["pocl"] == pytest.approx(figures["cpu"], rel=0.02)
