"""Keras 2's text tools. New programs can use layers.TextVectorization instead."""

from __future__ import annotations

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable, Union

import numpy as np

from recurd._arguments import choose, refuse_unsupported, whole_number
from recurd._reporting import checked
from recurd._serialization import Config
from recurd._types import Array
from recurd.errors import FailedPreconditionError, InvalidArgumentError

__all__ = ["Tokenizer", "hashing_trick", "one_hot", "text_to_word_sequence", "tokenizer_from_json"]

_Analyzer = Callable[[str], Sequence[str]]
# A string, or its tokens.
_Text = Union[str, list[str]]

# All ASCII punctuation but the apostrophe.
_FILTERS = '!"#$%&()*+,-./:;<=>?@[\\]^_`{|}~\t\n'
_TABLES = ("word_counts", "word_docs", "index_docs", "index_word", "word_index")


@checked
def text_to_word_sequence(
    input_text: str, filters: str = _FILTERS, lower: bool = True, split: str = " "
) -> list[str]:
    """The pieces of a text between `split` and the characters of `filters`."""
    text = input_text.lower() if lower else input_text
    separated = text.translate(dict.fromkeys(map(ord, filters), split))
    return list(filter(None, separated.split(split)))


def _md5(word: str) -> int:
    return int.from_bytes(hashlib.md5(word.encode(), usedforsecurity=False).digest(), "big")


@checked
def hashing_trick(
    text: str,
    n: int,
    hash_function: Callable[[str], int] | str | None = None,
    filters: str = _FILTERS,
    lower: bool = True,
    split: str = " ",
    analyzer: _Analyzer | None = None,
) -> list[int]:
    """An id from 1 to n - 1 for each word. The default hash is MD5, the same in every process."""
    buckets = whole_number("n", n, minimum=2) - 1
    if not callable(hash_function):
        hash_function = choose("hash function", hash_function or "md5", {"md5": _md5})
    words = analyzer(text) if analyzer else text_to_word_sequence(text, filters, lower, split)
    return [1 + hash_function(word) % buckets for word in words]


@checked
def one_hot(
    input_text: str,
    n: int,
    filters: str = _FILTERS,
    lower: bool = True,
    split: str = " ",
    analyzer: _Analyzer | None = None,
) -> list[int]:
    """Hashed ids, despite the name."""
    return hashing_trick(input_text, n, None, filters, lower, split, analyzer)


class Tokenizer:
    """Numbers words from 1, the commonest first. Only ids below `num_words` are given out."""

    def __init__(
        self,
        num_words: int | None = None,
        filters: str = _FILTERS,
        lower: bool = True,
        split: str = " ",
        char_level: bool = False,
        oov_token: str | None = None,
        analyzer: _Analyzer | None = None,
        *,
        nb_words: int | None = None,
        document_count: int = 0,
        **unsupported: object,
    ) -> None:
        refuse_unsupported("Tokenizer", unsupported)
        self.num_words = num_words or nb_words
        self.filters, self.lower, self.split = filters, lower, split
        self.char_level, self.oov_token, self.analyzer = char_level, oov_token, analyzer
        self.document_count = document_count
        self.word_counts: Counter[str] = Counter()
        self.word_docs: Counter[str] = Counter()
        self.index_docs: Counter[int] = Counter()
        self.word_index: dict[str, int] = {}
        self.index_word: dict[int, str] = {}

    def fit_on_texts(self, texts: Iterable[_Text]) -> None:
        """Adds to the counts, and numbers the words anew."""
        for tokens in self._tokenized(texts):
            self.document_count += 1
            self.word_counts.update(tokens)
            self.word_docs.update(dict.fromkeys(tokens, 1))
        words = [] if self.oov_token is None else [self.oov_token]
        words += [word for word, _ in self.word_counts.most_common()]
        self.word_index = {word: index for index, word in enumerate(words, 1)}
        self.index_word = {index: word for word, index in self.word_index.items()}
        for word, count in self.word_docs.items():
            self.index_docs[self.word_index[word]] = count

    def fit_on_sequences(self, sequences: Iterable[Iterable[int]]) -> None:
        for ids in sequences:
            self.document_count += 1
            self.index_docs.update(set(map(int, ids)))

    def texts_to_sequences(self, texts: Iterable[_Text]) -> list[list[int]]:
        return list(self.texts_to_sequences_generator(texts))

    def texts_to_sequences_generator(self, texts: Iterable[_Text]) -> Iterator[list[int]]:
        for tokens in self._tokenized(texts):
            yield self._usable(map(self.word_index.get, tokens))

    def sequences_to_texts(self, sequences: Iterable[Iterable[int]]) -> list[str]:
        return list(self.sequences_to_texts_generator(sequences))

    def sequences_to_texts_generator(self, sequences: Iterable[Iterable[int]]) -> Iterator[str]:
        for ids in sequences:
            known = (index if index in self.index_word else None for index in ids)
            yield " ".join(self.index_word[index] for index in self._usable(known))

    def texts_to_matrix(self, texts: Iterable[_Text], mode: str = "binary") -> Array:
        return self.sequences_to_matrix(self.texts_to_sequences(texts), mode)

    def sequences_to_matrix(
        self, sequences: Sequence[Sequence[int]], mode: str = "binary"
    ) -> Array:
        """A row for each sequence, and a column for each id."""
        scores: dict[str, Callable[[int, int, int], float]] = {
            "binary": lambda index, count, length: 1,
            "count": lambda index, count, length: count,
            "freq": lambda index, count, length: count / length,
            "tfidf": lambda index, count, length: (1 + math.log(count)) * self._rarity(index),
        }
        score = choose("mode", mode, scores)
        if not (self.num_words or self.word_index) or (mode == "tfidf" and not self.document_count):
            raise FailedPreconditionError("The Tokenizer has seen no text", "Call fit_on_texts.")
        width = self.num_words or len(self.word_index) + 1
        matrix = np.zeros((len(sequences), width))
        for row, ids in zip(matrix, sequences):
            for index, count in Counter(ids).items():
                if index < width:
                    row[index] = score(index, count, len(ids))
        return matrix

    def get_config(self) -> Config:
        plain = ("num_words", "filters", "lower", "split", "char_level", "oov_token")
        config = {name: getattr(self, name) for name in (*plain, "document_count")}
        return config | {name: json.dumps(getattr(self, name)) for name in _TABLES}

    def to_json(self, **options: Any) -> str:
        return json.dumps({"class_name": "Tokenizer", "config": self.get_config()}, **options)

    def _tokenized(self, texts: Iterable[_Text]) -> Iterator[Sequence[str]]:
        for position, text in enumerate(texts):
            if isinstance(text, list):
                yield [token.lower() for token in text] if self.lower else text
            elif not isinstance(text, str):
                raise InvalidArgumentError(
                    f"texts[{position}] is {text!r:.40}, not a string",
                    "Decode bytes, and drop or fill missing values.",
                )
            elif self.char_level:
                yield text.lower() if self.lower else text
            elif self.analyzer:
                yield self.analyzer(text)
            else:
                yield text_to_word_sequence(text, self.filters, self.lower, self.split)

    def _usable(self, ids: Iterable[int | None]) -> list[int]:
        """Replaces unknown and rare words by `oov_token`, or without one drops them."""
        limit = self.num_words or math.inf
        stand_in = None if self.oov_token is None else self.word_index.get(self.oov_token)
        replaced = (stand_in if index is None or index >= limit else index for index in ids)
        return [index for index in replaced if index is not None]

    def _rarity(self, index: int) -> float:
        return math.log1p(self.document_count / (1 + self.index_docs[index]))


@checked
def tokenizer_from_json(json_string: str) -> Tokenizer:
    config = json.loads(json_string)["config"]
    tables = {name: json.loads(config.pop(name)) for name in _TABLES}
    tokenizer = Tokenizer(**config)
    for name, table in tables.items():
        # JSON's keys are all strings.
        key = int if name.startswith("index") else str
        getattr(tokenizer, name).update({key(each): value for each, value in table.items()})
    return tokenizer
