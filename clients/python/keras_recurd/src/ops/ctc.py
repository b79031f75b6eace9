"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Any

from recurd import _ops as ops
from recurd._ops._core import as_ids, fixed_length
from recurd._tracer.context import changed
from recurd._tracer.tensor import Tensor

__all__ = ["ctc_loss"]

# Stands for the logarithm of 0, whose gradient would be NaN. Keras has the same.
_IMPOSSIBLE = -1e5


def _shifted(x: Tensor, distance: int, value: float) -> Tensor:
    return ops.pad(x, [(0, 0), (distance, 0)], constant_values=value)[:, :-distance]


@changed(follower=None)  # It is told the lengths.
def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0
) -> Tensor:
    """The forward algorithm, unrolled over time. Its states are the labels, between blanks."""
    labels, scores = as_ids(target), ops.log_softmax(output)
    batch, width = ops.shape(labels)
    counts, steps = (ops.reshape(as_ids(each), [-1, 1]) for each in (target_length, output_length))
    labels = ops.where(ops.arange(width) < counts, labels, mask_index)
    pairs = ops.stack([ops.zeros_like(labels) + mask_index, labels], -1)
    states = ops.pad(ops.reshape(pairs, [batch, 2 * width]), [(0, 0), (0, 1)], mask_index)
    emitted = ops.take_along_axis(scores, ops.expand_dims(states, 1), 2)
    # A blank may be skipped only between two labels that differ.
    may_skip = states != _shifted(states, 2, mask_index)
    paths = ops.where(
        ops.arange(2 * width + 1) == 0, ops.zeros_like(states, "float32"), _IMPOSSIBLE
    )
    for time in range(fixed_length(scores, 1)):
        skipping = ops.where(may_skip, _shifted(paths, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arriving = ops.logsumexp(ops.stack([paths, _shifted(paths, 1, _IMPOSSIBLE), skipping]), 0)
        paths = ops.where(time < steps, arriving + emitted[:, time], paths)
    ends = [ops.take_along_axis(x, 2 * counts, 1) for x in (paths, _shifted(paths, 1, _IMPOSSIBLE))]
    return -ops.logsumexp(ops.concatenate(ends, 1), 1)
