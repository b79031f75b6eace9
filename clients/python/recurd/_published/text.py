"""An input that takes text. Its vocabulary is published with the model, and callers encode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recurd._data.vectorizer import Vectorizer
from recurd._data.vocabulary import Vocabulary
from recurd._types import Array


class TextEncoder(NamedTuple):
    """If it `keeps_shape`, each string gives just one id. Its vectorizer may hold no function."""

    vectorizer: Vectorizer
    keeps_shape: bool

    def encode(self, texts: Array) -> Array:
        if self.keeps_shape:
            return self.vectorizer.encode(texts.ravel()).reshape(texts.shape)
        return self.vectorizer.encode(texts)

    def settings(self) -> dict[str, Any]:
        how, table = self.vectorizer, self.vectorizer.vocabulary
        return {
            "vocabulary": {
                "max_tokens": table.max_tokens,
                "output_mode": table.mode,
                "pad_to_max_tokens": bool(table.pad_to_max_tokens),
                "mask_token": table.mask_token,
                "oov_token": table.oov_token,
                "num_oov_indices": table.oov_count,
            },
            "tokens": table.tokens(),
            "idf_weights": None if table.idf_weights is None else table.idf_weights.tolist(),
            "vectorizer": {
                name: getattr(how, name)
                for name in ("standardize", "split", "ngrams", "length", "encoding")
            },
            "keeps_shape": self.keeps_shape,
        }

    @staticmethod
    def from_settings(settings: Mapping[str, Any]) -> TextEncoder:
        table = Vocabulary("the published model", **settings["vocabulary"])
        table.assign(list(settings["tokens"]), settings["idf_weights"], may_hold_oov=True)
        return TextEncoder(Vectorizer(table, **settings["vectorizer"]), settings["keeps_shape"])


def as_texts(value: Any) -> Array | None:
    """None if it holds numbers, which are taken to be encoded already."""
    texts: Array = np.atleast_1d(np.asarray(value, None if hasattr(value, "shape") else object))
    return texts if texts.size and isinstance(texts.flat[0], (str, bytes)) else None
