"""Connectionist temporal classification. See docs/ctc.md.

Logits are (batch, time, classes). Each function is told the lengths, and so follows no mask.
"""

from __future__ import annotations

from typing import Any

from recurd._arguments import whole_number
from recurd._ops._core import as_float, as_ids, may_equal, refuse
from recurd._ops._shaping import squeeze
from recurd._tracer.context import changed
from recurd._tracer.tensor import Tensor, TensorSpec, apply, apply_many


def _logits(x: Any, blank: int) -> Tensor:
    logits = as_float(x)
    if logits.ndim != 3:
        raise refuse(
            f"CTC was given logits of shape {logits.shape}", "Give (batch, time, classes)."
        )
    classes = logits.shape[2]
    if classes is not None and not -classes <= blank < classes:
        raise refuse(
            f"the blank of CTC is {blank}, but there are {classes} classes",
            "Give the model an output for each label, and one more for the blank.",
        )
    return logits


def _per_sample(role: str, x: Any, logits: Tensor) -> Tensor:
    """Lengths as (batch,). They may come as a column."""
    lengths = as_ids(x)
    if lengths.ndim == 2 and lengths.shape[1] in (1, None):
        lengths = squeeze(lengths, 1)
    if not may_equal(lengths.shape, logits.shape[:1]):
        raise refuse(
            f"CTC was given {role} of shape {lengths.shape} for logits of shape {logits.shape}",
            "Give one number for each sample.",
        )
    return lengths


@changed(follower=None)
def ctc_loss(
    logits: Any,
    labels: Any,
    label_lengths: Any,
    lengths: Any,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """Each sample's negative log-likelihood."""
    logits, labels = _logits(logits, blank), as_ids(labels)
    if labels.ndim != 2 or not may_equal(labels.shape[:1], logits.shape[:1]):
        raise refuse(
            f"CTC was given labels of shape {labels.shape} for logits of shape {logits.shape}",
            "Give (batch, labels), padded at the end.",
        )
    sizes = (
        _per_sample("label lengths", label_lengths, logits),
        _per_sample("lengths", lengths, logits),
    )
    return apply(
        "ctc_loss",
        logits,
        labels,
        *sizes,
        shape=logits.shape[:1],
        blank=int(blank),
        zero_infinity=1 if zero_infinity else None,
    )


@changed(follower=None)
def _decode(
    operation: str, x: Any, lengths: Any, blank: int, paths: int, **attributes: Any
) -> list[Tensor]:
    logits = _logits(x, blank)
    batch, steps, _ = logits.shape
    specs = [TensorSpec((batch, paths, steps), "int32"), TensorSpec((batch, paths))]
    inputs = [logits, _per_sample("lengths", lengths, logits)]
    return apply_many(operation, inputs, specs, blank=int(blank), **attributes)


def ctc_greedy_decode(logits: Any, lengths: Any, blank: int, merge_repeated: bool) -> list[Tensor]:
    """The labels as (batch, 1, time), padded with -1, and minus the sums of the largest logits."""
    keeps = None if merge_repeated else 1
    return _decode("ctc_greedy_decode", logits, lengths, blank, 1, keep_repeats=keeps)


def ctc_beam_decode(
    logits: Any, lengths: Any, blank: int, beam_width: int, top_paths: int
) -> list[Tensor]:
    """The labels as (batch, top_paths, time), padded with -1, and their log-probabilities."""
    width, paths = whole_number("beam_width", beam_width), whole_number("top_paths", top_paths)
    if paths > width:
        raise refuse(
            f"`top_paths` is {paths}, but a beam of width {width} holds fewer",
            "Raise `beam_width`.",
        )
    options = {"beam_width": width, "top_paths": paths}
    return _decode("ctc_beam_decode", logits, lengths, blank, paths, **options)
