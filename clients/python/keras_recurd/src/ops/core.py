"""Conversions and slices."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common import KerasTensor, KerasVariable, standardize_dtype

from keras_recurd.src import host
from keras_recurd.src.dtypes import WRAPPING, computed_as, taken_as
from keras_recurd.src.ops.refusals import add_refusals, refuse_layout
from recurd import ops
from recurd._integers import converted
from recurd._tracer.operators import overriding_types
from recurd._tracer.tensor import Tensor
from recurd._types import Array
from recurd.ops import is_tensor, shape, slice, stop_gradient, unstack

__all__ = [
    "cast",
    "convert_to_numpy",
    "convert_to_tensor",
    "is_tensor",
    "shape",
    "slice",
    "stop_gradient",
    "unstack",
]

overriding_types.append(KerasTensor)


def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Tensor:
    refuse_layout(sparse, ragged)
    if dtype is None:
        return ops.convert_to_tensor(x)
    tensor = ops.convert_to_tensor(x, taken_as(dtype))
    name = standardize_dtype(dtype)
    if name in WRAPPING and (known := host.value_of(tensor)) is not None:
        converted("A tensor", known, name)
    return tensor


def convert_to_numpy(x: Any) -> Array:
    if isinstance(x, KerasVariable):
        x = x.value
    known = host.value_of(x) if isinstance(x, Tensor) else None
    return np.array(x if known is None else known)


def cast(x: Any, dtype: Any) -> Tensor:
    is_exact = standardize_dtype(dtype) in WRAPPING and ops.dtype(x) == "bool"
    return ops.cast(x, "int32" if is_exact else computed_as(dtype))


__all__ += add_refusals(globals())
