"""Distributions that are made from uniform noise, and dropout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from recurd._ops._core import cast, may_equal, refuse, shape, static
from recurd._ops._elementwise import log, minimum
from recurd._ops._reductions import argmax
from recurd._ops._shaping import expand_dims
from recurd._reporting import checked
from recurd._tracer.tensor import Tensor, apply


def whole_numbers(noise: Tensor, minval: Any, maxval: Any) -> Tensor:
    """Spreads uniform noise from 0 to 1 over the whole numbers from `minval` to below `maxval`."""
    offsets = cast(noise * (maxval - minval), "int32")
    return minimum(offsets + minval, maxval - 1)


def gumbel_choice(logits: Any, num_samples: int, noise_of: Callable[[Any], Tensor]) -> Tensor:
    """Draws classes for each row, by adding Gumbel noise and taking the largest."""
    scores = expand_dims(logits, -2)
    *rows, _, classes = shape(scores)
    noise = noise_of([*rows, num_samples, classes])
    return argmax(scores - log(-log(noise)), -1)


@checked
def dropout_with(
    x: Tensor, rate: float, noise_shape: Sequence[Any] | None, drawn: tuple[Tensor, int]
) -> Tensor:
    """The same `drawn` gives the same mask again."""
    shared = None
    if noise_shape is not None:
        lengths = static(noise_shape)
        widest = tuple(None if n == 1 else n for n in lengths)
        if not may_equal(widest, x.shape[x.ndim - len(lengths) :]):
            raise refuse(
                f"`noise_shape` is {lengths}, but the input has shape {x.shape}",
                "Give each axis its own length, None, or 1 to share the mask along it.",
            )
        shared = [n or 0 for n in lengths]
    step, seed = drawn
    return apply("dropout", x, step, shape=x.shape, rate=rate, seed=seed, noise_shape=shared)
