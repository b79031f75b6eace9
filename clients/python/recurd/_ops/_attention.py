"""Attention as one of the daemon's operations. See docs/attention.md."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd._ops import _reductions as reductions
from recurd._ops._core import as_float, cast, convert_to_tensor, may_equal, refuse
from recurd._ops._masking import filled, has_steps, mask_of, widened
from recurd._ops._shaping import expand_dims, repeat, transpose
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import Tensor, apply
from recurd._types import Shape


def attention(
    query: Any,
    key: Any,
    value: Any,
    *,
    bias: Any = None,
    masks: Sequence[Any] = (),
    scale: Any = None,
    causal: bool = False,
    window: int | None = None,
    soft_cap: float | None = None,
    dropout: float = 0.0,
    drawn: tuple[Tensor, int] | None = None,
) -> Tensor:
    """The three tensors and the result are (batch, time, heads, features).

    The bias and each mask broadcast to (batch, heads, queries, keys). Give masks apart rather than
    combined, so that they stay small. `drawn` is the step and seed for dropout, or None for none.
    """
    query, key, value = as_float(query), as_float(key), as_float(value)
    scores = _scores_shape(query, key, value)
    if scale is not None and not isinstance(scale, (int, float)):
        query, scale = query * as_float(scale), 1.0
    added = None if bias is None else _like_scores("bias", as_float(bias), scores)
    given = [_like_scores("mask", cast(each, "bool"), scores) for each in masks if each is not None]
    step, seed = drawn or (None, None)
    attributes = {"scale": scale, "causal": 1 if causal else None, "window": window, "seed": seed}
    attributes |= {"soft_cap": soft_cap or None, "dropout": dropout if drawn else None}

    def attend(tensors: Sequence[Tensor], padding: Sequence[Tensor] = ()) -> Tensor:
        shape = (scores[0], *query.shape[1:3], value.shape[3])
        return apply(
            "attention", *tensors, added, step, *given, *padding, shape=shape, **attributes
        )

    tensors, follower = [query, key, value], context.follower
    if not follower or any(x.lost_mask and x.mask is None for x in tensors):
        return attend(tensors)
    # In code that does not say what becomes of masks, padding is left out.
    with changed(follower=None):
        valids = [_valid_rows(each) for each in tensors]
        follower.has_filled |= any(each is not None for each in valids)
        padding = [_key_mask(each, query) for each in valids[1:] if each is not None]
        cleared = [x if x.valid is None else filled(x, x.valid) for x in tensors]
        result = attend(cleared, padding)
    if query.valid is not None:
        result.valid = valids[0]
    elif valids[0] is not None:
        result = result.with_mask(query.mask if query.mask.ndim < 4 else valids[0][..., 0])
    return result


def _valid_rows(x: Tensor) -> Tensor | None:
    """It broadcasts to (batch, time, heads, 1). None if `x` has no padding."""
    mask = mask_of(x)
    valid = widened(mask, 4) if mask is not None and has_steps(x, mask) else x.valid
    return valid if valid is None or valid.shape[3] == 1 else reductions.any(valid, 3, True)


def _key_mask(valid: Tensor, query: Tensor) -> Tensor:
    own, heads = valid.shape[2], query.shape[2]
    if own and heads and 1 < own < heads:
        valid = repeat(valid, heads // own, 2)
    return transpose(valid, [0, 2, 3, 1])


def _scores_shape(query: Tensor, key: Tensor, value: Tensor) -> Shape:
    tensors = (query, key, value)
    fits = all(each.ndim == 4 for each in tensors)
    if fits:
        batches = {each.shape[0] for each in tensors} - {1}
        fits = (
            len(batches - {None}) <= 1
            and may_equal(key.shape[1:3], value.shape[1:3])
            and may_equal(query.shape[3:], key.shape[3:])
            and (query.shape[2] or 0) % (key.shape[2] or 1) == 0
        )
    if not fits:
        raise refuse(
            f"attention was given the shapes {query.shape}, {key.shape} and {value.shape}",
            "Give (batch, time, heads, features) for each. The key needs the query's features, and "
            "the value's time and heads, which divide the query's heads.",
        )
    batch = next(filter(None, batches), None) if batches else 1
    return batch, query.shape[2], query.shape[1], key.shape[1]


def _like_scores(role: str, x: Any, scores: Shape) -> Tensor:
    tensor = convert_to_tensor(x)
    widest = tuple(None if n == 1 else n for n in tensor.shape)
    if tensor.ndim > 4 or not may_equal(widest, scores[4 - tensor.ndim :]):
        raise refuse(
            f"attention's {role} has shape {tensor.shape}, but the scores have shape {scores}",
            "It must broadcast to (batch, heads, queries, keys).",
        )
    return expand_dims(tensor, range(4 - tensor.ndim))
