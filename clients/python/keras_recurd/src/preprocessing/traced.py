"""IntegerLookup as the daemon's operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from recurd import _ops as ops
from recurd._data.vocabulary import DROPPED, Vocabulary
from recurd._integers import converted
from recurd._tracer.tensor import Tensor, from_array
from recurd.errors import UnsupportedError


def _table(owner: str, values: Any) -> Tensor:
    return from_array(converted(f"The vocabulary of {owner}", np.array(values), np.dtype(np.int32)))


def invert(vocabulary: Vocabulary, ids: Tensor) -> Tensor:
    vocabulary.required_ids()
    tokens, ids = [*vocabulary.tokens(), vocabulary.oov_token], ops.cast(ids, "int32")
    last = len(tokens) - 1
    return ops.take(
        _table(vocabulary.owner, tokens), ops.where((ids < 0) | (ids > last), last, ids)
    )


def _ids(vocabulary: Vocabulary, tokens: Tensor) -> Tensor:
    """A binary search, which takes one gather for each doubling of the vocabulary."""
    if not vocabulary.oov_count:
        raise UnsupportedError(
            f"{vocabulary.owner} has `num_oov_indices=0`, but a step cannot refuse a token",
            "Set it to 1, or apply the layer to the data before the model.",
        )
    found: Tensor = vocabulary.first_oov + ops.mod(tokens, vocabulary.oov_count)
    if pairs := sorted(vocabulary.required_ids().items()):
        levels = (len(pairs) - 1).bit_length()
        pairs += pairs[-1:] * (2**levels - len(pairs))
        keys, ids = (_table(vocabulary.owner, column) for column in zip(*pairs))
        place = ops.zeros_like(tokens)
        for level in reversed(range(levels)):
            further = place + 2**level
            place = ops.where(ops.take(keys, further) <= tokens, further, place)
        found = ops.where(ops.take(keys, place) == tokens, ops.take(ids, place), found)
    if vocabulary.mask_token is None:
        return found
    return ops.where(tokens == vocabulary.mask_token, 0 if vocabulary.first_oov else DROPPED, found)


def encode(vocabulary: Vocabulary, tokens: Tensor) -> Tensor:
    ids, mode = _ids(vocabulary, ops.cast(tokens, "int32")), vocabulary.mode
    if mode == "int":
        return ids
    columns = vocabulary.columns()
    hot = ops.cast(ops.expand_dims(ids, -1) == ops.arange(columns), "float32")
    if mode == "one_hot":
        return ops.squeeze(hot, -2) if ids.ndim > 1 and ids.shape[-1] == 1 else hot
    counts = ops.sum(hot, axis=-2) if ids.ndim else hot
    if (weights := vocabulary.idf_weights) is not None:
        return ops.multiply(counts, np.pad(weights, (0, columns - len(weights))))
    return ops.minimum(counts, 1.0) if mode == "multi_hot" else counts
