"""Attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_recurd.src.ops.refusals import unsupported
from recurd import _ops as ops
from recurd._ops._core import as_float, fixed_length, refuse
from recurd._tracer.tensor import Tensor

__all__ = ["dot_product_attention"]

# Far enough from the largest float that a softmax can subtract from it.
_MASKED_SCORE = -0.7 * float(np.finfo(np.float32).max)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    if flash_attention:
        raise unsupported("flash attention", "Leave `flash_attention` out.")
    query, key, value = as_float(query), as_float(key), as_float(value)
    if not query.ndim == key.ndim == value.ndim == 4:
        raise refuse(
            f"attention was given the shapes {query.shape}, {key.shape} and {value.shape}",
            "Give (batch, time, heads, features) for each.",
        )
    sharing = fixed_length(query, 2) // fixed_length(key, 2)
    key, value = ops.repeat(key, sharing, 2), ops.repeat(value, sharing, 2)
    factor = fixed_length(key, 3) ** -0.5 if scale is None else scale
    scores = ops.einsum("btnh,bsnh->bnts", query * factor, key)
    if attn_logits_soft_cap:
        scores = ops.tanh(scores / attn_logits_soft_cap) * attn_logits_soft_cap
    if bias is not None:
        scores += bias
    if mask is not None:
        scores = ops.where(mask, scores, _MASKED_SCORE)
    if is_causal:
        scores = ops.where(ops.tri(*ops.shape(scores)[2:]), scores, _MASKED_SCORE)
    return ops.einsum("bnts,bsnh->btnh", ops.softmax(scores), value)
