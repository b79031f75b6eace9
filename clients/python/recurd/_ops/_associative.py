"""Every prefix of a sequence, combined by an associative function.

For a fixed length n, neighbours are combined in pairs, the prefixes of the pairs are found in the
same way, and one more call fills in the places between them. That is 2 log2(n) calls on 2n elements
in all. A free length is a loop.
"""

from __future__ import annotations

from collections.abc import Callable

from recurd._ops._core import fixed_length, one_axis, shape
from recurd._ops._elementwise import where
from recurd._ops._loops import Loop, Tensors
from recurd._ops._masking import mask_of, widened
from recurd._ops._shaping import concatenate, expand_dims, flip, reshape, slice_axis, squeeze, stack
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Tensor

_Combine = Callable[[Tensors, Tensors], Tensors]


def combine_prefixes(combine: _Combine, parts: Tensors, axis: int, reverse: bool) -> Tensors:
    follower = context.follower
    masks = [mask_of(each) for each in parts] if follower else []
    mask = next((each for each in masks if each is not None), None)
    others = [each for each in parts if each.lost_mask or each.valid is not None]
    axes = [one_axis(axis, each.ndim) for each in parts]
    if not follower or mask is None or others:
        return _prefixes(combine, parts, axes, reverse)
    with changed(follower=None):
        if axes[0] < mask.ndim and not follower.masks_itself:
            follower.has_filled = True
            parts = _prefixes(_skipping(combine), [*parts, mask], [*axes, axes[0]], reverse)[:-1]
        else:
            parts = _prefixes(combine, parts, axes, reverse)
    return [each.with_mask(mask) for each in parts]


def _skipping(combine: _Combine) -> _Combine:
    """The last part is a mask. Padding is the identity, so this is associative too."""

    def masked(earlier: Tensors, later: Tensors) -> Tensors:
        (*first, has_first), (*second, has_second) = earlier, later
        return [
            *(
                where(widened(has_second, x.ndim), where(widened(has_first, x.ndim), x, b), a)
                for x, a, b in zip(combine(first, second), first, second)
            ),
            has_first | has_second,
        ]

    return masked


def _prefixes(combine: _Combine, parts: Tensors, axes: list[int], reverse: bool) -> Tensors:
    def turned(tensors: Tensors) -> Tensors:
        return [flip(x, axis) if reverse else x for x, axis in zip(tensors, axes)]

    is_free = all(x.shape[axis] is None for x, axis in zip(parts, axes))
    # The loop takes one step too many, in which whole numbers could overflow.
    may_loop = len(set(axes)) == 1 and not any(x.dtype == "int32" or x.is_padded for x in parts)
    if is_free and may_loop:
        return turned(_by_loop(combine, turned(parts), axes[0]))
    for x, axis in zip(parts, axes):
        fixed_length(x, axis)
    return turned(_by_pairs(combine, turned(parts), axes))


def _by_pairs(combine: _Combine, parts: Tensors, axes: list[int]) -> Tensors:
    def cut(tensors: Tensors, start: int, stop: int | None, step: int | None = None) -> Tensors:
        return [slice_axis(x, axis, start, stop, step) for x, axis in zip(tensors, axes)]

    def joined(*pieces: Tensors) -> Tensors:
        return [concatenate(each, axis) for *each, axis in zip(*pieces, axes)]

    length = fixed_length(parts[0], axes[0])
    if length == 1:
        return parts
    odd = _by_pairs(combine, combine(cut(parts, 0, -1, 2), cut(parts, 1, None, 2)), axes)
    even = cut(parts, 0, 1)
    if length > 2:
        even = joined(even, combine(cut(odd, 0, (length - 1) // 2), cut(parts, 2, None, 2)))
    pairs = zip(cut(even, 0, length // 2) if length % 2 else even, odd, axes)
    woven = [_interleaved(*each) for each in pairs]
    return joined(woven, cut(even, -1, None)) if length % 2 else woven


def _interleaved(even: Tensor, odd: Tensor, axis: int) -> Tensor:
    lengths = list(shape(odd))
    lengths[axis] *= 2
    if axis + 1 < odd.ndim:
        return reshape(concatenate([even, odd], axis + 1), lengths)
    return reshape(stack([even, odd], -1), lengths)


def _by_loop(combine: _Combine, parts: Tensors, axis: int) -> Tensors:
    def step(totals: Tensors, elements: Tensors) -> tuple[Tensors, Tensors]:
        following = combine(totals, [expand_dims(each, axis) for each in elements])
        return following, [squeeze(each, axis) for each in totals]

    # No tensor may be empty, so the first element goes to the end, and that step is not used.
    count = shape(parts[0])[axis]
    first = [slice_axis(each, axis, 0, 1) for each in parts]
    rest = [slice_axis(concatenate(each, axis), axis, 1, None) for each in zip(parts, first)]
    return Loop(step, count, rest, axis).run(first)[1]
