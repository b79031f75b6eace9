"""Functions of one element, and of several."""

from __future__ import annotations

import math
from collections.abc import Callable

from recurd._onnx.writer import BOOL, FLOAT, INT, Call, Value, converts

_SAME = {
    "negative": "Neg",
    "logical_not": "Not",
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "hard_silu": "HardSwish",
    **{f"arc{x}": f"A{x}" for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{x: x.capitalize() for x in ("abs", "sqrt", "reciprocal", "exp", "log", "erf", "sign")},
    **{x: x.capitalize() for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil")},
    **{x: x.capitalize() for x in ("round", "relu", "selu", "sigmoid", "softplus", "softsign")},
}


def _clip(x: Value, least: float, most: float) -> Value:
    return x.apply("Clip", x.like(least), x.like(most))


def _log1p(x: Value) -> Value:
    """The quotient makes up for the rounding of 1 + x."""
    kept = (x + 1) - 1
    is_trivial = kept.combined("Equal", 0).combined("Or", x.apply("IsInf", detect_negative=0))
    return is_trivial.choose(x, (x + 1).apply("Log") * (x / kept))


def _expm1(x: Value) -> Value:
    series = x * (x * (x * (x * (x / 120 + 1 / 24) + 1 / 6) + 1 / 2) + 1)
    return x.apply("Abs").combined("Less", 0.1).choose(series, x.apply("Exp") - 1)


_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.apply("Sqrt").apply("Reciprocal"),
    "expm1": _expm1,
    "log1p": _log1p,
    "erfc": lambda x: 1 - x.apply("Erf"),
    "isfinite": lambda x: x.apply("Abs").combined("Less", math.inf),
    "relu6": lambda x: _clip(x, 0, 6),
    "gelu": lambda x: ((x * math.sqrt(0.5)).apply("Erf") + 1) * x / 2,
    "gelu_tanh": lambda x: (
        ((x * x * 0.044715 + 1) * x * math.sqrt(8 / math.pi)).apply("Sigmoid") * x
    ),
    "silu": lambda x: x.apply("Sigmoid") * x,
    "mish": lambda x: x.apply("Softplus").apply("Tanh") * x,
    "hard_sigmoid": lambda x: x.apply("HardSigmoid", alpha=1 / 6, beta=0.5),
    "log_sigmoid": lambda x: -(-x).apply("Softplus"),
}


def function_of(name: str, x: Value, slope: float = 0.2, alpha: float = 1.0) -> Value:
    """The defaults are those of a recurrent cell's activations."""
    if name == "leaky_relu":
        return x.apply("LeakyRelu", alpha=slope)
    if name == "elu":
        return x.apply("Elu", alpha=alpha)
    if name in _FORMULAS:
        return _FORMULAS[name](x).cast(FLOAT)
    return x.cast(BOOL if name == "logical_not" else FLOAT).apply(_SAME[name]).cast(FLOAT)


@converts(*_SAME, *_FORMULAS, "leaky_relu", "elu")
def _unary(call: Call) -> Value:
    return function_of(call.node.operation, call[0].cast(FLOAT), **call.attributes)


@converts("clip")
def _clip_to_bounds(call: Call) -> Value:
    return _clip(call[0], call.attributes["min"], call.attributes["max"])


def _remainder(a: Value, b: Value) -> Value:
    if a.type == INT:
        return a.apply("Mod", b)
    rest = a.apply("Mod", b, fmod=1)
    return (rest.apply("Sign") * b).combined("Less", 0).choose(rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    return (a - _remainder(a, b)) / b if a.type == INT else (a / b).apply("Floor")


_Binary = str | Callable[[Value, Value], Value]
# These take two int32 inputs as they are.
_EXACT: dict[str, _Binary] = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "maximum": "Max",
    "minimum": "Min",
    "equal": "Equal",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "integer_power": "Pow",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "not_equal": lambda a, b: a.apply("Equal", b).apply("Not"),
    "floor_divide": _floor_divide,
    "mod": _remainder,
}
_ON_FLOATS: dict[str, _Binary] = {
    "divide": "Div",
    "power": "Pow",
    "divide_no_nan": lambda a, b: b.choose(a / b, 0),
}
_ON_TRUTH: dict[str, _Binary] = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor"}


def _common_type(a: Value, b: Value) -> int:
    return int(INT if a.type == b.type == INT else FLOAT)


@converts(*_EXACT, *_ON_FLOATS, *_ON_TRUTH)
def _binary(call: Call) -> Value:
    name = call.node.operation
    kind = (
        _common_type(call[0], call[1]) if name in _EXACT else FLOAT if name in _ON_FLOATS else BOOL
    )
    a, b, rule = call[0].cast(kind), call[1].cast(kind), (_EXACT | _ON_FLOATS | _ON_TRUTH)[name]
    result = a.apply(rule, b) if isinstance(rule, str) else rule(a, b)
    return result.cast(FLOAT) if result.type == BOOL else result


@converts("where")
def _where(call: Call) -> Value:
    kind = _common_type(call[1], call[2])
    return call[0].choose(call[1].cast(kind), call[2].cast(kind))
