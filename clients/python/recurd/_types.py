"""Shapes and element types."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy.typing as npt

from recurd.v1 import graph_pb2

Array = npt.NDArray[Any]
# None marks a free axis.
Shape = tuple[int | None, ...]

ELEMENT_BYTES = 4
# Keras's guard against dividing by zero and taking its logarithm.
EPSILON = 1e-7
FLOAT32 = "<f4"
INT32 = "<i4"

_DATA_TYPES = {FLOAT32: graph_pb2.DATA_TYPE_FLOAT32, INT32: graph_pb2.DATA_TYPE_INT32}


def type_message(dtype: str, shape: Shape) -> graph_pb2.TensorType:
    axes = [-1 if length is None else length for length in shape]
    return graph_pb2.TensorType(dtype=_DATA_TYPES[dtype], shape=axes)


class TensorType(NamedTuple):
    """An element type and a shape with no free axis."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def message(self) -> graph_pb2.TensorType:
        return type_message(self.dtype, self.shape)
