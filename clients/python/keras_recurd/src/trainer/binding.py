"""Turns the user's features, targets and weights, however they are nested, into columns."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_recurd.src.text_inputs import encoded_inputs
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.non_finite import finite_columns
from recurd._data.samples import Column, Samples
from recurd._data.views import View, as_view
from recurd._tracer.tensor import Tensor, storage
from recurd._training.checks import check_count, column_of
from recurd._training.class_weights import ClassWeights, checked_class_weights
from recurd._training.interface import Names
from recurd._types import TensorType
from recurd.errors import InvalidArgumentError

_INT32 = np.iinfo(np.int32)


class Leaf(NamedTuple):
    """One array. It has two columns if some of it is not finite."""

    name: str
    dtype: str
    columns: int


class Branch(NamedTuple):
    """A list, tuple or dict. Only a dict has keys."""

    kind: type
    keys: tuple[Any, ...]
    parts: tuple[Layout, ...]


Layout = Leaf | Branch | None


def leaves(layout: Layout) -> Iterator[Leaf]:
    if isinstance(layout, Leaf):
        yield layout
    elif layout:
        for part in layout.parts:
            yield from leaves(part)


def nested(layout: Layout, inputs: Iterator[Tensor]) -> Any:
    """A step's data, from a tensor for each column."""
    if layout is None:
        return None
    if isinstance(layout, Leaf):
        return next(inputs) / next(inputs) if layout.columns == 2 else next(inputs)
    parts = [nested(each, inputs) for each in layout.parts]
    if layout.kind is dict:
        return dict(zip(layout.keys, parts))
    return layout.kind(*parts) if hasattr(layout.kind, "_fields") else layout.kind(parts)


def _is_nest(value: Any) -> bool:
    """A list of numbers, or of such lists, is one array."""
    if isinstance(value, (list, tuple)):
        first = next((each for each in value if each is not None), ())
        return bool(value) and (len(getattr(first, "shape", ())) > 0 or _is_nest(first))
    return isinstance(value, Mapping)


def _like(nest: Any, value: Any) -> Any:
    """`value` in the place of each of the nest's arrays."""
    if not _is_nest(nest):
        return None if nest is None else value
    if isinstance(nest, Mapping):
        return {key: _like(each, value) for key, each in nest.items()}
    parts = [_like(each, value) for each in nest]
    return tuple(parts) if isinstance(nest, tuple) else parts


def _dtype(view: View) -> str:
    table = view.table
    if view.classes or table.dtype.kind == "f":
        return "float32"
    if table.dtype.kind == "b":
        return "bool"
    # Such as counts of bytes. A model that needs them whole fails as it casts them.
    low, high = (0, 0) if np.can_cast(table.dtype, np.int32) else table.bounds()
    return "int32" if _INT32.min <= low and high <= _INT32.max else "float32"


def _add(
    columns: list[Column], name: str, role: str, value: Any, whole: Container[str] = ()
) -> Layout:
    """Errors in the data use `name`, and the step's inputs `role`, the same in all batches.

    The roles in `whole` take int32, whatever their type.
    """
    if value is None:
        return None
    if not isinstance(value, View) and _is_nest(value):
        is_dict = isinstance(value, Mapping)
        keys = tuple(value) if is_dict else range(len(value))
        parts = tuple(
            _add(columns, f"{name}[{key!r}]", f"{role}[{key!r}]", value[key], whole) for key in keys
        )
        return Branch(dict, tuple(keys), parts) if is_dict else Branch(type(value), (), parts)
    view = value if isinstance(value, View) else as_view(name, value)
    if columns:
        check_count(name, view, columns[0].view.length)
    dtype = "int32" if role in whole and not view.classes else _dtype(view)
    row = view.shape[1:]
    # Keras takes a pandas Series for a table of one column.
    if hasattr(value, "iloc") and not row:
        row = (1,)
    column = column_of(name, view, TensorType(storage(dtype), row))
    added = finite_columns(column) if dtype == "float32" else [column]
    columns += added
    return Leaf(role, dtype, len(added))


class Binder:
    """The layout of its samples is that of a step's `data`: x, (x, y) or (x, y, sample_weight)."""

    def __init__(
        self,
        network: Network,
        batch_size: int | None = None,
        class_weight: Any = None,
        predicts: bool = False,
    ) -> None:
        self.network = network
        self.batch_size = batch_size
        self._predicts = predicts
        self._class_weights = {} if class_weight is None else checked_class_weights(class_weight)

    def __call__(self, x: Any, y: Any = None, weights: Any = None, *, names: Names) -> Samples:
        columns: list[Column] = []
        x = encoded_inputs(self.network.model, x)
        if isinstance(x, list) and _is_nest(x) and self.network.input_count() == 1:
            # A list of samples, or of the one input.
            is_input = len(x) == 1 and not self.network.is_sample(x[0])
            x = x[0] if is_input else as_view(names[0], x)
        features = _add(columns, names[0], "x", x, self.network.integer_inputs())
        if not columns:
            raise InvalidArgumentError(f"{names[0]} holds no array", "Give the model's inputs.")
        if isinstance(features, Leaf):
            self.network.check_features(names[0], columns[0].view.shape)
        if y is None and not self._predicts and self.network.needs_targets():
            raise InvalidArgumentError(f"{names[1]} is missing", "Give the targets of the loss.")
        if self._predicts or (y is None and weights is None and not self._class_weights):
            return Samples(columns, features if self._is_bare(features) else _tuple(features))
        first_target = len(columns)
        targets = _add(columns, names[1], "y", y)
        if self._class_weights:
            weights = self._weights_of_classes(weights, targets, columns[first_target:])
        if weights is None:
            return Samples(columns, _tuple(features, targets))
        if _is_nest(y) and not _is_nest(weights):
            weights = _like(y, weights)
        weighting = _add(columns, names[2], "sample_weight", weights)
        return Samples(columns, _tuple(features, targets, weighting))

    def unpack(self, name: str, batch: Any) -> Samples:
        parts = batch if isinstance(batch, (list, tuple)) else (batch,)
        is_only_inputs = self._predicts and len(parts) == self.network.input_count() > 1
        if (parts and np.isscalar(parts[0])) or (is_only_inputs and not any(map(_is_nest, parts))):
            parts = (parts,)
        if not 1 <= len(parts) <= 3:
            raise InvalidArgumentError(
                f"{name} has {len(parts)} parts",
                "Give (inputs, targets) or (inputs, targets, sample_weight).",
            )
        return self(*parts, names=(f"{name}: x", f"{name}: y", f"{name}: sample_weight"))

    def without_class_weights(self, samples: Samples) -> Samples:
        """They do not apply to validation."""
        if not self._class_weights:
            return samples
        assert isinstance(samples.layout, Branch)
        return Samples(samples.columns[:-1], _tuple(*samples.layout.parts[:2]))

    @staticmethod
    def _is_bare(features: Layout) -> bool:
        """A step would take a list or tuple of inputs for inputs and targets."""
        return not isinstance(features, Branch) or features.kind is dict

    def _weights_of_classes(self, weights: Any, targets: Layout, columns: list[Column]) -> View:
        if weights is not None:
            raise InvalidArgumentError(
                "Both `class_weight` and sample weights are given", "Multiply them into one."
            )
        if not isinstance(targets, Leaf):
            raise InvalidArgumentError(
                "`class_weight` needs one array of targets", "Give `sample_weight` instead."
            )
        table = ClassWeights(columns[0], self.network.takes_class_ids(), self._class_weights)
        return View(table, table.shape[0], table.shape[1:])


def _tuple(*parts: Layout) -> Branch:
    return Branch(tuple, (), parts)
