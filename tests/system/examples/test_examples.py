"""The programs in examples/."""

import os
import re
import subprocess
import sys

import pytest

from event_files import scalars_in
from harness import ROOT
from recurd.compat import tf

EXAMPLES = ROOT / "examples"

pytestmark = pytest.mark.dev_only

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


def run(name, *options, daemon, directory):
    """What the example printed, and its held-out and naive figures."""
    output = subprocess.check_output(
        [sys.executable, EXAMPLES / f"{name}.py", *options],
        env=os.environ | {"RECURD_ADDRESS": daemon.address},
        cwd=directory,
        text=True,
    )
    held_out, naive = re.findall(r"^(?:Held-out|Naive) [\w ]+: +([\d.]+)", output, re.MULTILINE)
    return output, float(held_out), float(naive)


def test_stateful_beats_the_naive_forecast(daemon, tmp_path):
    output, held_out, naive = run("stateful", daemon=daemon, directory=tmp_path)
    assert held_out < 23
    assert naive == 32.9
    assert output.count("229/229 [") == 30
    assert (tmp_path / "build/stateful.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", SHORT_FORMS)
def test_an_example_learns(name, daemon, tmp_path):
    options, expected_naive, bar = SHORT_FORMS[name]
    _, held_out, naive = run(name, *options.split(), daemon=daemon, directory=tmp_path)
    assert naive == pytest.approx(expected_naive, abs=0.01)
    assert held_out > bar if bar > naive else held_out < bar


def run_bilstm(source, directory, *options, **environment):
    (directory / "program.py").write_text(source)
    path = os.pathsep.join([str(EXAMPLES), os.environ["PYTHONPATH"]])
    output = subprocess.check_output(
        [sys.executable, directory / "program.py", "--out", directory, *options],
        env=os.environ | environment | {"PYTHONPATH": path},
        text=True,
    )
    return map(float, re.findall(r"^(?:Held-out|Naive) error: +([\d.]+)", output, re.MULTILINE))


def test_the_bilstm_example_learns_within_256_mib(make_daemon, tmp_path):
    address = make_daemon("--host-memory", "256M").start().address
    source = (EXAMPLES / "bilstm.py").read_text()
    held_out, naive = run_bilstm(source, tmp_path, "--epochs=2", RECURD_ADDRESS=address)
    assert held_out < 0.97 * naive
    assert [step for step, _, _ in scalars_in(tmp_path / "logs")][:3] == [1, 2, 3]
    assert tf.train.latest_checkpoint(tmp_path / "checkpoints")


def test_the_bilstm_example_runs_on_tensorflow_with_its_import_changed(tmp_path):
    source = (EXAMPLES / "bilstm.py").read_text()
    changed = source.replace("\nfrom recurd.compat import tf\n", "\nimport tensorflow as tf\n")
    assert "recurd" not in changed
    held_out, naive = run_bilstm(changed, tmp_path, "--epochs=1", "--sayings=500")
    assert held_out < 2 * naive
