"""Turns a graph into an ONNX model. It needs the package `onnx`, so it is imported by name."""

from recurd._onnx import axes, elementwise, movement, products, sequences
from recurd._onnx.model import Port, exported, to_onnx

__all__ = [
    "Port",
    "axes",
    "elementwise",
    "exported",
    "movement",
    "products",
    "sequences",
    "to_onnx",
]
