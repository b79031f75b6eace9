"""PyTorch's losses. A reduction is 0 for none, 1 for the mean and 2 for the sum."""

from __future__ import annotations

from typing import Any

from recurd import _ops as ops
from recurd._tracer.tensor import Tensor, apply
from recurd.torch._layouts import moved
from recurd.torch._recording import NotOnDaemonError
from recurd.torch._shaping import unsigned
from recurd.torch._tensor import lowerings, lowers


def _reduced(losses: Tensor, reduction: int, weight: Any = None) -> Tensor:
    losses = losses if weight is None else losses * weight
    return (ops.copy, ops.mean, ops.sum)[reduction](losses)


def _huber(x: Tensor, target: Tensor, delta: float) -> Any:
    size = ops.absolute(x - target)
    return ops.where(size < delta, 0.5 * ops.square(size), delta * (size - 0.5 * delta))


def _bounded_log(x: Tensor) -> Any:
    """PyTorch's stops at -100, which only 0 is below."""
    return ops.where(x == 0, -100.0, ops.log(ops.where(x == 0, 1.0, x)))


lowerings.update(
    mse_loss=lambda x, target, reduction: _reduced(ops.square(x - target), reduction),
    l1_loss=lambda x, target, reduction: _reduced(ops.absolute(x - target), reduction),
    huber_loss=lambda x, target, reduction, delta: _reduced(_huber(x, target, delta), reduction),
    smooth_l1_loss=lambda x, target, how, beta: _reduced(_huber(x, target, beta) / beta, how),
)


@lowers("binary_cross_entropy")
def _binary(x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    losses = -target * _bounded_log(x) - (1 - target) * _bounded_log(1 - x)
    return _reduced(losses, reduction, weight)


@lowers("binary_cross_entropy_with_logits")
def _binary_of_logits(
    x: Tensor, target: Tensor, weight: Any, positive: Any, reduction: int
) -> Tensor:
    share = target if positive is None else target * positive
    losses = -share * ops.log_sigmoid(x) - (1 - target) * ops.log_sigmoid(-x)
    return _reduced(losses, reduction, weight)


@lowers("kl_div")
def _divergence(x: Tensor, target: Tensor, reduction: int, *, log_target: bool = False) -> Tensor:
    logs = target if log_target else _bounded_log(target)
    return _reduced((ops.exp(target) if log_target else target) * (logs - x), reduction)


def _classes_last(x: Tensor) -> Tensor:
    return moved(x, 1, -1) if x.ndim > 1 else x


def _picked(logs: Tensor, ids: Tensor) -> Tensor:
    """Minus each sample's logarithm, from the logits if it is the result of a softmax."""
    logits = logs.node.inputs[0] if logs.node.operation == "log_softmax" else None
    if logits is not None and logs.node.attributes["axis"] == logs.ndim - 1:
        return apply("sparse_softmax_crossentropy", logits, ids, shape=ids.shape)
    ids = ops.expand_dims(unsigned(ids, logs.shape[-1]), -1)
    return ops.negative(ops.squeeze(ops.take_along_axis(logs, ids, -1), -1))


def _of_classes(
    logs: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    if target.dtype != "int32" or target.shape != logs.shape[:-1]:
        raise NotOnDaemonError("its targets do not suit its input")
    counts = target != ignored
    ids = ops.where(counts, target, 0)
    losses, weights = _picked(logs, ids), ops.cast(counts, "float32")
    if weight is not None:
        weights *= ops.take(weight, ids, 0)
        losses *= weights
    if smoothing:
        spread = -ops.mean(logs if weight is None else logs * weight, -1)
        losses = (1 - smoothing) * losses + smoothing * spread
    losses = ops.where(counts, losses, 0.0)
    return (
        ops.divide(ops.sum(losses), ops.sum(weights))
        if reduction == 1
        else _reduced(losses, reduction)
    )


@lowers("nll_loss_nd")
def _likelihood(x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int) -> Tensor:
    return _of_classes(_classes_last(x), target, weight, reduction, ignored, 0)


@lowers("cross_entropy_loss")
def _crossentropy(
    x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int, smoothing: float
) -> Tensor:
    logs = ops.log_softmax(_classes_last(x))
    if target.dtype != "float32" or target.shape != x.shape:
        return _of_classes(logs, target, weight, reduction, ignored, smoothing)
    shares = _classes_last(target) * (1 - smoothing) + smoothing / ops.shape(logs)[-1]
    return _reduced(-ops.sum(logs * (shares if weight is None else shares * weight), -1), reduction)
