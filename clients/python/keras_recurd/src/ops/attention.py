"""Attention."""

from __future__ import annotations

from typing import Any

from recurd._ops import _attention
from recurd._tracer.tensor import Tensor

__all__ = ["dot_product_attention"]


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
    """It works a block at a time, whatever `flash_attention` says."""
    options = {"scale": scale, "causal": is_causal, "soft_cap": attn_logits_soft_cap}
    return _attention.attention(query, key, value, bias=bias, masks=[mask], **options)
