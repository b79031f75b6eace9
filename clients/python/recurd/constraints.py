"""Functions that an optimizer applies to a weight after each update."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

from recurd import ops
from recurd._arguments import axes_given, finite_number
from recurd._serialization import Config, Configurable, CustomObjects, by_name, resolve, serialize
from recurd._serialization import deserialize as _deserialize
from recurd._tracer.tensor import Tensor
from recurd._types import EPSILON

__all__ = [
    "Constraint",
    "MaxNorm",
    "MinMaxNorm",
    "NonNeg",
    "UnitNorm",
    "deserialize",
    "get",
    "serialize",
]

_Axes = Union[int, Sequence[int]]


class Constraint(Configurable):
    def __call__(self, w: Any) -> Tensor:
        return ops.convert_to_tensor(w)


class NonNeg(Constraint):
    def __call__(self, w: Any) -> Tensor:
        return ops.relu(w)


class _NormConstraint(Constraint):
    """Rescales a weight, so that its norms along `axis` become what is wanted."""

    def __init__(self, axis: _Axes = 0) -> None:
        self.axis = axes_given("axis", axis)

    def __call__(self, w: Any) -> Tensor:
        norms = ops.sqrt(ops.sum(ops.square(w), axis=self.axis, keepdims=True))
        return ops.multiply(w, self._wanted(norms) / (norms + EPSILON))

    def _wanted(self, norms: Tensor) -> Tensor | float:
        raise NotImplementedError

    def get_config(self) -> Config:
        return self._settings("axis")


class UnitNorm(_NormConstraint):
    def _wanted(self, norms: Tensor) -> float:
        return 1.0


class MaxNorm(_NormConstraint):
    def __init__(self, max_value: float = 2, axis: _Axes = 0) -> None:
        super().__init__(axis)
        self.max_value = finite_number("max_value", max_value)

    def _wanted(self, norms: Tensor) -> Tensor:
        return ops.minimum(norms, self.max_value)

    def get_config(self) -> Config:
        return self._settings("max_value", "axis")


class MinMaxNorm(_NormConstraint):
    """Moves each norm the fraction `rate` of the way into the interval."""

    def __init__(
        self, min_value: float = 0.0, max_value: float = 1.0, rate: float = 1.0, axis: _Axes = 0
    ) -> None:
        super().__init__(axis)
        self.min_value = finite_number("min_value", min_value)
        self.max_value = finite_number("max_value", max_value)
        self.rate = finite_number("rate", rate)

    def _wanted(self, norms: Tensor) -> Tensor:
        return norms + self.rate * (ops.clip(norms, self.min_value, self.max_value) - norms)

    def get_config(self) -> Config:
        return self._settings("min_value", "max_value", "rate", "axis")


max_norm = maxnorm = MaxNorm
min_max_norm, non_neg, unit_norm = MinMaxNorm, NonNeg, UnitNorm

_BUILTINS = by_name(MaxNorm, MinMaxNorm, NonNeg, UnitNorm)


def get(identifier: Any) -> Any:
    return resolve(identifier, _BUILTINS, "constraint")


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Any:
    return _deserialize(config, _BUILTINS, "constraint", custom_objects)
