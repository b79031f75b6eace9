"""Exports a model, and compares it with what ONNX Runtime makes of the file."""

import numpy as np
import onnx
import onnxruntime
from keras import tree


def exported(model, directory, **options):
    path = directory / "model.onnx"
    model.export(path, format="onnx", verbose=False, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path)


def random_inputs(model, rows, steps):
    shapes = [(rows, steps, *each.shape[2:]) for each in model.inputs]
    return [np.random.default_rng(1).standard_normal(each, "float32") for each in shapes]


def assert_agrees(model, session, x):
    names = [each.name for each in session.get_inputs()]
    found = session.run(None, dict(zip(names, tree.flatten(x), strict=True)))
    expected = tree.flatten(model.predict_on_batch(x))
    for ours, theirs in zip(expected, found, strict=True):
        np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=1e-5)
