"""Keras's `backend`, with the functions of tensors that Keras 2 kept here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recurd import ops
from recurd._arguments import missing_name, restart_names
from recurd._reporting import checked
from recurd._tracer.tensor import Tensor
from recurd._tracer.variable import Variable
from recurd._types import EPSILON, Shape
from recurd.layers import Dot, RepeatVector

# In Keras 2 these took the arguments that they take in `ops`.
# fmt: off
_AS_IN_OPS = (
    "abs", "all", "any", "arange", "cast", "clip", "constant", "cos", "dot", "equal", "exp",
    "gather", "greater", "greater_equal", "l2_normalize", "less", "less_equal", "log", "logsumexp",
    "max", "maximum", "mean", "min", "minimum", "ndim", "not_equal", "one_hot", "ones", "ones_like",
    "pow", "prod", "relu", "reshape", "round", "shape", "sigmoid", "sign", "sin", "softmax",
    "softplus", "square", "squeeze", "stack", "std", "stop_gradient", "sum", "tanh", "tile",
    "transpose", "var", "zeros", "zeros_like",
)
# fmt: on
globals().update({name: getattr(ops, name) for name in _AS_IN_OPS})


@checked
def clear_session(free_memory: bool = True) -> None:
    """Starts automatic names afresh. A model's memory is freed when the model is dropped."""
    restart_names()


@checked
def epsilon() -> float:
    return EPSILON


@checked
def floatx() -> str:
    return "float32"


@checked
def get_value(x: Any) -> Any:
    return np.asarray(x)[()]


@checked
def set_value(x: Variable, value: Any) -> None:
    x.assign(value)


@checked
def int_shape(x: Tensor) -> Shape:
    return x.shape


@checked
def sqrt(x: Any) -> Tensor:
    """0 below 0, unlike `ops.sqrt`."""
    return ops.sqrt(ops.maximum(x, 0.0))


@checked
def argmax(x: Any, axis: int = -1) -> Tensor:
    return ops.argmax(x, axis)


@checked
def concatenate(tensors: Sequence[Any], axis: int = -1) -> Tensor:
    return ops.concatenate(tensors, axis)


@checked
def expand_dims(x: Any, axis: int = -1) -> Tensor:
    return ops.expand_dims(x, axis)


@checked
def flatten(x: Any) -> Tensor:
    return ops.ravel(x)


@checked
def permute_dimensions(x: Any, pattern: Sequence[int]) -> Tensor:
    return ops.transpose(x, pattern)


@checked
def repeat(x: Any, n: int) -> Any:
    return RepeatVector(n)(x)


@checked
def batch_dot(x: Any, y: Any, axes: int | Sequence[int] | None = None) -> Any:
    return Dot((-1, -1 if ops.ndim(y) == 2 else -2) if axes is None else axes)([x, y])


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__, "Use recurd.ops.")
