"""TextVectorization, computed in the client."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.saving.serialization_lib import deserialize_keras_object

from keras_recurd.src.preprocessing.base import VocabularyLayer, features_of
from keras_recurd.src.preprocessing.lookup import StringLookup
from recurd._arguments import refuse_unsupported
from recurd._data.vectorizer import Vectorizer, is_whole_data
from recurd._data.vocabulary import listed_strings
from recurd._types import Array, Shape


class TextVectorization(VocabularyLayer):
    """A function given as `standardize` or `split` is called with one Python string at a time."""

    takes_text = True

    def __init__(
        self,
        max_tokens: int | None = None,
        standardize: Any = "lower_and_strip_punctuation",
        split: Any = "whitespace",
        ngrams: Any = None,
        output_mode: str = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        vocabulary: Any = None,
        idf_weights: Any = None,
        sparse: bool = False,
        ragged: bool = False,
        encoding: str = "utf-8",
        name: str | None = None,
        *,
        vocabulary_size: int | None = None,
        has_input_vocabulary: bool | None = None,
        **options: Any,
    ) -> None:
        layouts = {"sparse": sparse, "ragged": ragged}
        refuse_unsupported("TextVectorization", layouts, sparse=False, ragged=False)
        super().__init__(name=name, **options)
        # Keras's files have a place for this inner layer's weights. The two share one table.
        self._lookup_layer = StringLookup(
            max_tokens,
            mask_token="",
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            encoding=encoding,
            name=self.name,
        )
        self._vocabulary = self._lookup_layer._vocabulary
        self._vectorizer = Vectorizer(
            self._vocabulary, standardize, split, ngrams, output_sequence_length, encoding
        )
        self._start(vocabulary, idf_weights, has_input_vocabulary, vocabulary_size)

    def _listed(self, vocabulary: Any) -> list[Any]:
        return listed_strings(self.name, vocabulary, self._vectorizer.encoding)

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learns the commonest tokens of some strings, or of an iterable of batches of them."""
        self._begin_adapting()
        source = data if is_whole_data(data) else features_of(data, steps)
        self._vectorizer.adapt(source, batch_size, steps)

    def _keeps_shape(self) -> bool:
        """Whether each string gives just one id."""
        how = self._vectorizer
        return self._vocabulary.mode == "int" and not (how.split or how.ngrams or how.length)

    def encode(self, data: Any) -> Array:
        rows = self._vectorizer.encode(data)
        return rows.reshape(np.shape(data)) if self._keeps_shape() else rows

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        if self._keeps_shape():
            return tuple(input_shape)
        return (*input_shape[:1], self._vectorizer.width)

    def get_config(self) -> dict[str, Any]:
        how = self._vectorizer
        return super().get_config() | {
            "standardize": how.standardize,
            "split": how.split,
            "ngrams": how.ngrams,
            "output_sequence_length": how.length,
            "encoding": how.encoding,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        functions = [key for key in ("standardize", "split") if isinstance(config.get(key), dict)]
        loaded = {key: deserialize_keras_object(config[key]) for key in functions}
        return super().from_config(config | loaded)
