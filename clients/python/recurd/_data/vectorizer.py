"""Strings made into ids or counts. This happens in the client: the daemon takes only numbers."""

from __future__ import annotations

import itertools
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from recurd._arguments import choose, whole_number
from recurd._data.strings import LOWER, as_strings
from recurd._data.vocabulary import TEXT_MODES, Vocabulary
from recurd._types import Array
from recurd.errors import InvalidArgumentError

# As in TensorFlow, only ASCII has punctuation and white space.
_STRIP: dict[int, int | None] = dict.fromkeys(map(ord, string.punctuation))
_TABLES = {
    "lower_and_strip_punctuation": LOWER | _STRIP,
    "lower": LOWER,
    "strip_punctuation": _STRIP,
}
_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "whitespace": re.compile(r"\S+", re.ASCII).findall,
    "character": list,
}


def is_whole_data(data: Any) -> bool:
    """Whether `adapt` was given all its data at once, and not an iterable of batches."""
    return hasattr(data, "__array__") or isinstance(data, (list, tuple, str, bytes))


class Vectorizer:
    """A function given as `standardize` or `split` is called with one Python string at a time."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        standardize: str | Callable[[str], Any] | None,
        split: str | Callable[[str], Iterable[str]] | None,
        ngrams: int | Sequence[int] | None,
        length: int | None,
        encoding: str,
    ) -> None:
        for name, given, known in (
            ("standardize", standardize, _TABLES),
            ("split", split, _SPLITTERS),
        ):
            if given is not None and not callable(given):
                choose(name, given, known)
        choose("output_mode", vocabulary.mode, TEXT_MODES)
        if length is not None:
            whole_number("output_sequence_length", length)
            if vocabulary.mode != "int":
                raise InvalidArgumentError(
                    f"`output_sequence_length` is given, but `output_mode` is {vocabulary.mode!r}",
                    "Leave one of them out.",
                )
        self.vocabulary, self.standardize, self.split = vocabulary, standardize, split
        self.length, self.encoding = length, encoding
        self.ngrams = tuple(ngrams) if isinstance(ngrams, Sequence) else ngrams
        widths = range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams
        self._widths = [whole_number("ngrams", width) for width in widths or ()]

    @property
    def width(self) -> int | None:
        """Of a row that `encode` gives."""
        return self.length if self.vocabulary.mode == "int" else self.vocabulary.columns()

    def adapt(self, data: Any, batch_size: int | None, steps: int | None) -> None:
        if is_whole_data(data):
            limit = None if steps is None else steps * (batch_size or 32)
            texts: Iterable[str] = self._strings(data).ravel()[:limit]
        else:
            batches = itertools.islice(data, steps)
            texts = itertools.chain.from_iterable(self._strings(each).flat for each in batches)
        self.vocabulary.learn(map(self._tokens, texts))

    def encode(self, data: Any) -> Array:
        """A row for each string, with no batch axis if it was given just a string."""
        self.vocabulary.required_ids()
        texts = self._strings(data)
        rows = [self.vocabulary.look_up(self._tokens(text)) for text in texts.flat]
        if self.vocabulary.mode == "int":
            length = self.length or max([1, *map(len, rows)])
            encoded = np.zeros((len(rows), length), np.int32)
            for row, ids in zip(encoded, rows):
                row[: len(ids)] = ids[:length]
        else:
            encoded = self.vocabulary.count(rows)
        return encoded if texts.ndim else encoded[0]

    def _strings(self, data: Any) -> Array:
        texts = as_strings(self.vocabulary.owner, data, self.encoding)
        if texts.ndim > 1 and texts.size != len(texts):
            raise InvalidArgumentError(
                f"{self.vocabulary.owner} takes one string a sample, "
                f"but was given shape {texts.shape}",
                "Give a list of strings, or an array of shape (samples, 1).",
            )
        return texts

    def _standardized(self, text: str) -> str:
        if not callable(self.standardize):
            return text.translate(_TABLES[self.standardize]) if self.standardize else text
        result = self.standardize(text)
        # NumPy's functions on strings give an array.
        if isinstance(result, np.ndarray) and not result.ndim:
            result = result.item()
        if not isinstance(result, str):
            raise InvalidArgumentError(
                f"The `standardize` function of {self.vocabulary.owner} "
                f"gave a {type(result).__name__}",
                "Write it for one Python string, with its methods or with re.",
            )
        return str(result)

    def _tokens(self, text: str) -> list[str]:
        text = self._standardized(text)
        if self.split is None:
            tokens = [text]
        else:
            tokens = list((self.split if callable(self.split) else _SPLITTERS[self.split])(text))
        if not self._widths:
            return tokens
        return list(self._ngrams_of(tokens))

    def _ngrams_of(self, tokens: list[str]) -> Iterator[str]:
        for width in self._widths:
            for start in range(len(tokens) - width + 1):
                yield " ".join(tokens[start : start + width])
