"""Functions of single elements, which broadcast as in NumPy."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

from recurd._ops._core import as_float, broadcast_shapes, cast, convert_to_tensor, promoted
from recurd._tracer.tensor import Tensor, apply

_Function = TypeVar("_Function", bound=Callable[..., Tensor])
_Unary = Callable[[Any], Tensor]
_Binary = Callable[[Any, Any], Tensor]


def each_element(name: str, x: Any, dtype: str = "float32", **attributes: float) -> Tensor:
    tensor = as_float(x)
    return apply(name, tensor, shape=tensor.shape, dtype=dtype, **attributes)


def _named(function: _Function, name: str) -> _Function:
    function.__name__ = function.__qualname__ = name
    return function


def unary(name: str, dtype: str = "float32") -> _Unary:
    def function(x: Any) -> Tensor:
        return each_element(name, x, dtype)

    return _named(function, name)


def _binary(name: str, at_least: str = "int32", dtype: str | None = None) -> _Binary:
    """Its operands become `at_least` that type, and its result has their type or `dtype`."""

    def function(x1: Any, x2: Any) -> Tensor:
        a, b = promoted(x1, x2, at_least=at_least)
        return apply(name, a, b, shape=broadcast_shapes(a.shape, b.shape), dtype=dtype or a.dtype)

    return _named(function, name)


sqrt = unary("sqrt")
rsqrt = unary("rsqrt")
reciprocal = unary("reciprocal")
exp = unary("exp")
expm1 = unary("expm1")
log = unary("log")
log1p = unary("log1p")
erf = unary("erf")
sin = unary("sin")
cos = unary("cos")
tan = unary("tan")
arcsin = unary("arcsin")
arccos = unary("arccos")
arctan = unary("arctan")
sinh = unary("sinh")
cosh = unary("cosh")
tanh = unary("tanh")
arcsinh = unary("arcsinh")
arccosh = unary("arccosh")
arctanh = unary("arctanh")
erfc = unary("erfc")
erfinv = unary("erfinv")
lgamma = unary("lgamma")
digamma = unary("digamma")
i0 = unary("i0")
logical_not = unary("logical_not", "bool")
isnan = unary("isnan", "bool")
isinf = unary("isinf", "bool")
isfinite = unary("isfinite", "bool")
floor = unary("floor")
ceil = unary("ceil")

add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
floor_divide = _binary("floor_divide")
mod = _binary("mod")
maximum = _binary("maximum", "bool")
minimum = _binary("minimum", "bool")
divide = _binary("divide", "float32")
divide_no_nan = _binary("divide_no_nan", "float32")
arctan2 = _binary("arctan2", "float32")
nextafter = _binary("nextafter", "float32")
gammainc = _binary("gammainc", "float32")
equal = _binary("equal", "bool", "bool")
not_equal = _binary("not_equal", "bool", "bool")
greater = _binary("greater", "bool", "bool")
greater_equal = _binary("greater_equal", "bool", "bool")
less = _binary("less", "bool", "bool")
less_equal = _binary("less_equal", "bool", "bool")
logical_and = _binary("logical_and", "bool", "bool")
logical_or = _binary("logical_or", "bool", "bool")
logical_xor = _binary("logical_xor", "bool", "bool")


def negative(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return each_element("negative", tensor) if tensor.dtype == "float32" else 0 - tensor


def absolute(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.dtype == "bool":
        return tensor
    return each_element("abs", tensor) if tensor.dtype == "float32" else maximum(tensor, -tensor)


def square(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return each_element("square", tensor) if tensor.dtype == "float32" else tensor * tensor


def sign(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    return cast(each_element("sign", tensor), tensor.dtype)


def round(x: Any, decimals: int = 0) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.dtype != "float32":
        return tensor if decimals >= 0 else _nearest_multiple(tensor, 10**-decimals)
    if decimals == 0:
        return each_element("round", tensor)
    return each_element("round", tensor * 10.0**decimals) / 10.0**decimals


def _nearest_multiple(x: Tensor, unit: int) -> Tensor:
    """Halves go to the even multiple."""
    below = x // unit
    return (below + (x % unit + below % 2 > unit // 2)) * unit


def power(x1: Any, x2: Any) -> Tensor:
    if isinstance(x2, int) and x2 == 2:
        return square(x1)
    a, b = promoted(x1, x2, at_least="int32")
    name = "power" if a.dtype == "float32" else "integer_power"
    return apply(name, a, b, shape=broadcast_shapes(a.shape, b.shape), dtype=a.dtype)


def log2(x: Any) -> Tensor:
    return log(x) / math.log(2)


def log10(x: Any) -> Tensor:
    return log(x) / math.log(10)


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    bounds = [each for each in (x_min, x_max) if isinstance(each, numbers.Real)]
    if tensor.dtype == "float32" and len(bounds) == 2 and all(map(math.isfinite, bounds)):
        return each_element("clip", tensor, min=x_min, max=x_max)
    tensor = tensor if x_min is None else maximum(tensor, x_min)
    return tensor if x_max is None else minimum(tensor, x_max)


def where(condition: Any, x1: Any, x2: Any) -> Tensor:
    chooser, (a, b) = convert_to_tensor(condition), promoted(x1, x2)
    shape = broadcast_shapes(chooser.shape, a.shape, b.shape)
    return apply("where", chooser, a, b, shape=shape, dtype=a.dtype)
