"""The programs in examples/."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.dev_only
def test_stateful_beats_the_naive_forecast(daemon, tmp_path):
    plot = tmp_path / "plot.png"
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / "stateful.py", "--plot", plot],
        env=os.environ | {"RECURD_ADDRESS": daemon.address},
        text=True,
    )
    held_out, naive = map(float, re.findall(r"RMSE: +([\d.]+)", output))
    assert held_out < 23
    assert naive == 32.9
    assert output.count("229/229 [") == 30
    assert plot.read_bytes().startswith(b"\x89PNG")
