"""The programs in examples/."""

import pytest

from example_programs import check_example, programs_in, run_example
from harness import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("program", programs_in(EXAMPLES), ids=lambda path: path.stem)
def test_an_example_learns(program, make_daemon, tmp_path):
    check_example(program, make_daemon, tmp_path)


def test_the_bilstm_example_runs_on_tensorflow_with_its_import_changed(tmp_path):
    source = (EXAMPLES / "bilstm.py").read_text()
    changed = source.replace("\nfrom recurd.compat import tf\n", "\nimport tensorflow as tf\n")
    assert "recurd" not in changed
    (program := tmp_path / "program.py").write_text(changed)
    options = ["--out", tmp_path, "--epochs=1", "--sayings=500"]
    environment = {"PYTHONPATH": EXAMPLES, "KERAS_BACKEND": "tensorflow"}
    _, held_out, naive = run_example(program, *options, directory=tmp_path, **environment)
    assert held_out < 2 * naive
