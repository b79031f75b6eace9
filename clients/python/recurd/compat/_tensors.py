"""What TensorFlow's tensors and variables have, and its spellings in `keras.ops`."""

from __future__ import annotations

import numbers
from typing import Any

import keras
from keras.src.backend import Variable

from keras_recurd.src.patching import replaces
from recurd._tracer.operators import TensorShape
from recurd._tracer.tensor import Tensor
from recurd.compat import _functions
from recurd.compat._spelling import narrowed
from recurd.errors import InvalidArgumentError


def _set_shape(tensor: Any, shape: Any) -> None:
    """Only checks it: a tensor here already knows every length that is fixed."""
    pairs = zip(tensor.shape, shape)
    if len(shape) != len(tensor.shape) or any(a != b for a, b in pairs if None not in (a, b)):
        raise InvalidArgumentError(
            f"A tensor of shape {tensor.shape} cannot have the shape {tuple(shape)}",
            "Use reshape to change it.",
        )


_KINDS: tuple[Any, ...] = (Tensor, keras.KerasTensor, Variable)
for _kind in _KINDS:
    _kind.get_shape = lambda tensor: TensorShape(tensor.shape)
    _kind.set_shape = _set_shape


@replaces("numpy", Variable)
def _numpy(original: Any, variable: Any) -> Any:
    """A scalar gives a NumPy number, which `round` and `json` take."""
    return original(variable)[()]


@replaces("__eq__", Variable)
def _equal(original: Any, variable: Any, other: Any) -> Any:
    """Variables are told apart by identity, so that `weight in weights` works."""
    if other is None or isinstance(other, (Variable, str)):
        return variable is other
    return original(variable, other)


@replaces("__ne__", Variable)
def _not_equal(original: Any, variable: Any, other: Any) -> Any:
    if other is None or isinstance(other, (Variable, str)):
        return variable is not other
    return original(variable, other)


Variable.__hash__ = object.__hash__


@replaces("identity", keras.ops)
def _identity(original: Any, n: Any, *args: Any, **options: Any) -> Any:
    """Keras's matrix for a whole number, and TensorFlow's copy for anything else."""
    return original(n, *args, **options) if isinstance(n, numbers.Integral) else keras.ops.copy(n)


for _name in (
    *("clip_by_norm", "clip_by_value", "concat", "constant", "fill", "gather", "l2_normalize"),
    *("range", "rank", "reverse", "sequence_mask", "squared_difference"),
):
    setattr(keras.ops, _name, getattr(_functions, _name))
for _name in ("all", "any", "logsumexp", "max", "mean", "min", "prod", "std", "sum"):
    setattr(keras.ops, f"reduce_{_name}", getattr(keras.ops, _name))
vars(keras.ops).update(
    is_finite=keras.ops.isfinite,
    is_nan=keras.ops.isnan,
    pow=keras.ops.power,
    reduce_variance=keras.ops.var,
)


def _float32_for_float64(original: Any, /, *args: Any, **options: Any) -> Any:
    """Programs for TensorFlow ask for float64 because NumPy's arrays are."""

    def narrow(value: Any) -> Any:
        return "float32" if (kind := narrowed(value)) is not value and kind == "float32" else value

    return original(*map(narrow, args), **{key: narrow(each) for key, each in options.items()})


for _name in (
    *("arange", "array", "cast", "constant", "convert_to_tensor", "eye", "full", "full_like"),
    *("linspace", "one_hot", "ones", "ones_like", "zeros", "zeros_like"),
):
    replaces(_name, keras.ops)(_float32_for_float64)
replaces("__init__", keras.Variable)(_float32_for_float64)
