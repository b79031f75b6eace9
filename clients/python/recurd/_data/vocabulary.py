"""The table from tokens to ids that the text and lookup layers hold."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recurd._arguments import choose, whole_number
from recurd._data.strings import as_strings
from recurd._types import Array
from recurd.errors import FailedPreconditionError, InvalidArgumentError, using_file

TEXT_MODES = {each: each for each in ("int", "multi_hot", "count", "tf_idf")}
TEXT_MODES |= {"binary": "multi_hot", "tf-idf": "tf_idf"}
# The id of the mask token where there is a column for each token: it has none.
DROPPED = -1


def listed_strings(owner: str, vocabulary: Any, encoding: str) -> list[str]:
    """Of a list or an array, or of a file with one on each line."""
    if isinstance(vocabulary, (str, os.PathLike)):
        with using_file("read", vocabulary):
            return Path(vocabulary).read_text(encoding).removesuffix("\n").split("\n")
    return [] if vocabulary is None else list(as_strings(owner, vocabulary, encoding).flat)


def refuse_vocabulary_file(config: dict[str, Any]) -> None:
    if isinstance(config.get("vocabulary"), str):
        raise InvalidArgumentError(
            f"The configuration names the file {config['vocabulary']!r} as a vocabulary",
            "A configuration never opens files. Give the tokens themselves.",
        )


class Vocabulary:
    """The ids go to the mask token, in the mode "int"; then to unknown tokens; then to the rest."""

    def __init__(
        self,
        owner: str,
        max_tokens: int | None,
        output_mode: str,
        pad_to_max_tokens: bool,
        mask_token: Any = "",
        oov_token: Any = "[UNK]",
        num_oov_indices: int = 1,
    ) -> None:
        self.owner, self.mask_token, self.oov_token = owner, mask_token, oov_token
        self.max_tokens = None if max_tokens is None else whole_number("max_tokens", max_tokens, 2)
        self.mode = choose("output_mode", output_mode, TEXT_MODES | {"one_hot": "one_hot"})
        self.pad_to_max_tokens = pad_to_max_tokens
        if pad_to_max_tokens and not max_tokens:
            raise InvalidArgumentError("`pad_to_max_tokens` needs `max_tokens`", "Give both.")
        self.oov_count = whole_number("num_oov_indices", num_oov_indices, 0)
        self.first_oov = int(mask_token is not None and self.mode == "int")
        self.reserved = [mask_token] * self.first_oov + [oov_token] * self.oov_count
        # Of the tokens that are not reserved. None until they are learnt or given.
        self.ids: dict[Any, int] | None = None
        self.idf_weights: Array | None = None
        # Keras saves a vocabulary apart, so the model is built before it is read.
        self._saved_size = 0

    def expect(self, size: int | None) -> None:
        self._saved_size = size if size and size > len(self.reserved) else 0

    def learn(self, documents: Iterable[Sequence[Any]]) -> None:
        """Keeps the commonest tokens."""
        uses: Counter[Any] = Counter()
        documents_using: Counter[Any] = Counter()
        count = 0
        for tokens in documents:
            uses.update(tokens)
            documents_using.update(set(tokens))
            count += 1
        ranked = sorted(
            uses.keys() - {self.mask_token, self.oov_token},
            key=lambda token: (uses[token], token),
            reverse=True,
        )
        kept = ranked[: max(0, self.max_tokens - len(self.reserved))] if self.max_tokens else ranked
        rarity = np.log1p(count / (1 + np.array([documents_using[token] for token in kept])))
        self.assign(kept, rarity if self.mode == "tf_idf" else None)

    def assign(self, given: list[Any], idf_weights: Any, may_hold_oov: bool = False) -> None:
        """Takes tokens, with or without the reserved ones."""
        start = len(self.reserved)
        has_reserved = given[:start] == self.reserved
        tokens = given[start:] if has_reserved else given
        taken = {self.mask_token} if self.first_oov else set()
        taken |= set() if may_hold_oov or not self.oov_count else {self.oov_token}
        repeated = [token for token, count in Counter([*taken, *tokens]).items() if count > 1]
        if repeated:
            raise InvalidArgumentError(
                f"The vocabulary has {repeated[0]!r} twice, or where it is reserved",
                f"Give each token once, and {self.reserved} first or not at all.",
            )
        if not given or (self.max_tokens and start + len(tokens) > self.max_tokens):
            raise InvalidArgumentError(
                f"There are {len(given)} tokens, and `max_tokens` is {self.max_tokens}",
                f"Give at least one token, and leave room for {self.reserved}.",
            )
        if np.shape(idf_weights) != ((len(given),) if self.mode == "tf_idf" else ()):
            raise InvalidArgumentError(
                f"`idf_weights` do not suit {len(given)} tokens in the mode {self.mode!r}",
                'Give one for each token if `output_mode` is "tf_idf", and otherwise none.',
            )
        self.ids = {token: index for index, token in enumerate(tokens, start)}
        if idf_weights is not None:
            of_unknown = [] if has_reserved else [np.mean(idf_weights)] * start
            self.idf_weights = np.array([*of_unknown, *idf_weights], np.float32)

    def tokens(self, include_special_tokens: bool = True) -> list[Any]:
        return [*(self.reserved if include_special_tokens else ()), *(self.ids or ())]

    def size(self) -> int:
        return len(self.reserved) + len(self.ids or ())

    def required_ids(self) -> dict[Any, int]:
        if self.ids is None:
            raise FailedPreconditionError(
                f"{self.owner} has no vocabulary", "Call adapt or set_vocabulary first."
            )
        return self.ids

    def columns(self) -> int:
        if self.pad_to_max_tokens and self.max_tokens:
            return self.max_tokens
        if self.ids is None and self._saved_size:
            return self._saved_size
        return len(self.reserved) + len(self.required_ids())

    def look_up(self, tokens: Iterable[Any]) -> list[int]:
        ids, mask, of_mask = self.required_ids(), self.mask_token, 0 if self.first_oov else DROPPED
        return [
            of_mask if token == mask else ids[token] if token in ids else self._unknown(token)
            for token in tokens
        ]

    def count(self, rows: Sequence[Sequence[int]]) -> Array:
        """For each row of ids, a row with a column for each token."""
        counts = np.zeros((len(rows), self.columns()), np.float32)
        for row, ids in zip(counts, rows):
            np.add.at(row, [each for each in ids if each != DROPPED], 1)
        if self.mode == "multi_hot":
            np.minimum(counts, 1, out=counts)
        if self.idf_weights is not None:
            counts[:, : len(self.idf_weights)] *= self.idf_weights
        return counts

    def _unknown(self, token: Any) -> int:
        if not self.oov_count:
            raise InvalidArgumentError(
                f"{token!r} is not in the vocabulary of {self.owner}",
                "Add it, or set `num_oov_indices=1`.",
            )
        return self.first_oov + (token % self.oov_count if self.oov_count > 1 else 0)
