"""Arithmetic on tensors whose first axes are those of a mask."""

from __future__ import annotations

from typing import Any

from recurd._ops._core import as_float, cast, may_equal, shape
from recurd._ops._creation import arange
from recurd._ops._elementwise import minimum, not_equal, where
from recurd._ops._indexing import take
from recurd._ops._shaping import broadcast_to, expand_dims, squeeze
from recurd._tracer.tensor import Tensor


def mask_of(x: Any) -> Tensor | None:
    """None for anything but a tensor: masks are put to use when a step is traced."""
    if not isinstance(x, Tensor) or x.mask is None:
        return None
    return fitted(cast(x.mask, "bool"), x)


def fitted(mask: Tensor, x: Tensor) -> Tensor:
    """Without those last axes of length 1 that `x` does not have."""
    while mask.ndim > 1 and mask.shape[-1] == 1 and not has_steps(x, mask):
        mask = squeeze(mask, -1)
    return mask


def has_steps(x: Any, mask: Tensor) -> bool:
    """Whether `x` has an entry for each of the mask's."""
    return isinstance(x, Tensor) and may_equal(x.shape[: mask.ndim], mask.shape)


def as_padded_as(x: Any, mask: Tensor) -> Any:
    """Targets or weights with the predictions' mask, if they have the same steps."""
    if not has_steps(x, mask):
        return x
    if mask.ndim == 2 and None in (x.shape[1], mask.shape[1]):
        # Free lengths may turn out to differ, as for CTC, and the mask then does not apply.
        own, steps = shape(x)[1], shape(mask)[1]
        mask = take(mask, minimum(arange(own), steps - 1), 1) | not_equal(own, steps)
    return x.with_mask(mask)


def widened(x: Tensor, rank: int) -> Tensor:
    """With axes of length 1 at its end, so that it broadcasts along the leading axes."""
    return expand_dims(x, range(x.ndim, rank))


def spread(mask: Tensor, like: Tensor) -> Tensor:
    """An entry for each element of `like`, from those for its leading axes."""
    return broadcast_to(widened(mask, like.ndim), shape(like))


def filled(x: Tensor, mask: Tensor, value: Any = 0) -> Tensor:
    """`x`, with `value` at the masked steps, whatever they held."""
    return where(widened(mask, x.ndim), x, value)


def step_weights(weights: Any, like: Tensor, mask: Tensor) -> Tensor:
    """A weight for each element of `like`, from weights for its leading axes; 0 for padding."""
    given = as_float(1.0 if weights is None else weights)
    if given.ndim == like.ndim + 1:
        given = squeeze(given, -1)
    return filled(spread(given, like), mask)
