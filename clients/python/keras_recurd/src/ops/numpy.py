"""Keras's `numpy` operations. Keras itself composes those that are neither here nor refused."""

# ruff: noqa: F401 - Keras looks the imported names up here.

from __future__ import annotations

import math
from typing import Any

import numpy as np
from keras.src.backend.common.backend_utils import vectorize_impl

from keras_recurd.src.dtypes import computed_as
from keras_recurd.src.ops.arranging import (
    column_stack,
    cross,
    diag,
    diagonal,
    diff,
    hstack,
    kron,
    pad,
    repeat,
    roll,
    rot90,
    vstack,
)
from keras_recurd.src.ops.control_flow import vectorized_map
from keras_recurd.src.ops.conversions import convert_to_tensor, shape
from keras_recurd.src.ops.creation import (
    arange,
    bartlett,
    eye,
    full,
    full_like,
    identity,
    kaiser,
    linspace,
    logspace,
    meshgrid,
    ones,
    ones_like,
    tri,
    zeros,
    zeros_like,
)
from keras_recurd.src.ops.ordering import (
    argsort,
    digitize,
    median,
    nonzero,
    percentile,
    quantile,
    searchsorted,
    sort,
    unique,
)
from keras_recurd.src.ops.refusals import add_refusals, refuse_layout, require_value, unsupported
from keras_recurd.src.ops.whole_numbers import (
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    gcd,
    lcm,
    left_shift,
    right_shift,
)
from recurd import _ops as ops
from recurd._ops import (
    absolute,
    add,
    all,
    any,
    append,
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    argmax,
    argmin,
    average,
    broadcast_to,
    ceil,
    clip,
    concatenate,
    copy,
    cos,
    cosh,
    count_nonzero,
    divide,
    divide_no_nan,
    dot,
    equal,
    exp,
    expand_dims,
    expm1,
    flip,
    floor,
    floor_divide,
    greater,
    greater_equal,
    i0,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    matmul,
    maximum,
    mean,
    minimum,
    mod,
    moveaxis,
    multiply,
    negative,
    nextafter,
    not_equal,
    outer,
    power,
    ravel,
    reciprocal,
    reshape,
    round,
    sign,
    sin,
    sinh,
    size,
    split,
    sqrt,
    square,
    squeeze,
    stack,
    std,
    subtract,
    sum,
    swapaxes,
    take,
    take_along_axis,
    tan,
    tanh,
    tensordot,
    tile,
    transpose,
    tril,
    triu,
    var,
)
from recurd._ops._core import as_float, refuse
from recurd._tracer.tensor import Tensor
from recurd.errors import WrongArgumentError

abs = absolute
array = convert_to_tensor
true_divide = divide
empty = zeros
bitwise_invert = bitwise_not
bitwise_left_shift = left_shift
bitwise_right_shift = right_shift
# No tensor is complex.
conj = conjugate = real = copy
imag = zeros_like

_LARGEST = float(np.finfo(np.float32).max)


def ndim(x: Any) -> int:
    return len(shape(x))


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    return ops.einsum(subscripts, *operands)


def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None and x2 is None:
        return nonzero(condition)
    if x1 is None or x2 is None:
        raise refuse("`x1` and `x2` either both should be `None`, or neither", "Give both values.")
    return ops.where(condition, x1, x2)


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = ops.where(condition, choice, default)
    return convert_to_tensor(default)


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    result = ops.max(x, axis, keepdims)
    return result if initial is None else maximum(result, ops.cast(initial, result.dtype))


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    result = ops.min(x, axis, keepdims)
    return result if initial is None else minimum(result, ops.cast(initial, result.dtype))


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    return ops.prod(x if dtype is None else ops.cast(x, computed_as(dtype)), axis, keepdims)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return ops.cumsum(x if dtype in (None, "bool") else ops.cast(x, computed_as(dtype)), axis)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    factors = x if dtype in (None, "bool") else ops.cast(x, computed_as(dtype))
    return ops.cumprod(factors, axis)


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return sum(diagonal(x, offset, axis1, axis2), -1)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    heights = moveaxis(as_float(y), axis, -1)
    widths = dx if x is None else diff(x if ndim(x) == 1 else moveaxis(x, axis, -1))
    return sum((heights[..., 1:] + heights[..., :-1]) * widths, -1) / 2


def vdot(x1: Any, x2: Any) -> Tensor:
    return dot(ravel(x1), ravel(x2))


def inner(x1: Any, x2: Any) -> Tensor:
    return tensordot(x1, x2, [[-1], [-1]]) if ndim(x1) and ndim(x2) else multiply(x1, x2)


def isclose(
    x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    is_near = absolute(subtract(x1, x2)) <= atol + rtol * absolute(x2)
    close = (is_near & isfinite(x2)) | equal(x1, x2)
    return close | (isnan(x1) & isnan(x2)) if equal_nan else close


def isneginf(x: Any) -> Tensor:
    return equal(x, -math.inf)


def isposinf(x: Any) -> Tensor:
    return equal(x, math.inf)


def isreal(x: Any) -> Tensor:
    return ones_like(x, "bool")


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    found = any(expand_dims(x1, -1) == ravel(x2), -1)
    return ~found if invert else found


def nan_to_num(x: Any, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.dtype != "float32":
        return tensor
    ends = [_LARGEST if posinf is None else posinf, -_LARGEST if neginf is None else neginf]
    return select([isnan(tensor), isposinf(tensor), isneginf(tensor)], [nan, *ends], tensor)


def heaviside(x1: Any, x2: Any) -> Tensor:
    x = as_float(x1)
    return select([x > 0, x < 0, x == 0], [1.0, 0.0, x2], x)


def trunc(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.dtype != "float32":
        return tensor
    return ops.where(tensor < 0, ceil(tensor), floor(tensor))


def signbit(x: Any) -> Tensor:
    """The reciprocal tells -0 from 0. A NaN counts as positive."""
    return less(x, 0) | (reciprocal(x) < 0)


def sinc(x: Any) -> Tensor:
    is_zero = equal(x, 0)
    angle = math.pi * ops.where(is_zero, 1.0, x)
    return ops.where(is_zero, 1.0, sin(angle) / angle)


def ldexp(x1: Any, x2: Any) -> Tensor:
    """In three factors, since float32 may hold the result but not the power of two."""
    if ops.dtype(x2) != "int32":
        raise WrongArgumentError("The exponent of ldexp must be an integer", "Cast it to int32.")
    exponent = clip(x2, -378, 378)
    third = exponent // 3
    return as_float(x1) * 2.0**third * 2.0**third * 2.0 ** (exponent - 2 * third)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    exponents = arange(shape(x)[0] if N is None else N)
    return power(expand_dims(x, 1), exponents if increasing else flip(exponents))


def vectorize(pyfunc: Any, *, excluded: Any = None, signature: str | None = None) -> Any:
    if excluded:
        raise unsupported("`excluded` in `keras.ops.vectorize`", "Use functools.partial.")

    def over_first_axes(function: Any, in_axes: Any) -> Any:
        def mapped(*operands: Any) -> Any:
            places = [place for place, axis in enumerate(in_axes) if axis is not None]

            def one(rows: Any) -> Any:
                return function(*(dict(enumerate(operands)) | dict(zip(places, rows))).values())

            return vectorized_map(one, [operands[place] for place in places])

        return mapped

    return vectorize_impl(pyfunc, over_first_axes, signature=signature)


def logaddexp(x1: Any, x2: Any) -> Tensor:
    lengths = shape(add(x1, x2))
    return ops.logsumexp(stack([broadcast_to(as_float(each), lengths) for each in (x1, x2)]), 0)


def logaddexp2(x1: Any, x2: Any) -> Tensor:
    return logaddexp(multiply(x1, math.log(2)), multiply(x2, math.log(2))) / math.log(2)


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    refuse_layout(sparse)
    remedy = "Use keras.ops.segment_sum with `num_segments`."
    ids = require_value(ops.cast(x, "int32"), "bincount", remedy)
    if int(min(ids)) < 0:
        raise ValueError("keras.ops.bincount counts only numbers from 0 up.")
    count = int(maximum(max(ids) + 1, minlength))
    counted = ones_like(ids) if weights is None else convert_to_tensor(weights)
    if ids.ndim == 1:
        return ops.by_segment("sum", counted, ids, count)
    return stack([ops.by_segment("sum", *row, count) for row in zip(counted, ids)])


def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    rest, coordinates = convert_to_tensor(indices), []
    for length in reversed(shape[1:]):
        coordinates.append(rest % length)
        rest //= length
    # The lookup refuses an index that is out of range.
    return take(arange(shape[0]), rest), *reversed(coordinates)


add_refusals(globals())
