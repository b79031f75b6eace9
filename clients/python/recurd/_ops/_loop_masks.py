"""Follows masks through a loop, as `_following` does through other operations."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from recurd._ops import _reductions as reductions
from recurd._ops._core import shape
from recurd._ops._elementwise import logical_or, where
from recurd._ops._loops import Loop, Tensors, copy_padding
from recurd._ops._masking import mask_of, widened
from recurd._ops._shaping import broadcast_to
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Tensor


def following_masks(loop: Loop) -> Loop:
    """The loop along axis 0, in which elements have their masks and padding changes no state."""
    follower = context.follower
    sequences = [each for each in loop.sequences if isinstance(each, Tensor)]
    if not follower or not any(each.is_padded for each in sequences):
        return loop
    with changed(follower=None):
        masks = {i: m for i, x in enumerate(sequences) if (m := mask_of(x)) is not None}
        valids = {
            i: broadcast_to(x.valid, (shape(x)[0], *shape(x.valid)[1:]))
            for i, x in enumerate(sequences)
            if x.valid is not None
        }

    def step(states: Tensors, given: list[Any]) -> tuple[Tensors, Tensors]:
        elements = [each.with_mask(None) for each in given[: len(sequences)]]
        own_masks = given[len(sequences) :][: len(masks)]
        for element, sequence in zip(elements, sequences):
            element.lost_mask = sequence.lost_mask
        for index, mask in zip(masks, own_masks):
            elements[index]._keras_mask = mask if mask.ndim else None
        for index, valid in zip(valids, given[len(sequences) + len(masks) :]):
            elements[index].valid = valid
        following, outputs = loop.step(states, elements)
        if not own_masks:
            return following, outputs
        follower.has_filled = True
        with changed(follower=None):
            mask = functools.reduce(
                logical_or, (x for x in own_masks if x.ndim == own_masks[0].ndim)
            )
            if len(following) == len(states):
                holds = not follower.masks_itself
                following = [
                    copy_padding(old, _held(mask, new, old) if holds else new.with_mask(None))
                    for new, old in zip(following, states)
                ]
            return following, [_marked(each, mask) for each in outputs]

    return dataclasses.replace(
        loop, step=step, sequences=[*sequences, *masks.values(), *valids.values()]
    )


def _has_rows(x: Tensor, mask: Tensor) -> bool:
    return x.shape[: mask.ndim] == mask.shape


def _held(mask: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """A state that has no row for each of the mask's moves on if any of them does."""
    if new.ndim != old.ndim or any(a and b and 1 != b != a for a, b in zip(new.shape, old.shape)):
        return new.with_mask(None)
    moves = widened(mask, new.ndim) if _has_rows(new, mask) else reductions.any(mask)
    return where(moves, new, old)


def _marked(output: Tensor, mask: Tensor) -> Tensor:
    is_unmarked = not output.is_padded and _has_rows(output, mask)
    return output.with_mask(mask) if is_unmarked else output
