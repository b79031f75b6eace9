"""Arithmetic on tensors whose first axes are those of a mask."""

from __future__ import annotations

from typing import Any

from keras.src import ops

from recurd._ops._core import may_equal
from recurd._tracer.tensor import Tensor


def mask_of(x: Any) -> Tensor | None:
    """None for a KerasTensor too: the corrections act when a step is traced."""
    if not isinstance(x, Tensor) or x.mask is None:
        return None
    return fitted(ops.cast(x.mask, "bool"), x)


def fitted(mask: Tensor, x: Tensor) -> Tensor:
    """Without those last axes of length 1 that `x` does not have."""
    while mask.ndim > 1 and mask.shape[-1] == 1 and not has_steps(x, mask):
        mask = ops.squeeze(mask, -1)
    return mask


def has_steps(x: Any, mask: Tensor) -> bool:
    """Whether `x` has an entry for each of the mask's."""
    return isinstance(x, Tensor) and may_equal(x.shape[: mask.ndim], mask.shape)


def widened(x: Tensor, rank: int) -> Tensor:
    """With axes of length 1 at its end, so that it broadcasts along the leading axes."""
    for _ in range(x.ndim, rank):
        x = ops.expand_dims(x, -1)
    return x


def filled(x: Tensor, mask: Tensor, value: Any = 0) -> Tensor:
    """`x`, with `value` at the masked steps, whatever they held."""
    result: Tensor = ops.where(widened(mask, x.ndim), x, value)
    return result


def step_weights(weights: Any, like: Tensor, mask: Tensor) -> Tensor:
    """A weight for each element of `like`, from weights for its leading axes; 0 for padding."""
    given = ops.convert_to_tensor(1.0 if weights is None else weights, "float32")
    if given.ndim == like.ndim + 1:
        given = ops.squeeze(given, -1)
    return filled(ops.broadcast_to(widened(given, like.ndim), ops.shape(like)), mask)
