"""Keras's `numpy` operations. Keras itself composes those that are neither here nor refused."""

# ruff: noqa: F401 - Keras looks the imported names up here.

from __future__ import annotations

import math
from typing import Any

import numpy as np

from keras_recurd.src.dtypes import computed_as
from keras_recurd.src.ops.arranging import (
    argsort,
    column_stack,
    diag,
    diagonal,
    diff,
    hstack,
    pad,
    repeat,
    roll,
    rot90,
    sort,
    vstack,
)
from keras_recurd.src.ops.control_flow import associative_scan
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
from keras_recurd.src.ops.refusals import add_refusals, refuse_layout, unsupported
from keras_recurd.src.ops.scattering import by_segment
from recurd import _ops as ops
from recurd._ops import (
    absolute,
    add,
    all,
    any,
    append,
    arccos,
    arcsin,
    arctan,
    arctan2,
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
from recurd._ops._core import as_float, fixed_length, promoted, some_axes
from recurd._tracer.tensor import Tensor

abs = absolute
array = convert_to_tensor
true_divide = divide
empty = zeros
# No tensor is complex.
conj = conjugate = real = copy
imag = zeros_like

_LARGEST = float(np.finfo(np.float32).max)
# Beyond this, 1 is lost in the sum with a square.
_LARGE = 2.0**13


def ndim(x: Any) -> int:
    return len(shape(x))


def einsum(subscripts: str, *operands: Any, optimize: Any = None) -> Tensor:
    return ops.einsum(subscripts, *operands)


def where(condition: Any, x1: Any = None, x2: Any = None) -> Tensor:
    if x1 is None or x2 is None:
        raise unsupported(
            "the operation `keras.ops.where` with only a condition", "Give both values too."
        )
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
    [factors] = promoted(ravel(factors) if axis is None else factors, at_least="int32")
    return convert_to_tensor(associative_scan(multiply, factors, axis=axis or 0))


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    tensor = as_float(x)
    axes = some_axes(axis, tensor.ndim)
    count = math.prod(fixed_length(tensor, each) for each in axes)
    moved = moveaxis(tensor, axes, range(-len(axes), 0))
    ordered = sort(reshape(moved, [*shape(moved)[: -len(axes) or None], count]))
    middle = ordered[..., (count - 1) // 2] / 2 + ordered[..., count // 2] / 2
    result = ops.where(isnan(ordered[..., -1]), math.nan, middle)
    return expand_dims(result, axes) if keepdims else result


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


def arcsinh(x: Any) -> Tensor:
    # Not `abs` and `sign`, through which the gradient at 0 would be 0.
    side = ops.where(less(x, 0), -1.0, 1.0)
    magnitude = side * x
    small = minimum(magnitude, _LARGE)
    near = log1p(small + square(small) / (1 + sqrt(1 + square(small))))
    return side * ops.where(magnitude <= _LARGE, near, log(maximum(magnitude, 1)) + math.log(2))


def arccosh(x: Any) -> Tensor:
    x = as_float(x)
    excess = minimum(x, _LARGE) - 1
    near = log1p(excess + sqrt(excess) * sqrt(excess + 2))
    return ops.where(x <= _LARGE, near, log(x) + math.log(2))


def arctanh(x: Any) -> Tensor:
    return (log1p(x) - log1p(-as_float(x))) / 2


def logaddexp(x1: Any, x2: Any) -> Tensor:
    lengths = shape(add(x1, x2))
    return ops.logsumexp(stack([broadcast_to(as_float(each), lengths) for each in (x1, x2)]), 0)


def logaddexp2(x1: Any, x2: Any) -> Tensor:
    return logaddexp(multiply(x1, math.log(2)), multiply(x2, math.log(2))) / math.log(2)


def searchsorted(sorted_sequence: Any, values: Any, side: str = "left") -> Tensor:
    if ndim(sorted_sequence) != 1:
        raise unsupported("the operation `keras.ops.searchsorted` in more than one sequence")
    # Counted from the end, so that a NaN comes last.
    is_later = {"left": greater_equal, "right": greater}[side]
    return sum(~is_later(sorted_sequence, expand_dims(values, -1)), -1)


def digitize(x: Any, bins: Any) -> Tensor:
    edges = convert_to_tensor(bins)
    rising = searchsorted(edges, x, "right")
    return ops.where(edges[0] <= edges[-1], rising, size(edges) - rising)


def bincount(x: Any, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    refuse_layout(sparse)
    ids = ops.cast(x, "int32")
    if ids.node.symbolic:
        raise unsupported(
            "the operation `keras.ops.bincount` in a traced step, as its shape depends on the data",
            "Use keras.ops.segment_sum with `num_segments`.",
        )
    if int(min(ids)) < 0:
        raise ValueError("keras.ops.bincount counts only numbers from 0 up.")
    count = int(maximum(max(ids) + 1, minlength))
    counted = ones_like(ids) if weights is None else convert_to_tensor(weights)
    if ids.ndim == 1:
        return by_segment("add", counted, ids, count)
    return stack([by_segment("add", *row, count) for row in zip(counted, ids)])


def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    rest, coordinates = convert_to_tensor(indices), []
    for length in reversed(shape[1:]):
        coordinates.append(rest % length)
        rest //= length
    # The lookup refuses an index that is out of range.
    return take(arange(shape[0]), rest), *reversed(coordinates)


add_refusals(globals())
