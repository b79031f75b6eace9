"""Keras's `math` operations."""

# ruff: noqa: F401 - Keras looks the imported names up here.

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras_recurd.src.ops.refusals import add_refusals
from keras_recurd.src.ops.spectra import (
    extract_sequences,
    fft,
    fft2,
    ifft2,
    irfft,
    istft,
    rfft,
    stft,
)
from recurd import _ops as ops
from recurd._ops import erf, erfc, erfinv, gammainc, in_top_k, lgamma, logsumexp, rsqrt
from recurd._tracer.tensor import Tensor


def _segment_function(reduction: str) -> Callable[..., Tensor]:
    def function(
        data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False
    ) -> Tensor:
        count = int(ops.max(segment_ids)) + 1 if num_segments is None else num_segments
        return ops.by_segment(reduction, data, segment_ids, count)

    return function


segment_sum = _segment_function("sum")
segment_prod = _segment_function("prod")
segment_max = _segment_function("max")
segment_min = _segment_function("min")


def top_k(x: Any, k: int, sorted: bool = True, is_stable: bool = True) -> Any:
    """Always sorted and stable."""
    return ops.top_k(x, k)


def cdist(x: Any, y: Any) -> Tensor:
    return ops.norm(ops.expand_dims(x, -2) - ops.expand_dims(y, -3), axis=-1)


add_refusals(globals())
