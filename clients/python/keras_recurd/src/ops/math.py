"""Keras's `math` operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras_recurd.src.ops.refusals import add_refusals
from keras_recurd.src.ops.scattering import by_segment
from recurd import _ops as ops
from recurd._ops import erf, in_top_k, logsumexp, rsqrt
from recurd._tracer.tensor import Tensor

__all__ = ["erf", "in_top_k", "logsumexp", "rsqrt"]


def _segment_function(reduction: str) -> Callable[..., Tensor]:
    def function(
        data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False
    ) -> Tensor:
        count = int(ops.max(segment_ids)) + 1 if num_segments is None else num_segments
        return by_segment(reduction, data, segment_ids, count)

    return function


segment_sum = _segment_function("add")
segment_prod = _segment_function("mul")
segment_max = _segment_function("max")
segment_min = _segment_function("min")


def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> Any:
    """Always sorted and stable."""
    return ops.top_k(x, k)


def cdist(x: Any, y: Any) -> Tensor:
    return ops.norm(ops.expand_dims(x, -2) - ops.expand_dims(y, -3), axis=-1)


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    starts = ops.arange(0, ops.shape(x)[-1] - sequence_length + 1, sequence_stride)
    return ops.take(x, ops.expand_dims(starts, 1) + ops.arange(sequence_length), -1)


add_refusals(globals())
