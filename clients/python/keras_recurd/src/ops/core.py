"""Keras's `core` operations."""

# ruff: noqa: F401, F811 - Keras looks the imported names up here.

from __future__ import annotations

from typing import Any

from keras_recurd.src.ops.control_flow import (
    associative_scan,
    cond,
    fori_loop,
    map,
    remat,
    scan,
    switch,
    vectorized_map,
    while_loop,
)
from keras_recurd.src.ops.conversions import cast, convert_to_numpy, convert_to_tensor, shape
from keras_recurd.src.ops.gradients import custom_gradient, grad
from keras_recurd.src.ops.scattering import scatter, scatter_update, slice_update
from recurd import _ops as ops
from recurd._ops import is_tensor, stop_gradient, unstack
from recurd._ops._core import as_lengths, may_equal, refuse, static
from recurd._tracer.tensor import Tensor


def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    tensor, starts, counts = ops.copy(inputs), list(start_indices), list(shape)
    if not len(starts) == len(counts) == tensor.ndim:
        raise refuse(
            f"{len(starts)} starts and {len(counts)} lengths cannot slice shape {tensor.shape}",
            "Give one of each for every axis.",
        )
    part = tensor
    for axis, (start, count) in enumerate(zip(starts, as_lengths(counts))):
        if isinstance(start, Tensor) and not start.node.symbolic:
            start = int(convert_to_numpy(start))
        if isinstance(start, Tensor) and not start.node.is_length:
            # The daemon's slices need bounds that are known when the plan is made.
            part = ops.take(part, start + ops.arange(count), axis)
        else:
            part = ops.slice_axis(
                part, axis, start, None if static([count]) == (-1,) else start + count
            )
    # Python's slices stop at the end of an axis, and Keras's must have the lengths asked for.
    asked = as_lengths(counts)
    lengths = [n if static([k]) == (-1,) else k for k, n in zip(asked, ops.shape(part))]
    if not may_equal(part.shape, static(lengths)):
        raise refuse(
            f"a slice of shape {static(lengths)} does not fit in {tensor.shape} from there",
            "Give an earlier start, or -1 as a length for all the rest.",
        )
    return ops.reshape(part, lengths) if None in part.shape else part
