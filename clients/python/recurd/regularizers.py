"""Penalties on weights or activations. They count in both `loss` and `val_loss`."""

from __future__ import annotations

from typing import Any

from recurd import ops
from recurd._arguments import number_in_range
from recurd._serialization import Config, Configurable, CustomObjects, by_name, resolve, serialize
from recurd._serialization import deserialize as _deserialize
from recurd._tracer.tensor import Tensor
from recurd.errors import must_define

__all__ = ["L1", "L1L2", "L2", "Regularizer", "deserialize", "get", "serialize"]


class Regularizer(Configurable):
    def __call__(self, x: Any) -> Tensor:
        raise must_define(self, "__call__(x)")


class L1L2(Regularizer):
    """l1 times the sum of the magnitudes, plus l2 times the sum of the squares."""

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = number_in_range("l1", l1 or 0), number_in_range("l2", l2 or 0)

    def __call__(self, x: Any) -> Tensor:
        if not self.l1:
            return self.l2 * ops.sum(ops.square(x))
        penalty = self.l1 * ops.sum(ops.abs(x))
        return penalty + self.l2 * ops.sum(ops.square(x)) if self.l2 else penalty

    def get_config(self) -> Config:
        return self._settings("l1", "l2")


class L1(L1L2):
    def __init__(self, l1: float = 0.01, *, l: float | None = None) -> None:  # noqa: E741
        super().__init__(l1=l1 if l is None else l)

    def get_config(self) -> Config:
        return self._settings("l1")


class L2(L1L2):
    def __init__(self, l2: float = 0.01, *, l: float | None = None) -> None:  # noqa: E741
        super().__init__(l2=l2 if l is None else l)

    def get_config(self) -> Config:
        return self._settings("l2")


l1, l2, l1_l2 = L1, L2, L1L2

_BUILTINS = by_name(L1, L2, L1L2) | {"l1_l2": L1L2}


def get(identifier: Any) -> Any:
    return resolve(identifier, _BUILTINS, "regularizer")


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Any:
    return _deserialize(config, _BUILTINS, "regularizer", custom_objects)
