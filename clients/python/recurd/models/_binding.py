"""Matches the user's features, targets and weights, however they are nested, to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recurd._data.samples import Column, Samples
from recurd._data.views import View, as_view
from recurd._training.checks import check_count
from recurd._training.class_weights import ClassWeights, checked_class_weights
from recurd._training.interface import DEFAULT_BATCH_SIZE, Names
from recurd._types import FLOAT32, Shape
from recurd.errors import InvalidArgumentError
from recurd.models import _checks
from recurd.models._interface import Network, Spec

if TYPE_CHECKING:
    from recurd.models._steps import Objective

_MAX_REMEMBERED_SHAPES = 256
_MAX_GUESSED_INPUTS = 16


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape")


def _flatten(name: str, values: Any) -> list[tuple[str, Any]]:
    """Opens dicts, and lists of arrays."""
    if isinstance(values, Mapping):
        return [
            leaf for key in sorted(values) for leaf in _flatten(f"{name}[{key!r}]", values[key])
        ]
    if isinstance(values, (list, tuple)) and values and _is_array(values[0]) and values[0].shape:
        return [(f"{name}[{index}]", value) for index, value in enumerate(values)]
    return [(name, values)]


def _may_be_batch(given: tuple[int, ...], wanted: Shape) -> bool:
    if not given or len(given) >= len(wanted):
        return bool(given)
    return _checks.reconciled(given[1:], wanted[1:]) is not None


def _distribute(
    name: str, values: Any, keys: Sequence[str], what: str, shape: Shape = ()
) -> list[tuple[str, Any]]:
    """A value for each key, with its name. If there is only one, it should have `shape`."""
    if isinstance(values, Mapping):
        if len(keys) == 1 == len(values) and what == "input":
            keys = list(values)
        unknown = [key for key in values if key not in keys]
        # A data set may hold more features than the model reads.
        if unknown and (what != "input" or any(key not in values for key in keys)):
            raise InvalidArgumentError(
                f"{name} has the key {unknown[0]!r}, but the model has no such {what}",
                f"Use these keys: {', '.join(map(repr, keys))}.",
            )
        return [(f"{name}[{key!r}]", values.get(key)) for key in keys]
    is_list = isinstance(values, (list, tuple))
    if len(keys) == 1:
        is_wrapped = is_list and len(values) == 1 and _is_array(values[0])
        # Otherwise it is a list of one sample.
        if is_wrapped and _may_be_batch(tuple(values[0].shape), shape):
            return [(f"{name}[0]", values[0])]
        return [(name, values)]
    if values is None:
        return [(name, None)] * len(keys)
    parts = [(name, values)]
    if is_list:
        parts = [(f"{name}[{index}]", value) for index, value in enumerate(values)]
    if len(parts) != len(keys):
        parts = [leaf for part in parts for leaf in _flatten(*part)]
    if len(parts) != len(keys):
        raise InvalidArgumentError(
            f"The model has {len(keys)} {what}s, but {name} holds {len(parts)}",
            f"Give a list in this order, or a dict with these keys: {', '.join(map(repr, keys))}.",
        )
    return parts


class Binder:
    """Makes samples for a model, which it builds if need be. For `predict`, `objective` is None."""

    def __init__(
        self,
        network: Network,
        objective: Objective | None = None,
        batch_size: int | None = None,
        class_weight: Any = None,
        whole_batches: bool = False,
    ) -> None:
        self.network = network
        self.objective = objective
        # A stateful model that is not yet built takes its batch size from one of these.
        self.batch_size = batch_size
        self.whole_batches = whole_batches
        self._class_weights = {} if class_weight is None else checked_class_weights(class_weight)
        self._specs: list[Spec] = []
        self._expectations: dict[object, tuple[list[Shape], list[Spec | None]]] = {}

    def __call__(self, x: Any, y: Any = None, weights: Any = None, *, names: Names) -> Samples:
        features = self._features(names[0], x)
        if not self.objective:
            return Samples(features)
        count, keys = features[0].view.length, self.network._output_names()
        shapes, specs = self._expected(features)
        targets = self._targets(names[1], y, count, keys, shapes, specs)
        if self._class_weights:
            weights = self._weights_of_classes(weights, targets, specs)
        if len(keys) > 1 and _is_array(weights):
            given = [(names[2], weights)] * len(keys)
        else:
            given = _distribute(names[2], weights, keys, "output")
        columns, ranks = [*features, *targets], []
        for (name, values), shape, spec in zip(given, shapes, specs):
            if values is None or spec is None:
                ranks.append(0)
                continue
            view = values if isinstance(values, View) else as_view(name, values)
            check_count(name, view, count)
            columns.append(_checks.weight_column(name, view, shape))
            ranks.append(1 + len(columns[-1].row.shape))
        return Samples(columns, tuple(ranks))

    def unpack(self, name: str, batch: Any) -> Samples:
        """A batch from an iterable: x, (x, y) or (x, y, sample_weight)."""
        parts = batch if isinstance(batch, (list, tuple)) else (batch,)
        if parts and np.isscalar(parts[0]):
            parts = (parts,)
        if not self.objective and self.network._knows_inputs:
            inputs = len(self.network._input_specs())
            if len(parts) == inputs > 1 and all(map(_is_array, parts)):
                parts = (parts,)
        if not 1 <= len(parts) <= 3:
            raise InvalidArgumentError(
                f"{name} has {len(parts)} parts",
                "Give (inputs, targets) or (inputs, targets, sample_weight).",
            )
        return self(*parts, names=(f"{name}: x", f"{name}: y", f"{name}: sample_weight"))

    def without_class_weights(self, samples: Samples) -> Samples:
        """They do not apply to validation."""
        return Samples(samples.columns[:-1], (0,)) if self._class_weights else samples

    def _features(self, name: str, x: Any) -> list[Column]:
        if not self._specs:
            if not self.network._knows_inputs:
                self.network._build_for(*self._describe(name, x))
            self._specs = self.network._input_specs()
        keys, first = [spec.name for spec in self._specs], self._specs[0]
        given = _distribute(name, x, keys, "input", () if first.encode else first.shape)
        columns: list[Column] = []
        for (name, values), spec in zip(given, self._specs):
            view = as_view(name, spec.encode(values) if spec.encode else values)
            if columns:
                check_count(name, view, columns[0].view.length)
            columns.append(_checks.feature_column(name, view, spec))
        return columns

    def _describe(self, name: str, x: Any) -> tuple[Any, Any]:
        """Its shapes and its types, nested as it is."""
        if isinstance(x, Mapping):
            pairs = {key: self._describe(f"{name}[{key!r}]", x[key]) for key in x}
            return {key: pairs[key][0] for key in x}, {key: pairs[key][1] for key in x}
        parts = _flatten(name, x)
        if 1 < len(parts) <= _MAX_GUESSED_INPUTS and not self.network._takes_one_input:
            shapes, dtypes = zip(*(self._describe(*part) for part in parts))
            return list(shapes), list(dtypes)
        view = as_view(*parts[0]) if len(parts) == 1 else as_view(name, x)
        dtype = np.dtype(FLOAT32) if view.classes else view.table.dtype
        rows = view.length if self.whole_batches else self.batch_size or DEFAULT_BATCH_SIZE
        return (rows, *view.shape[1:]), dtype

    def _expected(self, features: Sequence[Column]) -> tuple[list[Shape], list[Spec | None]]:
        """The outputs' shapes, and the targets that they need."""
        assert self.objective
        key = tuple(column.row.shape for column in features)
        if key not in self._expectations:
            if len(self._expectations) == _MAX_REMEMBERED_SHAPES:
                self._expectations.clear()
            shapes = self.network._output_shapes([(None, *row) for row in key])
            self._expectations[key] = shapes, self.objective.target_specs(self.network, shapes)
        return self._expectations[key]

    def _targets(
        self,
        name: str,
        y: Any,
        count: int,
        keys: Sequence[str],
        shapes: Sequence[Shape],
        specs: Sequence[Spec | None],
    ) -> list[Column]:
        wanted = [index for index, spec in enumerate(specs) if spec]
        given_count = len(y) if isinstance(y, (list, tuple)) else 1
        if isinstance(y, Mapping) or given_count == len(keys) or not wanted:
            places: Sequence[int] = range(len(keys))
        else:
            # The outputs that have no loss may be left out.
            places = wanted
        only = specs[places[0]]
        shape = only.shape if only else ()
        given = _distribute(name, y, [keys[place] for place in places], "output", shape)
        columns = []
        for place, (part_name, values) in zip(places, given):
            if spec := specs[place]:
                view = as_view(part_name, values)
                check_count(part_name, view, count)
                columns.append(_checks.target_column(part_name, view, spec, shapes[place]))
        return columns

    def _weights_of_classes(
        self, weights: Any, targets: Sequence[Column], specs: Sequence[Spec | None]
    ) -> Mapping[str, View]:
        if weights is not None:
            raise InvalidArgumentError(
                "Both `class_weight` and sample weights are given", "Multiply them into one."
            )
        if len(specs) != 1 or not specs[0]:
            raise InvalidArgumentError(
                "`class_weight` needs a model with one output, and a loss for it",
                "Give `sample_weight` instead.",
            )
        table = ClassWeights(targets[0], specs[0].dtype != FLOAT32, self._class_weights)
        return {self.network._output_names()[0]: View(table, table.shape[0], table.shape[1:])}
