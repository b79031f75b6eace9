"""Every example's models, exported to ONNX, at a batch size and a length that they never saw."""

import ast
import runpy
import sys

import numpy as np
import pytest

import recurd as keras
from example_programs import programs_in
from harness import ROOT
from onnx_files import exported
from tutorial import tutorial_cells

EXAMPLES = ROOT / "examples"
SHORTEST = {
    "bilstm": "--sayings 500",
    "characters": "--units 16",
    "music": "--units 16 --window 4",
}
ROWS, STEPS = 3, 37


def models_of(program, monkeypatch):
    """Also those that only a function of it has held."""
    made, initialize = [], keras.Model.__init__

    def note(model, *args, **kwargs):
        made.append(model)
        initialize(model, *args, **kwargs)

    monkeypatch.setattr(keras.Model, "__init__", note)
    monkeypatch.syspath_prepend(program.parent)
    options = f"--epochs 1 {SHORTEST.get(program.stem, '')}".split()
    monkeypatch.setattr(sys, "argv", [str(program), *options])
    runpy.run_path(str(program), run_name="__main__")
    inner = {getattr(each, "_functional", None) for each in made}
    return [each for each in dict.fromkeys(made) if each.built and each not in inner]


def models_of_the_search(program, _):
    """The search itself needs Ray."""
    source, names = program.read_text(), {"keras": keras, "Any": object}
    for each in ast.parse(source).body:
        if (code := ast.unparse(each)).startswith(("WINDOW =", "def build(")):
            exec(code, names)
    return [names["build"]({"cell": cell, "units": 64}) for cell in ("lstm", "gru")]


def models_of_the_tutorial(notebook, _):
    names = {"recurd": keras}
    for cell in tutorial_cells(notebook):
        exec(cell.replace("recurd.connect()", ""), names)
        if "history" in names:
            break
    return [names["model"]]


MODELS_OF = dict.fromkeys(programs_in(EXAMPLES), models_of) | {
    EXAMPLES / "search.py": models_of_the_search,
    EXAMPLES / "tutorial.ipynb": models_of_the_tutorial,
}


def random_input(port):
    """Those with only a batch axis and a time axis are ids, and 0 may be their padding."""
    random = np.random.default_rng(0)
    shape = [n if isinstance(n, int) else STEPS if i else ROWS for i, n in enumerate(port.shape)]
    is_ids = len(shape) == 2 and isinstance(port.shape[1], str)
    values = random.integers(6, size=shape) if is_ids else random.random(shape)
    return values.astype("int32" if "int32" in port.type else "float32")


def predicted(model, inputs):
    if model.layers and isinstance(model.layers[0], keras.layers.TextVectorization):
        model = keras.Sequential(model.layers[1:])
    for layer in model.layers:
        if getattr(layer, "stateful", False):
            layer.reset_states()
    return keras.tree.flatten(model(inputs if len(inputs) > 1 else inputs[0]))


@pytest.mark.parametrize("program", MODELS_OF, ids=lambda path: path.stem)
def test_onnx_runtime_agrees(program, connection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as while_it_runs:
        models = MODELS_OF[program](program, while_it_runs)
    assert models
    # Keras would hold a model to the length of its Input.
    monkeypatch.setattr(
        "keras.src.layers.input_spec.assert_input_compatibility", lambda *_, **__: None
    )
    for model in models:
        session = exported(model, tmp_path)
        states = {each.name.removesuffix("/next") for each in session.get_outputs()}
        given = {x.name: random_input(x) * (x.name not in states) for x in session.get_inputs()}
        expected = predicted(model, [x for name, x in given.items() if name not in states])
        for ours, theirs in zip(expected, session.run(None, given)[: len(expected)], strict=True):
            np.testing.assert_allclose(theirs, np.array(ours), rtol=1e-5, atol=1e-5)
        has_time = program.stem != "mlp" and len(session.get_inputs()[0].shape) == 3
        assert not has_time or STEPS in next(iter(given.values())).shape
