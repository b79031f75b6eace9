"""Turns what a caller gives a published model into an array for each of its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from recurd._arrays import as_array, describe_first
from recurd._data.samples import Column, Rule
from recurd._data.views import as_view
from recurd._published.description import Description
from recurd._published.text import TextEncoder, as_texts
from recurd._text import plain
from recurd._training.checks import ANY_INT32, column_of
from recurd._transport.results import type_of
from recurd._types import INT32, Array, Shape, TensorType
from recurd.errors import InvalidArgumentError
from recurd.v1 import graph_pb2


class Input(NamedTuple):
    """`dtype` is how the daemon holds it."""

    name: str
    dtype: str
    shape: Shape
    rule: Rule
    is_true_or_false: bool = False
    text: TextEncoder | None = None

    @staticmethod
    def declared(declaration: graph_pb2.Declaration, place: int, described: Description) -> Input:
        dtype, lengths = type_of(declaration.type)
        rule = ANY_INT32 if dtype == INT32 else Rule()
        if count := described.id_counts.get(place):
            rule = Rule.of_rows(count)._replace(remedy=f"Use whole numbers from 0 to {count - 1}.")
        shape = tuple(None if each < 0 else each for each in lengths)
        is_truth, text = place in described.true_or_false_inputs, described.texts.get(place)
        return Input(plain(declaration.name), dtype, shape, rule, is_truth, text)

    def array(self, value: Any) -> Array:
        """It has the right shape but for its first axis. Its values have not been checked."""
        texts = as_texts(value) if self.text else None
        is_text = texts is not None
        array = as_array(
            self.name, self.text.encode(texts) if self.text and texts is not None else value
        )
        # As in Keras, a last axis of length 1 may be left out.
        if array.ndim == len(self.shape) - 1 > 0 and (self.shape[-1] == 1 or is_text):
            array = array[..., None]
        lengths = zip(self.shape[1:], array.shape[1:])
        if (
            array.ndim != len(self.shape)
            or any(a not in (b, None) for a, b in lengths)
            or not array.size
        ):
            raise InvalidArgumentError(
                f"The input {self.name} has shape {self.shape}, but was given {array.shape}",
                "Give it that shape, with any length above 0 where it has None.",
            )
        return array != 0 if self.is_true_or_false else array

    def checked(self, array: Array) -> Array:
        """As the daemon takes it."""
        if not self.rule.admits(array, self.dtype):
            flaw = describe_first(self.name, array, self.rule.is_bad)
            raise InvalidArgumentError(f"{flaw}, {self.rule.objection}", self.rule.remedy)
        return array.astype(self.dtype, copy=False)

    def column(self, array: Array) -> Column:
        row = TensorType(self.dtype, array.shape[1:])
        return column_of(self.name, as_view(self.name, array), row, self.rule)


def arrays_for(inputs: Sequence[Input], nest: Any, x: Any) -> list[Array]:
    """`x` is nested as the model's inputs are, or is a dict by their names."""
    if len(inputs) == 1 and not isinstance(x, Mapping):
        is_listed = isinstance(x, (list, tuple)) and len(x) == 1
        is_listed = is_listed and getattr(x[0], "ndim", None) == len(inputs[0].shape)
        return [inputs[0].array(x[0] if is_listed else x)]
    found: dict[int, Any] = {}
    nest = list(range(len(inputs))) if nest is None else nest
    if not _match(nest, x, found):
        found, names = {}, {each.name: place for place, each in enumerate(inputs)}
        if not _match(names, x, found):
            raise InvalidArgumentError(
                "`x` is not arranged as the model's inputs are",
                f"Give {_outline(nest, inputs)}, or a dict with the keys {list(names)}.",
            )
    return [each.array(found.get(place)) for place, each in enumerate(inputs)]


def _match(nest: Any, x: Any, found: dict[int, Any]) -> bool:
    if isinstance(nest, dict):
        is_alike = isinstance(x, Mapping) and x.keys() == nest.keys()
        return is_alike and all(_match(part, x[key], found) for key, part in nest.items())
    if isinstance(nest, (list, tuple)):
        is_alike = isinstance(x, (list, tuple)) and len(x) == len(nest)
        return is_alike and all(_match(part, value, found) for part, value in zip(nest, x))
    found[nest] = x
    return not isinstance(x, Mapping)


def _outline(nest: Any, inputs: Sequence[Input]) -> str:
    if isinstance(nest, dict):
        return "{" + ", ".join(f"{key!r}: {_outline(x, inputs)}" for key, x in nest.items()) + "}"
    if isinstance(nest, (list, tuple)):
        return "[" + ", ".join(_outline(each, inputs) for each in nest) + "]"
    return inputs[int(nest)].name
