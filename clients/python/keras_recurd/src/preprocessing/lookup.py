"""StringLookup and IntegerLookup."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_recurd.src.preprocessing import tf_data, traced
from keras_recurd.src.preprocessing.base import VocabularyLayer, features_of
from recurd._arguments import refuse_unsupported
from recurd._data.elements import host_array, map_items
from recurd._data.strings import as_strings
from recurd._data.vectorizer import is_whole_data
from recurd._data.vocabulary import Vocabulary, listed_strings
from recurd._integers import converted
from recurd._tracer.tensor import Tensor
from recurd._types import Array, Shape
from recurd.errors import InvalidArgumentError, UnsupportedError


def _integers(owner: str, data: Any) -> Array:
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" or (array.dtype.kind == "f" and (array % 1 != 0).any()):
        raise InvalidArgumentError(
            f"{owner} takes whole numbers, but was given {array.dtype} values that are not",
            "Convert them, or use StringLookup for text.",
        )
    return converted(owner, array, np.dtype(np.int64))


class _Lookup(VocabularyLayer):
    def __init__(self, table: tuple[Any, ...], invert: bool, **options: Any) -> None:
        super().__init__(**options)
        self._vocabulary = known = Vocabulary(self.name, *table)
        self.invert, self.output_mode, self.max_tokens = invert, known.mode, known.max_tokens
        self.mask_token, self.oov_token = known.mask_token, known.oov_token
        self.num_oov_indices, self.pad_to_max_tokens = known.oov_count, known.pad_to_max_tokens
        if invert and known.mode != "int":
            raise InvalidArgumentError('`invert` needs `output_mode="int"`', "Leave one out.")

    def _tokens(self, data: Any) -> Array:
        raise NotImplementedError

    def adapt(self, data: Any, steps: int | None = None) -> None:
        """Learns the commonest tokens of an array, or of an iterable of batches."""
        self._begin_adapting()
        self._vocabulary.learn(self._documents(data, steps))

    def _documents(self, data: Any, steps: int | None) -> Iterator[list[Any]]:
        if is_whole_data(data):
            batches: Any = [np.atleast_1d(self._tokens(data))]
        else:
            batches = (np.atleast_2d(self._tokens(each)) for each in features_of(data, steps))
        return (np.ravel(row).tolist() for batch in batches for row in batch[:, None])

    def _inverted(self, data: Any) -> Array:
        self._vocabulary.required_ids()
        tokens = self._vocabulary.tokens()
        return map_items(
            lambda index: tokens[index] if 0 <= index < len(tokens) else self.oov_token,
            _integers(self.name, data),
        )

    def encode(self, data: Any) -> Array:
        tokens, table = self._tokens(data), self._vocabulary
        ids: Array = np.array(table.look_up(tokens.ravel().tolist()), np.int32).reshape(
            tokens.shape
        )
        if table.mode == "int":
            return ids
        ids = np.atleast_1d(ids)
        shape: Any = self.compute_output_shape(ids.shape)
        rows = ids.reshape(-1, 1 if table.mode == "one_hot" else ids.shape[-1])
        return table.count(rows.tolist()).reshape(shape)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        shape = tuple(input_shape)
        if self.output_mode == "int":
            return shape
        keeps_last = self.output_mode == "one_hot" and (len(shape) < 2 or shape[-1] != 1)
        return (*(shape if keeps_last else shape[:-1]), self._vocabulary.columns())

    def get_config(self) -> dict[str, Any]:
        names = ("invert", "num_oov_indices", "mask_token", "oov_token")
        return super().get_config() | {name: getattr(self, name) for name in names}


class StringLookup(_Lookup):
    """It runs in the client."""

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: str | None = None,
        oov_token: str = "[UNK]",
        vocabulary: Any = None,
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        salt: Any = None,
        *,
        vocabulary_size: int | None = None,
        has_input_vocabulary: bool | None = None,
        oov_method: str = "floormod",
        **options: Any,
    ) -> None:
        given = {"sparse": sparse, "salt": salt, "oov_method": oov_method}
        refuse_unsupported("StringLookup", given, sparse=False, salt=None, oov_method="floormod")
        table = (max_tokens, output_mode, pad_to_max_tokens, mask_token, oov_token, num_oov_indices)
        super().__init__(table, invert, name=name, **options)
        if num_oov_indices > 1 and not invert:
            raise UnsupportedError(
                "StringLookup with `num_oov_indices` above 1 needs TensorFlow's hash of strings",
                "Give 0 or 1.",
            )
        self.encoding, self.takes_text = encoding, not invert
        self._start(vocabulary, idf_weights, has_input_vocabulary, vocabulary_size)

    def _listed(self, vocabulary: Any) -> list[Any]:
        return listed_strings(self.name, vocabulary, self.encoding)

    def _tokens(self, data: Any) -> Array:
        return as_strings(self.name, data, self.encoding)

    def encode(self, data: Any) -> Array:
        return self._inverted(data) if self.invert else super().encode(data)

    def call(self, inputs: Any) -> Any:
        if self.invert and tf_data.is_tensorflows(inputs):
            return tf_data.encoded(self, inputs, "string")
        if self.invert and not (isinstance(inputs, Tensor) and inputs.node.symbolic):
            return host_array(self.encode(inputs))
        return super().call(inputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"encoding": self.encoding}


class IntegerLookup(_Lookup):
    """It runs in the client on arrays, and on the daemon inside a model."""

    def __init__(
        self,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: int | None = None,
        oov_token: int = -1,
        vocabulary: Any = None,
        vocabulary_dtype: str = "int64",
        idf_weights: Any = None,
        invert: bool = False,
        output_mode: str = "int",
        sparse: bool = False,
        pad_to_max_tokens: bool = False,
        oov_method: str = "floormod",
        salt: Any = None,
        name: str | None = None,
        *,
        vocabulary_size: int | None = None,
        has_input_vocabulary: bool | None = None,
        **options: Any,
    ) -> None:
        only = {
            "sparse": False,
            "salt": None,
            "oov_method": "floormod",
            "vocabulary_dtype": "int64",
        }
        given = dict(zip(only, (sparse, salt, oov_method, vocabulary_dtype)))
        refuse_unsupported("IntegerLookup", given, **only)
        table = (max_tokens, output_mode, pad_to_max_tokens, mask_token, oov_token, num_oov_indices)
        super().__init__(table, invert, name=name, **options)
        self._start(vocabulary, idf_weights, has_input_vocabulary, vocabulary_size)

    def _listed(self, vocabulary: Any) -> list[Any]:
        if vocabulary is None or isinstance(vocabulary, (str, os.PathLike)):
            return [int(line) for line in listed_strings(self.name, vocabulary, "utf-8")]
        return list(self._tokens(vocabulary).ravel().tolist())

    def _tokens(self, data: Any) -> Array:
        return _integers(self.name, data)

    def encode(self, data: Any) -> Array:
        if self.invert:
            return converted(self.name, self._inverted(data).astype(np.int64), np.dtype(np.int32))
        return super().encode(data)

    def call(self, inputs: Any) -> Any:
        if isinstance(inputs, Tensor) and (inputs.node.symbolic or inputs.node.deferred):
            return (traced.invert if self.invert else traced.encode)(self._vocabulary, inputs)
        return super().call(inputs)
