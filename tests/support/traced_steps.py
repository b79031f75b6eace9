"""Keras code as one traced step, whose graph a test can look into."""

import collections

import numpy as np

from recurd._tracer.tensor import TensorSpec
from recurd._tracer.trace import Trace, gradients


def traced(function, *arrays, free_axes=0):
    """The graph of a function that gives a list of tensors, with its inputs' first axes free."""
    specs = [
        TensorSpec(((None,) * free_axes + x.shape[free_axes:])[: x.ndim], x.dtype.name)
        for x in arrays
    ]
    with Trace() as trace:
        return trace.finish(function(*map(trace.input, specs)))


def run(function, *arrays, free_axes=0):
    return traced(function, *arrays, free_axes=free_axes).run(arrays)


def operations(graph):
    """How many nodes of each operation it has."""
    return collections.Counter(operation for _, operation, _, _ in graph._outline.nodes)


def gradients_of(loss, weights):
    return gradients(loss, [each.storage for each in weights])


def assert_all_close(actual, expected, tolerance=1e-5):
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        np.testing.assert_allclose(a, b, tolerance, tolerance, False, f"result {index}")
