"""Connectionist temporal classification. A `mask_index` of None is the last class."""

from __future__ import annotations

from typing import Any

from recurd import _ops as ops
from recurd._ops import _ctc
from recurd._ops._core import refuse
from recurd._tracer.tensor import Tensor

__all__ = ["ctc_decode", "ctc_loss"]


def ctc_loss(
    target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int | None = 0
) -> Tensor:
    blank = -1 if mask_index is None else mask_index
    return _ctc.ctc_loss(output, target, target_length, output_length, blank)


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    blank = -1 if mask_index is None else mask_index
    if strategy == "greedy":
        paths, scores = _ctc.ctc_greedy_decode(inputs, sequence_lengths, blank, merge_repeated)
    elif strategy == "beam_search":
        paths, scores = _ctc.ctc_beam_decode(inputs, sequence_lengths, blank, beam_width, top_paths)
    else:
        raise refuse(f"Invalid strategy {strategy}", 'Use "greedy" or "beam_search".')
    return ops.transpose(paths, [1, 0, 2]), scores
