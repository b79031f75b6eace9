"""What PyTorch's layers call: products, lookups, normalizations, windows, attention and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from recurd import _ops as ops
from recurd._ops import _convolution as windows
from recurd._ops._attention import attention
from recurd._tracer.tensor import Tensor, TensorSpec, apply
from recurd.torch._arithmetic import product
from recurd.torch._layouts import elementwise, moved, permuted, reshaped, untransposed
from recurd.torch._recording import NotOnDaemonError, random_step
from recurd.torch._tensor import call, composes, composites, lowerings, lowers


@lowers("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    kernel = permuted(weight, (1, 0))
    if untransposed(kernel)[1]:
        return product(x, kernel) if bias is None else ops.add(product(x, kernel), bias)
    inner, axes = untransposed(x)
    if axes and axes[-1] == x.ndim - 1:
        return permuted(ops.dense(inner, kernel, bias), axes)
    return ops.dense(x, kernel, bias)


@lowers("embedding")
def _embedding(
    weight: Tensor,
    ids: Tensor,
    padding_idx: int = -1,
    by_frequency: bool = False,
    sparse: bool = False,
) -> Tensor:
    if by_frequency or ids.dtype != "int32":
        raise NotOnDaemonError("it scales its gradient by frequency")
    rows = apply("embedding", weight, ids, shape=(*ids.shape, weight.shape[1]))
    if padding_idx < 0:
        return rows
    return ops.where(ops.expand_dims(ids == padding_idx, -1), ops.stop_gradient(rows), rows)


def step_of(drawn: Sequence[Tensor]) -> Tensor:
    """The `step` of a random operation, from what `random_step` gave."""
    return drawn[0] if len(drawn) == 1 else apply("bitwise_xor", *drawn, shape=(), dtype="int32")


def dropped(x: Tensor, rate: float, drawn: Sequence[Tensor], stream: int = 0) -> Tensor:
    def drop(inner: Tensor) -> Tensor:
        return apply(
            "dropout", inner, step_of(drawn), shape=inner.shape, rate=rate, seed=0, stream=stream
        )

    return elementwise(drop, x) if rate < 1 else ops.multiply(x, 0)


def _dropped_channels(x: Tensor, rate: float, drawn: Sequence[Tensor]) -> Tensor:
    noise = [0, 0, *[1] * (x.ndim - 2)]
    return apply("dropout", x, step_of(drawn), shape=x.shape, rate=rate, seed=0, noise_shape=noise)


def _dropout(lowering: Any, x: Any, p: float, train: bool) -> Any:
    return call(lowering, x, p, random_step()) if train and p else x


composites.update(
    dropout=partial(_dropout, dropped), feature_dropout=partial(_dropout, _dropped_channels)
)


def _random(_: Any, name: str, shape: list[int], drawn: Sequence[Tensor]) -> Tensor:
    return ops.apply_shaped(name, [step_of(drawn)], shape, TensorSpec(tuple(shape)), seed=0)


def _random_like(name: str, x: Any, dtype: Any = None, device: Any = None) -> Any:
    return call(_random, 0, name, x.shape, random_step(), dtype=dtype or x.dtype)


composites.update(rand_like=partial(_random_like, "random_uniform"))
composites.update(randn_like=partial(_random_like, "random_normal"))


@composes("bernoulli")
def _bernoulli(x: Any, p: Any = None) -> Any:
    draws = _random_like("random_uniform", x, torch.float32)
    return (draws < (x if p is None else p)).to(x.dtype)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = ops.moments(x, list(axes), keepdims=True)
    return (x - mean) * ops.rsqrt(variance + eps), mean, variance


@lowers("layer_norm")
def _layer_norm(
    x: Tensor, shape: list[int], weight: Any, bias: Any, eps: float, _: Any = None
) -> Tensor:
    if x.shape[-len(shape) :] != tuple(shape):
        raise NotOnDaemonError("its shapes differ")
    return _affine(_standardized(x, range(-len(shape), 0), eps)[0], weight, bias)


@lowers("rms_norm")
def _rms_norm(x: Tensor, shape: list[int], weight: Any = None, eps: float | None = None) -> Tensor:
    squares = ops.mean(ops.square(x), range(-len(shape), 0), keepdims=True)
    return _affine(x * ops.rsqrt(squares + (2**-23 if eps is None else eps)), weight, None)


@lowers("_weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    others = [axis for axis in range(v.ndim) if axis != dim]
    return ops.multiply(v, g * ops.rsqrt(ops.sum(ops.square(v), others, keepdims=True)))


@lowers("group_norm")
def _group_norm(
    x: Tensor, groups: int, weight: Any, bias: Any, eps: float, _: Any = None
) -> Tensor:
    shape = ops.shape(x)
    normal = reshaped(_standardized(reshaped(x, [shape[0], groups, -1]), [2], eps)[0], shape)
    return moved(_affine(moved(normal, 1, -1), weight, bias), -1, 1)


@lowers("instance_norm")
def _instance_norm(x: Tensor, weight: Any, bias: Any, mean: Any, *others: Any) -> Tensor:
    if mean is not None:
        raise NotOnDaemonError("it tracks running statistics")
    return _group_norm(x, ops.shape(x)[1], weight, bias, others[3])


def _normalized_by_batch(x: Tensor, weight: Any, bias: Any, eps: float) -> list[Tensor]:
    """The result, the mean, and the unbiased variance."""
    last = moved(x, 1, -1)
    normal, mean, variance = _standardized(last, range(x.ndim - 1), eps)
    count = ops.product(ops.shape(last)[:-1])
    statistics = [ops.ravel(each) for each in (mean, variance * count / (count - 1))]
    return [moved(_affine(normal, weight, bias), -1, 1), *statistics]


def _normalized_by(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    normal = (moved(x, 1, -1) - mean) * ops.rsqrt(variance + eps)
    return moved(_affine(normal, weight, bias), -1, 1)


@composes("batch_norm")
def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, *others: Any) -> Any:
    training, momentum, eps, _ = others
    if not training:
        return call(_normalized_by, x, weight, bias, mean, variance, eps)
    result, *statistics = call(_normalized_by_batch, x, weight, bias, eps)
    with torch.no_grad():
        for running, new in zip((mean, variance), statistics) if mean is not None else ():
            running.lerp_(new, momentum)
    return result


lowerings["prelu"] = lambda x, weight: ops.where(
    x > 0, x, x * reshaped(weight, [-1, *[1] * (x.ndim - 2)])
)


@lowers("glu")
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = ops.split(x, 2, dim)
    return ops.multiply(value, ops.sigmoid(gate))


def _channels_last(function: Any, axes: int, x: Tensor, *args: Any, **options: Any) -> Tensor:
    """The batch's axis may be missing."""
    is_batch = x.ndim == axes + 2
    last = moved(x if is_batch else ops.expand_dims(x, 0), 1, -1)
    result = moved(function(last, *args, **options), -1, 1)
    return result if is_batch else ops.squeeze(result, 0)


def _pairs(x: Tensor, padding: Any) -> list[tuple[int, int]]:
    return [(each, each) for each in windows.for_each_axis("padding", padding, x.ndim - 2, 0)]


def _kernel(weight: Tensor) -> Tensor:
    return permuted(weight, [*range(2, weight.ndim), 1, 0])


def _convolved(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    if x.shape[-1] != ops.shape(weight)[1] * groups:
        raise NotOnDaemonError("its channels differ")
    pads = padding if isinstance(padding, str) else _pairs(x, padding)
    return windows.conv(x, _kernel(weight), bias, stride, dilation, pads)


def _convolved_back(x: Tensor, weight: Tensor, *given: Any) -> Tensor:
    arguments: Any = [*given, *(None, 1, 0, 0, 1, 1)[len(given) :]]
    bias, stride, padding, extra, groups, dilation = arguments
    crops = [(a, a - b) for (a, _), (b, _) in zip(_pairs(x, padding), _pairs(x, extra))]
    return windows.conv_transpose(x, _kernel(weight), bias, stride, dilation, crops, groups)


def _largest(x: Tensor) -> Tensor:
    """Over a whole sequence. The first of a tie takes the gradient."""
    return ops.take_along_axis(x, ops.argmax(x, 1, True), 1)


def _max_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    **options: bool,
) -> Tensor:
    if any(options.values()) or _pairs(x, dilation) != _pairs(x, 1):
        raise NotOnDaemonError("it has dilation, `ceil_mode` or `return_indices`")
    if (
        x.ndim == 3
        and _pairs(x, kernel_size) == _pairs(x, x.shape[1])
        and _pairs(x, padding) == [(0, 0)]
    ):
        return _largest(x)
    return windows.pool("max_pool", x, kernel_size, stride or None, _pairs(x, padding))


def _average_pool(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Tensor:
    if ceil_mode or divisor_override:
        raise NotOnDaemonError("it has `ceil_mode` or `divisor_override`")
    pads = _pairs(x, padding)
    x, pads = (
        (ops.pad(x, [(0, 0), *pads, (0, 0)]), _pairs(x, 0)) if count_include_pad else (x, pads)
    )
    return windows.pool("average_pool", x, kernel_size, stride or None, pads)


def _adaptive_pool(name: str, x: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    if return_indices:
        raise NotOnDaemonError("it has `return_indices`")
    if _pairs(x, output_size) == _pairs(x, 1) and (name == "average_pool" or x.ndim == 3):
        return _largest(x) if name == "max_pool" else ops.mean(x, range(1, x.ndim - 1), True)
    return windows.adaptive_pool(name, x, output_size)


_WINDOWS: dict[str, Any] = {
    "conv": _convolved,
    "conv_transpose": _convolved_back,
    "max_pool": _max_pool,
}
_WINDOWS |= {"avg_pool": _average_pool, "adaptive_max_pool": partial(_adaptive_pool, "max_pool")}
_WINDOWS |= {"adaptive_avg_pool": partial(_adaptive_pool, "average_pool")}
for _name, _function in _WINDOWS.items():
    lowerings.update({f"{_name}{n}d": partial(_channels_last, _function, n) for n in (1, 2, 3)})


def _attended(
    tensors: list[Tensor], mask: Any, rate: float, causal: bool, scale: Any, drawn: Any
) -> Tensor:
    """Each is (batch, heads, time, features), or has no heads."""
    has_heads = tensors[0].ndim == 4
    if not has_heads and mask is not None and mask.ndim == 3:
        mask = ops.expand_dims(mask, 1)
    parts = [moved(x, 1, 2) if has_heads else ops.expand_dims(x, 2) for x in tensors]
    is_bias = mask is not None and mask.dtype == "float32"
    result = attention(
        *parts,
        bias=mask if is_bias else None,
        masks=[] if is_bias else [mask],
        scale=scale,
        causal=causal,
        dropout=rate,
        drawn=(step_of(drawn), 0) if drawn else None,
    )
    return moved(result, 2, 1) if has_heads else ops.squeeze(result, 2)


@composes("scaled_dot_product_attention")
def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    drawn = random_step() if dropout_p else None
    return call(_attended, [query, key, value], attn_mask, dropout_p, is_causal, scale, drawn)
