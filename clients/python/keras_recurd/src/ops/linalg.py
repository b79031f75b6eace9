"""Linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_recurd.src.ops.conversions import convert_to_numpy
from keras_recurd.src.ops.refusals import add_refusals, unsupported
from recurd._ops import norm
from recurd._ops._core import as_float
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor, from_array

__all__ = ["norm", "qr"]


def qr(x: Any, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Computed here, for the orthogonal initializer. So it cannot be part of a step."""
    tensor = as_float(x)
    if context.trace or tensor.node.symbolic or tensor.node.deferred:
        raise unsupported("the operation `keras.ops.linalg.qr` in a traced step")
    q, r = np.linalg.qr(convert_to_numpy(tensor), mode)  # type: ignore[call-overload]
    return from_array(q), from_array(r)


add_refusals(globals())
