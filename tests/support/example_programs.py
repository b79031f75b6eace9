"""Runs the programs of an examples/ directory at small sizes, and checks that each learns."""

import os
import re
import subprocess
import sys

import pytest

from event_files import scalars_in
from recurd.compat import tf

# The options of each short form, its naive figure, and the figure that it must do better than.
SHORT_FORMS = {
    "mlp": ("", 0.1, 0.855),
    "gru": ("", 2.91, 2.8),
    "music": ("--epochs 1 --units 32 --window 8", 5.42, 5.25),
    "text_classification": ("--epochs 2", 0.232, 0.55),
    "characters": ("--epochs 1 --units 48", 3.64, 3.55),
    "seq2seq": ("--epochs 2", 0.494, 0.65),
    "autoencoder": ("--epochs 2", 1.93, 1.4),
}
NOT_RUN = {
    "debian_data.py": "The others import it to find their data.",
    "pytorch_loop.py": "It needs PyTorch. ./dev test pytorch runs today's copy.",
    "search.py": "It needs a Ray cluster. ./dev test ray runs today's copy.",
}


def programs_in(examples):
    """Any that check_example does not know will fail there."""
    return sorted(path for path in examples.glob("*.py") if path.name not in NOT_RUN)


def run_example(program, *options, directory, **environment):
    """What it printed, and its held-out and naive figures."""
    output = subprocess.check_output(
        [sys.executable, program, *options], env=os.environ | environment, cwd=directory, text=True
    )
    held_out, naive = re.findall(r"^(?:Held-out|Naive) [\w ]+: +([\d.]+)", output, re.MULTILINE)
    return output, float(held_out), float(naive)


def _check_stateful(program, make_daemon, directory):
    address = make_daemon().start().address
    output, held_out, naive = run_example(program, directory=directory, RECURD_ADDRESS=address)
    assert held_out < 23
    assert naive == 32.9
    assert output.count("229/229 [") == 30
    assert (directory / "build/stateful.png").read_bytes().startswith(b"\x89PNG")


def _check_bilstm(program, make_daemon, directory):
    address = make_daemon("--host-memory", "256M").start().address
    options = ["--out", directory, "--epochs=2"]
    _, held_out, naive = run_example(program, *options, directory=directory, RECURD_ADDRESS=address)
    assert held_out < 0.97 * naive
    assert [step for step, _, _ in scalars_in(directory / "logs")][:3] == [1, 2, 3]
    assert tf.train.latest_checkpoint(directory / "checkpoints")


def _check_short_form(program, make_daemon, directory):
    assert program.stem in SHORT_FORMS, f"{program.name} needs a row in SHORT_FORMS"
    options, expected_naive, bar = SHORT_FORMS[program.stem]
    address = make_daemon().start().address
    _, held_out, naive = run_example(
        program, *options.split(), directory=directory, RECURD_ADDRESS=address
    )
    assert naive == pytest.approx(expected_naive, abs=0.01)
    assert held_out > bar if bar > naive else held_out < bar


def check_example(program, make_daemon, directory):
    checks = {"stateful": _check_stateful, "bilstm": _check_bilstm}
    checks.get(program.stem, _check_short_form)(program, make_daemon, directory)
