"""Between tensors and everything else."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.common import KerasTensor, KerasVariable, standardize_dtype

from keras_recurd.src import host
from keras_recurd.src.dtypes import WRAPPING, computed_as, taken_as
from keras_recurd.src.ops.refusals import refuse_layout
from recurd import _ops as ops
from recurd._integers import converted
from recurd._tracer.operators import overriding_types
from recurd._tracer.tensor import Tensor
from recurd._types import Array

overriding_types.append(KerasTensor)


def convert_to_tensor(x: Any, dtype: Any = None, sparse: Any = None, ragged: Any = None) -> Tensor:
    refuse_layout(sparse or hasattr(x, "tocoo"), ragged)
    if isinstance(x, KerasTensor):
        raise ValueError(
            f"{x} stands for a layer's output in a functional model, and has no value. "
            "Give it only to layers and to the functions of keras.ops."
        )
    if dtype is None:
        return ops.convert_to_tensor(x)
    tensor, name = ops.convert_to_tensor(x, taken_as(dtype)), standardize_dtype(dtype)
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


def shape(x: Any) -> tuple[Any, ...]:
    """The length of a free axis is a tensor. No variable is fetched, and no array copied."""
    is_fixed = isinstance(x, (KerasVariable, KerasTensor, np.ndarray))
    return tuple(x.shape) if is_fixed else ops.shape(x)
