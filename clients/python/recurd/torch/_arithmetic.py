"""Functions of single elements, reductions and products, with PyTorch's arguments and gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from recurd import _ops as ops
from recurd._ops._core import one_axis, some_axes
from recurd._tracer.tensor import Tensor, apply
from recurd.torch import _tensor
from recurd.torch._layouts import elementwise, moved, untransposed
from recurd.torch._recording import NotOnDaemonError, varying
from recurd.torch._tensor import composites, lowerings, lowers

_SAME_NAMES = (
    "exp expm1 log log1p log2 log10 sqrt rsqrt reciprocal square sin cos tan sinh cosh tanh erf "
    "erfc erfinv lgamma digamma sign floor ceil isnan isinf isfinite relu relu6 selu silu sigmoid "
    "log_sigmoid logical_not logical_and logical_or logical_xor floor_divide"
)
_OTHER_NAMES = {"abs": "absolute", "neg": "negative", "expit": "sigmoid", "remainder": "mod"}
_OTHER_NAMES |= {"hardswish": "hard_silu", "hardsigmoid": "hard_sigmoid", "eq": "equal"}
_OTHER_NAMES |= {"ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
_OTHER_NAMES |= {f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_OTHER_NAMES["ge"] = "greater_equal"


def _on_elements(names: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def add(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def lowering(*args: Any, **options: Any) -> Tensor:
            def by_name(*operands: Any) -> Tensor:
                return function(*operands[: len(args)], **dict(zip(options, operands[len(args) :])))

            return elementwise(by_name, *args, *options.values())

        lowers(names)(lowering)
        return function

    return add


def _on_truth(function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    if any(ops.dtype(each) != "bool" for each in operands):
        raise NotOnDaemonError("it is given whole numbers")
    return function(*operands)


for _name, _ours in (dict(zip(*[_SAME_NAMES.split()] * 2)) | _OTHER_NAMES).items():
    _on_elements(_name)(getattr(ops, _ours))
for _name in ("not", "and", "or", "xor"):
    _on_elements(f"bitwise_{_name}")(partial(_on_truth, getattr(ops, f"logical_{_name}")))


def _scaled(x: Any, factor: Any) -> Any:
    return x if not isinstance(factor, Tensor) and factor == 1 else ops.multiply(x, factor)


def _are_truth(*operands: Any) -> bool:
    return all(ops.dtype(each) == "bool" for each in operands)


@_on_elements("add")
def _add(x: Any, other: Any, *, alpha: Any = 1) -> Tensor:
    return (ops.logical_or if _are_truth(x, other) else ops.add)(x, _scaled(other, alpha))


@_on_elements("div true_divide")
def _divide(x: Any, other: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "trunc":
        signs = ops.sign(x) * ops.sign(other)
        return ops.multiply(signs, ops.floor_divide(ops.absolute(x), ops.absolute(other)))
    return ops.floor_divide(x, other) if rounding_mode else ops.divide(x, other)


def _extreme(function: Callable[..., Tensor], x: Any, other: Any) -> Tensor:
    """At a tie each gets half of the gradient."""
    first = function(x, other)
    return first * 0.5 + function(other, x) * 0.5 if first.dtype == "float32" else first


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Tensor:
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


def _nan_to_num(x: Any, nan: Any = 0, posinf: Any = None, neginf: Any = None) -> Tensor:
    most = torch.finfo(torch.float32).max
    x = ops.where(x == math.inf, most if posinf is None else posinf, x)
    x = ops.where(x == -math.inf, -most if neginf is None else neginf, x)
    return ops.where(ops.isnan(x), nan or 0, x)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "sub": lambda x, other, *, alpha=1: ops.subtract(x, _scaled(other, alpha)),
    "rsub": lambda x, other, *, alpha=1: ops.subtract(other, _scaled(x, alpha)),
    "mul": lambda x, other: (ops.logical_and if _are_truth(x, other) else ops.multiply)(x, other),
    "addcmul": lambda x, a, b, *, value=1: x + _scaled(a * b, value),
    "addcdiv": lambda x, a, b, *, value=1: x + _scaled(a / b, value),
    "lerp": lambda x, end, weight: x + ops.multiply(weight, end - x),
    "pow": lambda x, exponent: ops.power(x, exponent),
    "round": lambda x, *, decimals=0: ops.round(x, decimals),
    "maximum": partial(_extreme, ops.maximum),
    "minimum": partial(_extreme, ops.minimum),
    "clamp clip": lambda x, min=None, max=None: ops.clip(x, min, max),
    "clamp_min": lambda x, min: ops.maximum(x, min),
    "clamp_max": lambda x, max: ops.minimum(x, max),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: ops.clip(x, min_val, max_val),
    "masked_fill": lambda x, mask, value: ops.where(mask, ops.cast(value, x.dtype), x),
    "threshold": lambda x, threshold, value: ops.where(x <= threshold, value, x),
    "leaky_relu": lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
    "elu": lambda x, alpha=1.0: ops.elu(x, alpha),
    "gelu": lambda x, *, approximate="none": ops.gelu(x, approximate == "tanh"),
    "mish": lambda x: ops.each_element("mish", x),
    "softplus": _softplus,
    "nan_to_num": _nan_to_num,
    "where": lambda condition, x, other: ops.where(condition, x, other),
}
for _names, _function in _ELEMENTWISE.items():
    _on_elements(_names)(_function)


def _with_numbers_as_inputs(name: str, x: Any, *args: Any, **options: Any) -> Any:
    if name in ("add", "sub") and len(args) == 2:  # PyTorch still takes `add(alpha, other)`.
        args, options = args[1:], {"alpha": args[0]}
    if isinstance(x, torch.Tensor) and x.dtype.is_floating_point:
        args = tuple(map(varying, args))
        options = {key: varying(each) for key, each in options.items()}
    return _tensor.apply(lowerings[name], getattr(torch, name), (x, *args), options)


for _name in ("add", "sub", "rsub", "mul", "div", "addcmul", "addcdiv", "lerp"):
    composites[_name] = partial(_with_numbers_as_inputs, _name)


@_tensor.composes("where")
def _where(first: Any, *others: Any) -> Any:
    """The method has its condition second."""
    is_method = len(others) == 2 and first.dtype not in (torch.bool, torch.uint8)
    operands = (others[0], first, others[1]) if is_method else (first, *others)
    return _tensor.apply(lowerings["where"], torch.where, operands, {})


def _axes(x: Tensor, dim: Any) -> Any:
    """An empty list means all, and a scalar may be reduced along axis 0."""
    return None if dim == [] or not x.ndim else dim


def _reduce(
    function: Callable[..., Tensor], x: Tensor, dim: Any = None, keepdim: bool = False
) -> Tensor:
    x = untransposed(x)[0] if dim is None and not keepdim else x
    return function(x, _axes(x, dim), keepdim)


for _name in ("sum", "mean", "prod", "any", "all", "logsumexp"):
    lowerings[_name] = partial(_reduce, getattr(ops, _name))
lowerings.update(amax=partial(_reduce, ops.max), amin=partial(_reduce, ops.min))
lowerings.update(
    argmax=lambda x, dim=None, keepdim=False: ops.argmax(x, dim, keepdim),
    argmin=lambda x, dim=None, keepdim=False: ops.argmin(x, dim, keepdim),
    cumsum=lambda x, dim: ops.cumsum(x, dim),
    cumprod=lambda x, dim: ops.cumprod(x, dim),
)


def _normalized(function: Callable[..., Tensor], x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return function(ops.cast(x, "float32"), dim)


lowerings.update(softmax=partial(_normalized, ops.softmax))
lowerings.update(log_softmax=partial(_normalized, ops.log_softmax))


def _best(name: str, x: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    """Along an axis, the first of a tie gets the whole gradient."""
    if dim is None or isinstance(dim, Tensor):
        return _reduce(getattr(ops, name), x) if dim is None else lowerings[f"{name}imum"](x, dim)
    positions = getattr(ops, f"arg{name}")(x, dim, True)
    pair = [ops.take_along_axis(x, positions, dim), positions]
    return getattr(torch.return_types, name)([x if keepdim else ops.squeeze(x, dim) for x in pair])


lowerings.update(max=partial(_best, "max"), min=partial(_best, "min"))


@lowers("topk")
def _top(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    values, positions = ops.top_k(moved(x if largest else -x, dim, -1), k)
    pair = values if largest else -values, positions
    return torch.return_types.topk([moved(each, -1, dim) for each in pair])


@lowers("argsort")
def _order(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    axis, falls = one_axis(dim, x.ndim), 1 if descending else None
    return apply("argsort", x, shape=x.shape, dtype="int32", axis=axis, descending=falls)


@lowers("sort")
def _sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Any:
    order = _order(x, dim, descending)
    return torch.return_types.sort([ops.take_along_axis(x, order, dim), order])


def root(x: Tensor) -> Tensor:
    """The gradient of a norm or a deviation is 0 at 0."""
    return ops.where(x == 0, 0.0, ops.sqrt(ops.where(x == 0, 1.0, x)))


@lowers("var")
def _variance(
    x: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Tensor:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (_axes(x, dim), unbiased)
    count = math.prod(x.shape[each] or 0 for each in some_axes(dim, x.ndim))
    fewer = count - (unbiased if correction is None else correction)
    return ops.divide(ops.var(x, dim, keepdim) * count, fewer)


lowerings["std"] = lambda *args, **options: root(_variance(*args, **options))


@lowers("vector_norm")
def _norm(x: Tensor, ord: float = 2, dim: Any = None, keepdim: bool = False) -> Tensor:
    if ord == 2:
        return root(_reduce(ops.sum, elementwise(ops.square, x), dim, keepdim))
    sizes = elementwise(ops.absolute, x)
    if ord in (1, math.inf):
        return _reduce(ops.sum if ord == 1 else ops.max, sizes, dim, keepdim)
    if ord <= 0:
        raise NotOnDaemonError(f"its order is {ord}")
    return ops.power(_reduce(ops.sum, sizes**ord, dim, keepdim), 1 / ord)


@lowers("cosine_similarity")
def _cosine(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = ops.broadcast_shapes(x1.shape, x2.shape)
    a, b = (x if x.shape == shape else ops.broadcast_to(x, shape) for x in (x1, x2))
    a, b = (x / ops.maximum(_norm(x, 2, dim, True), eps) for x in (a, b))
    return ops.sum(a * b, dim)


@lowers("matmul mm bmm mv dot")
def product(a: Tensor, b: Tensor) -> Tensor:
    inner, axes = untransposed(b)
    swapped = (*range(b.ndim - 2), b.ndim - 1, b.ndim - 2)
    if axes != swapped or a.ndim < 2 or a.dtype != "float32":
        return ops.matmul(a, b)
    return apply("matmul", a, inner, shape=ops.matmul(a, b).shape, transpose_b=1)


@lowers("addmm baddbmm addmv")
def _add_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    scaled = _scaled(product(a, b), alpha)
    return _scaled(x, beta) + scaled if beta else scaled


lowerings.update(outer=ops.outer, einsum=lambda text, operands: ops.einsum(text, *operands))
