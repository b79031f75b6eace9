"""TensorFlow's CTC functions. Logits are (time, batch, classes), and the blank is last."""

from __future__ import annotations

from typing import Any

from keras import ops

from recurd._ops import _ctc
from recurd._ops._core import refuse
from recurd.compat._selections import SparseTensor, boolean_mask, to_dense


def padded_loss(logits: Any, labels: Any, counts: Any, lengths: Any, **options: Any) -> Any:
    """Takes (batch, time, classes). Labels from the blank's number up are padding."""
    is_counted = ops.arange(ops.shape(labels)[1]) < ops.expand_dims(counts, 1)
    is_padding = ops.logical_and(is_counted, labels >= ops.shape(logits)[2] - 1)
    counts = counts - ops.sum(ops.cast(is_padding, "int32"), 1)
    return _ctc.ctc_loss(logits, labels, counts, lengths, -1, **options)


def _batch_major(logits: Any) -> Any:
    return ops.transpose(logits, [1, 0, 2])


def ctc_loss(
    labels: Any,
    inputs: Any,
    sequence_length: Any,
    *,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
) -> Any:
    if not isinstance(labels, SparseTensor) or len(labels.shape) != 2:
        raise refuse(
            "tf.compat.v1.nn.ctc_loss takes its labels as a tf.SparseTensor of (batch, labels)",
            "Give dense labels to keras.ops.ctc_loss.",
        )
    labels = ops.cast(labels, "int32")
    # An absent label is told from a negative one, which is refused, by getting either default.
    dense = to_dense(labels, 0)
    is_present = ops.equal(dense, to_dense(labels, 1))
    # A row may have gaps, so its labels are moved to the front.
    width = ops.shape(dense)[1]
    order = ops.argsort(ops.arange(width) + ops.where(is_present, 0, width), axis=1)
    return padded_loss(
        _batch_major(inputs) if time_major else inputs,
        ops.take_along_axis(dense, order, axis=1),
        ops.sum(ops.cast(is_present, "int32"), 1),
        sequence_length,
        zero_infinity=ignore_longer_outputs_than_inputs,
    )


def _sparse(path: Any, merges: bool = False) -> SparseTensor:
    """Of (batch, time), padded with -1. In a step it stays that wide."""
    is_label = path >= 0
    if merges:
        is_label &= path != ops.pad(path, [[0, 0], [1, 0]], constant_values=-1)[:, :-1]
    counts = ops.cumsum(ops.cast(is_label, "int32"), axis=1)
    batch, steps = ops.shape(path)
    rows = ops.broadcast_to(ops.expand_dims(ops.arange(batch), 1), [batch, steps])
    return SparseTensor(
        boolean_mask(ops.stack([rows, counts - 1], axis=-1), is_label),
        boolean_mask(path, is_label),
        [batch, steps if path.node.symbolic else int(ops.max(counts))],
    )


def ctc_greedy_decoder(
    inputs: Any, sequence_length: Any, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[SparseTensor], Any]:
    blank = -1 if blank_index is None else blank_index
    logits = _batch_major(inputs)
    paths, scores = _ctc.ctc_greedy_decode(logits, sequence_length, blank, merge_repeated)
    return [_sparse(paths[:, 0])], scores


def merging_beam_search_decoder(
    inputs: Any,
    sequence_length: Any,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
) -> tuple[list[SparseTensor], Any]:
    """TensorFlow 1's, which by default also merges the labels that a blank had kept apart."""
    logits = _batch_major(inputs)
    paths, scores = _ctc.ctc_beam_decode(logits, sequence_length, -1, beam_width, top_paths)
    return [_sparse(each, merge_repeated) for each in ops.unstack(paths, axis=1)], scores


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[SparseTensor], Any]:
    return merging_beam_search_decoder(inputs, sequence_length, beam_width, top_paths, False)
