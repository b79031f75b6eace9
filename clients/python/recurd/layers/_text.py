"""Strings made into ids or counts. This happens in the client: the daemon takes only numbers."""

from __future__ import annotations

import itertools
import os
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Callable, ClassVar

import numpy as np

from recurd._arguments import choose, whole_number
from recurd._serialization import Config, deserialize, serialize
from recurd._types import Array, Shape
from recurd.errors import FailedPreconditionError, InvalidArgumentError, using_file
from recurd.layers._input import Encoder
from recurd.preprocessing.sequence import pad_sequences

_PADDING, _UNKNOWN = "", "[UNK]"

# As in TensorFlow, only ASCII has case, punctuation and white space.
_LOWER: dict[int, int | None] = {ord(each): ord(each.lower()) for each in string.ascii_uppercase}
_STRIP: dict[int, int | None] = dict.fromkeys(map(ord, string.punctuation))
_TABLES = {
    "lower_and_strip_punctuation": _LOWER | _STRIP,
    "lower": _LOWER,
    "strip_punctuation": _STRIP,
}
_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "whitespace": re.compile(r"\S+", re.ASCII).findall,
    "character": list,
}
_MODES = {each: each for each in ("int", "multi_hot", "count", "tf_idf")}
_MODES |= {"binary": "multi_hot", "tf-idf": "tf_idf"}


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
    # Keras saves a vocabulary apart, so the model is built before it is read.
    _saved_size = 0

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
        self.max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 2)
        for name, given, known in (
            ("standardize", standardize, _TABLES),
            ("split", split, _SPLITTERS),
        ):
            if given is not None and not callable(given):
                choose(name, given, known)
        self.standardize, self.split, self.encoding = standardize, split, encoding
        self.ngrams = tuple(ngrams) if isinstance(ngrams, Sequence) else ngrams
        widths = range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams
        self._widths = [whole_number("ngrams", width) for width in widths or ()]
        self.output_mode = choose("output_mode", output_mode, _MODES)
        self.output_sequence_length, self.pad_to_max_tokens = (
            output_sequence_length,
            pad_to_max_tokens,
        )
        if output_sequence_length is not None:
            whole_number("output_sequence_length", output_sequence_length)
            if self.output_mode != "int":
                raise InvalidArgumentError(
                    f"`output_sequence_length` is given, but `output_mode` is {output_mode!r}",
                    "Leave one of them out.",
                )
        if pad_to_max_tokens and not max_tokens:
            raise InvalidArgumentError("`pad_to_max_tokens` needs `max_tokens`", "Give both.")
        self._reserved = [_PADDING, _UNKNOWN] if self.output_mode == "int" else [_UNKNOWN]
        self._ids: dict[str, int] = {}
        self.idf_weights: Array | None = None
        self._given: Config = {"vocabulary": None, "idf_weights": None}
        if vocabulary is not None or idf_weights is not None:
            tokens = self._listed(vocabulary)
            self.set_vocabulary(tokens, idf_weights)
            weights = None if idf_weights is None else np.asarray(idf_weights).tolist()
            self._given = {"vocabulary": tokens, "idf_weights": weights}

    @property
    def encoded_shape(self) -> Shape:
        return (self.output_sequence_length if self.output_mode == "int" else self._columns(),)

    @property
    def encoded_dtype(self) -> Any:
        return np.int32 if self.output_mode == "int" else np.float32

    def adapt(self, data: Any, batch_size: int | None = None, steps: int | None = None) -> None:
        """Learns the commonest tokens of some strings, or of an iterable of batches of them."""
        if self._given["vocabulary"] is not None:
            raise FailedPreconditionError(
                f"{self.name} was made with a vocabulary", "Leave that out, or do not adapt it."
            )
        if hasattr(data, "__array__") or isinstance(data, (list, tuple, str)):
            limit = None if steps is None else steps * (batch_size or 32)
            texts: Iterable[str] = self._strings(data)[:limit]
        else:
            texts = itertools.chain.from_iterable(map(self._strings, itertools.islice(data, steps)))
        uses: Counter[str] = Counter()
        texts_using: Counter[str] = Counter()
        count = 0
        for tokens in map(self._tokens, texts):
            uses.update(tokens)
            texts_using.update(set(tokens))
            count += 1
        ranked = sorted(
            uses.keys() - {_PADDING, _UNKNOWN}, key=lambda t: (uses[t], t), reverse=True
        )
        kept = ranked[: self.max_tokens - len(self._reserved)] if self.max_tokens else ranked
        rarity = np.log1p(count / (1 + np.array([texts_using[token] for token in kept])))
        self.set_vocabulary(kept, rarity if self.output_mode == "tf_idf" else None)

    def set_vocabulary(self, vocabulary: Any, idf_weights: Any = None) -> None:
        """Takes tokens, with or without the reserved ones, or a file with one on each line."""
        given = self._listed(vocabulary)
        has_reserved = given[: len(self._reserved)] == self._reserved
        tokens = given if has_reserved else self._reserved + given
        repeated = [token for token, count in Counter(tokens).items() if count > 1]
        if repeated:
            raise InvalidArgumentError(
                f"The vocabulary has {repeated[0]!r} twice, or where it is reserved",
                f"Give each token once, and {self._reserved} first or not at all.",
            )
        if not given or len(tokens) > (self.max_tokens or len(tokens)):
            raise InvalidArgumentError(
                f"There are {len(given)} tokens, and `max_tokens` is {self.max_tokens}",
                f"Give at least one token, and leave room for {self._reserved}.",
            )
        if np.shape(idf_weights) != ((len(given),) if self.output_mode == "tf_idf" else ()):
            raise InvalidArgumentError(
                f"`idf_weights` do not suit {len(given)} tokens in the mode {self.output_mode!r}",
                'Give one for each token if `output_mode` is "tf_idf", and otherwise none.',
            )
        self._ids = {token: index for index, token in enumerate(tokens)}
        if idf_weights is not None:
            of_unknown = [] if has_reserved else [np.mean(idf_weights)]
            self.idf_weights = np.array([*of_unknown, *idf_weights], np.float32)

    def get_vocabulary(self, include_special_tokens: bool = True) -> list[str]:
        tokens = list(self._ids) or list(self._reserved)
        return tokens if include_special_tokens else tokens[len(self._reserved) :]

    def vocabulary_size(self) -> int:
        return len(self._ids or self._reserved)

    def encode(self, data: Any) -> Array:
        """A row for each string."""
        self._require_vocabulary()
        rows = list(self._id_rows(self._strings(data)))
        if self.output_mode == "int":
            length = self.output_sequence_length or max([1, *map(len, rows)])
            encoded = pad_sequences(rows, length, padding="post", truncating="post")
        else:
            encoded = np.zeros((len(rows), self._columns()), np.float32)
            for row, ids in zip(encoded, rows):
                np.add.at(row, ids, 1)
            if self.output_mode == "multi_hot":
                np.minimum(encoded, 1, out=encoded)
            if self.idf_weights is not None:
                encoded[:, : len(self.idf_weights)] *= self.idf_weights
        return encoded[0] if isinstance(data, (str, bytes)) else encoded

    def get_config(self) -> Config:
        extras = {**self._fixed_arguments, **self._given, "vocabulary_size": self.vocabulary_size()}
        config: Config = super().get_config() | serialize(extras)
        return config

    @classmethod
    def from_config(cls, config: Config) -> Any:
        config = dict(config)
        size = config.pop("vocabulary_size", 0)
        if isinstance(config.get("vocabulary"), str):
            raise InvalidArgumentError(
                f"The configuration names the file {config['vocabulary']!r} as a vocabulary",
                "A configuration never opens files. Give the tokens themselves.",
            )
        for key in ("standardize", "split"):
            if isinstance(config.get(key), dict):
                config[key] = deserialize(config[key], {}, f"`{key}` function")
        layer = cls(**config)
        layer._saved_size = size if size and size > len(layer._reserved) else 0
        return layer

    def _require_vocabulary(self) -> None:
        if not self._ids:
            raise FailedPreconditionError(
                f"{self.name} has no vocabulary", "Call adapt or set_vocabulary first."
            )

    def _columns(self) -> int:
        if self.pad_to_max_tokens and self.max_tokens:
            return self.max_tokens
        if not self._saved_size:
            self._require_vocabulary()
        return len(self._ids) or self._saved_size

    def _listed(self, vocabulary: Any) -> list[str]:
        if isinstance(vocabulary, (str, os.PathLike)):
            with using_file("read", vocabulary):
                return Path(vocabulary).read_text(self.encoding).removesuffix("\n").split("\n")
        return [] if vocabulary is None else self._strings(vocabulary)

    def _strings(self, data: Any) -> list[str]:
        array = np.asarray(
            data if isinstance(data, (list, tuple, str)) else np.asarray(data), object
        )
        if array.ndim > 1 and array.size != len(array):
            raise InvalidArgumentError(
                f"{self.name} takes one string a sample, but was given shape {array.shape}",
                "Give a list of strings, or an array of shape (samples, 1).",
            )
        texts = [
            each.decode(self.encoding) if isinstance(each, bytes) else each for each in array.flat
        ]
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise InvalidArgumentError(
                    f"{self.name} takes strings, but item {position} is {text!r:.40}",
                    "Drop or fill missing values, and give it the texts without their labels.",
                )
        return list(map(str, texts))

    def _tokens(self, text: str) -> list[str]:
        if callable(self.standardize):
            text = self.standardize(text)
            if not isinstance(text, str):
                raise InvalidArgumentError(
                    f"The `standardize` function of {self.name} gave a {type(text).__name__}",
                    "Write it for one Python string, with its methods or with re.",
                )
        elif self.standardize:
            text = text.translate(_TABLES[self.standardize])
        if self.split is None:
            tokens = [text]
        else:
            tokens = list((self.split if callable(self.split) else _SPLITTERS[self.split])(text))
        if not self._widths:
            return tokens
        spans = ((at, at + n) for n in self._widths for at in range(len(tokens) - n + 1))
        return [" ".join(tokens[start:stop]) for start, stop in spans]

    def _id_rows(self, texts: Iterable[str]) -> Iterator[list[int]]:
        unknown, keeps_padding = self._ids[_UNKNOWN], _PADDING in self._reserved
        for tokens in map(self._tokens, texts):
            yield [self._ids.get(token, unknown) for token in tokens if token or keeps_padding]
