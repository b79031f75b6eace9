"""The layer that makes strings into ids or counts, in the client."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Callable, ClassVar

import numpy as np

from recurd._data.elements import host_array
from recurd._data.vectorizer import Vectorizer
from recurd._data.vocabulary import Vocabulary, listed_strings, refuse_vocabulary_file
from recurd._serialization import Config, deserialize, serialize
from recurd._types import Array, Shape
from recurd.errors import FailedPreconditionError
from recurd.layers._input import Encoder


class TextVectorization(Encoder):
    """A function given as `standardize` or `split` is called with one Python string at a time."""

    _config_names = (
        "max_tokens",
        "standardize",
        "split",
        "ngrams",
        "output_mode",
        "output_sequence_length",
        "pad_to_max_tokens",
        "encoding",
    )
    _fixed_arguments: ClassVar = {"sparse": False, "ragged": False}

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: str | Callable[[str], str] | None = "lower_and_strip_punctuation",
        split: str | Callable[[str], Iterable[str]] | None = "whitespace",
        ngrams: int | Sequence[int] | None = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        *,
        encoding: str = "utf-8",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._vocabulary = Vocabulary(self.name, max_tokens, output_mode, pad_to_max_tokens)
        self._vectorizer = Vectorizer(
            self._vocabulary, standardize, split, ngrams, output_sequence_length, encoding
        )
        self.max_tokens, self.output_mode = self._vocabulary.max_tokens, self._vocabulary.mode
        self.standardize, self.split, self.encoding = standardize, split, encoding
        self.ngrams, self.pad_to_max_tokens = self._vectorizer.ngrams, pad_to_max_tokens
        self.output_sequence_length = output_sequence_length
        self._given: Config = {"vocabulary": None, "idf_weights": None}
        if vocabulary is not None or idf_weights is not None:
            tokens = listed_strings(self.name, vocabulary, encoding)
            self.set_vocabulary(tokens, idf_weights)
            weights = None if idf_weights is None else np.asarray(idf_weights).tolist()
            self._given = {"vocabulary": tokens, "idf_weights": weights}

    @property
    def encoded_shape(self) -> Shape:
        return (self._vectorizer.width,)

    @property
    def idf_weights(self) -> Array | None:
        return self._vocabulary.idf_weights

    @property
    def encoded_dtype(self) -> Any:
        return np.int32 if self.output_mode == "int" else np.float32

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learns the commonest tokens of some strings, or of an iterable of batches of them."""
        if self._given["vocabulary"] is not None:
            raise FailedPreconditionError(
                f"{self.name} was made with a vocabulary", "Leave that out, or do not adapt it."
            )
        self._vectorizer.adapt(data, batch_size, steps)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Takes tokens, with or without the reserved ones, or a file with one on each line."""
        self._vocabulary.assign(listed_strings(self.name, vocabulary, self.encoding), idf_weights)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[str]:
        return self._vocabulary.tokens(include_special_tokens)

    def vocabulary_size(self) -> int:
        return self._vocabulary.size()

    def encode(self, data: Any) -> Array:
        return host_array(self._vectorizer.encode(data))

    def get_config(self) -> Config:
        extras = {**self._fixed_arguments, **self._given, "vocabulary_size": self.vocabulary_size()}
        config: Config = super().get_config() | serialize(extras)
        return config

    @classmethod
    def from_config(cls, config: Config) -> Any:
        config = dict(config)
        size = config.pop("vocabulary_size", 0)
        config.pop("has_input_vocabulary", None)
        refuse_vocabulary_file(config)
        for key in ("standardize", "split"):
            if isinstance(config.get(key), dict):
                config[key] = deserialize(config[key], {}, f"`{key}` function")
        layer = cls(**config)
        layer._vocabulary.expect(size)
        return layer
