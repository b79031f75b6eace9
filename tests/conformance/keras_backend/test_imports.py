"""What the back end may rest on."""

import ast
import subprocess
import sys

from harness import ROOT

IMITATION = {
    *("activations", "backend", "callbacks", "constraints", "initializers", "layers", "losses"),
    *("metrics", "models", "optimizers", "preprocessing", "regularizers", "saving", "utils"),
    *("_serialization", "Input", "KerasTensor", "Layer", "Model", "Sequential", "from_keras"),
}


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_it_imports_nothing_of_the_imitation():
    files = (ROOT / "clients/python/keras_recurd").rglob("*.py")
    names = {name for file in files for name in imported_names(file)}
    used = {name.split(".")[1] for name in names if name.startswith("recurd.")}
    assert "_tracer" in used
    assert "recurd" not in names, "a plain import would hide which parts are used"
    assert used & IMITATION == set()


def modules_after(statement):
    program = f"import sys; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_recurd_does_not_import_keras():
    assert modules_after("import recurd") & {"keras", "keras_recurd"} == set()


def test_the_back_end_can_be_imported_before_keras_and_needs_no_framework():
    modules = modules_after("import keras_recurd.src.ops")
    assert {"keras_recurd.src.corrections", "keras_recurd.src.fusing"} <= modules
    assert modules & {"jax", "tensorflow", "torch"} == set()
