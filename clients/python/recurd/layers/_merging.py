"""Layers that make one tensor of several."""

from __future__ import annotations

import functools
import string
from collections.abc import Sequence
from typing import Any, Callable, ClassVar

from recurd import _tree, ops
from recurd._arguments import axes_given
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError
from recurd.layers._base import Layer
from recurd.layers._calling import has_tensor, shapes_of
from recurd.ops._core import one_axis


class _Merge(Layer):
    _config_names: ClassVar[tuple[str, ...]] = ()
    _takes_two = False

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        is_list = isinstance(inputs, (list, tuple)) and all(map(ops.is_tensor, inputs))
        if not is_list or not inputs or (self._takes_two and len(inputs) != 2):
            raise InvalidArgumentError(
                f"{self.name} was given inputs of shape {shapes_of(inputs)}",
                f"Give a list of {'two ' if self._takes_two else ''}tensors.",
            )
        return self._merge(list(inputs))

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        if mask is None or any(each is None for each in mask):
            return None
        merged: Tensor = functools.reduce(ops.logical_or, mask)
        return merged

    def _merge(self, inputs: list[Tensor]) -> Tensor:
        raise NotImplementedError


def _aligned(inputs: list[Tensor]) -> list[Tensor]:
    """Those with fewer axes gain them after the batch. The others keep their masks."""
    rank = max(each.ndim for each in inputs)
    return [ops.expand_dims(each, range(1, 1 + rank - each.ndim)) for each in inputs]


def _or_else(x: Tensor, other: Any) -> Tensor:
    """`x`, with `other` at its masked steps."""
    return x if x.mask is None else ops.where(ops.expand_dims(x.mask, -1), x, other)


class Add(_Merge):
    def _merge(self, inputs: list[Tensor]) -> Tensor:
        return functools.reduce(ops.add, _aligned(inputs))


class Subtract(_Merge):
    _takes_two = True

    def _merge(self, inputs: list[Tensor]) -> Tensor:
        return ops.subtract(*_aligned(inputs))


class Average(_Merge):
    def _merge(self, inputs: list[Tensor]) -> Tensor:
        return functools.reduce(ops.add, _aligned(inputs)) / len(inputs)


class Multiply(_Merge):
    """A masked step counts as 1, and one that all the inputs mask gives 0."""

    def _merge(self, inputs: list[Tensor]) -> Tensor:
        inputs = _aligned(inputs)
        product = functools.reduce(ops.multiply, [_or_else(each, 1) for each in inputs])
        mask = self.compute_mask(inputs, [each.mask for each in inputs])
        return _or_else(product.with_mask(mask), 0)


class _Extreme(_Merge):
    """A masked step takes no part."""

    _choose: Callable[[Tensor, Tensor], Tensor]

    def _merge(self, inputs: list[Tensor]) -> Tensor:
        best, *others = _aligned(inputs)
        for other in others:
            mask = self.compute_mask(inputs, [best.mask, other.mask])
            rival = _or_else(other, best)
            best = self._choose(_or_else(best, rival), rival).with_mask(mask)
        return best


class Maximum(_Extreme):
    _choose = staticmethod(ops.maximum)


class Minimum(_Extreme):
    _choose = staticmethod(ops.minimum)


class Concatenate(_Merge):
    _config_names = ("axis",)

    def __init__(self, axis: int = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axes_given("axis", axis)

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> Tensor | None:
        """A step is valid if any of its features is. An input with no mask is all valid."""
        if not has_tensor(mask):
            return None

        def valid_elements(x: Tensor, steps: Tensor | None) -> Tensor:
            if steps is None:
                return ops.ones_like(x, "bool")
            if steps.ndim == x.ndim:
                return steps
            return ops.logical_or(ops.expand_dims(steps, -1), ops.zeros_like(x, "bool"))

        return ops.any(ops.concatenate(list(map(valid_elements, inputs, mask)), self.axis), -1)

    def _merge(self, inputs: list[Tensor]) -> Tensor:
        return ops.concatenate(inputs, self.axis)


class Dot(_Merge):
    """For each sample, sums the products along one axis of each input."""

    _config_names = ("axes", "normalize")
    _takes_two = True

    def __init__(self, axes: int | Sequence[int], normalize: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.axes, self.normalize = axes_given("axes", axes), normalize

    def compute_mask(self, inputs: Sequence[Tensor], mask: Any = None) -> None:
        return None

    def _merge(self, inputs: list[Tensor]) -> Tensor:
        given = _tree.flatten(self.axes)
        axes = [one_axis(axis, each.ndim) for axis, each in zip(given * 2, inputs)]
        if 0 in axes or len(given) > 2:
            raise InvalidArgumentError(
                f"`axes` is {self.axes}", "Give one axis, or one for each input, but not the batch."
            )
        if self.normalize:
            inputs = [ops.normalize(each, axis) for each, axis in zip(inputs, axes)]
        terms = []
        for each, axis, letters in zip(inputs, axes, (string.ascii_lowercase[2:], "ABCDEF")):
            terms.append(f"a{letters[1:axis]}b{letters[axis + 1 : each.ndim]}")
        kept = "".join(terms).replace("a", "").replace("b", "")
        result = ops.einsum(f"{terms[0]},{terms[1]}->a{kept}", *inputs)
        return result if kept else ops.expand_dims(result, 1)


def _as_function(layer: type[_Merge]) -> Callable[..., Any]:
    def merge(inputs: Sequence[Any], *args: Any, **options: Any) -> Any:
        return layer(*args, **options)(inputs)

    merge.__name__ = merge.__qualname__ = layer.__name__.lower()
    return merge


add, subtract, average, multiply = map(_as_function, (Add, Subtract, Average, Multiply))
maximum, minimum, concatenate, dot = map(_as_function, (Maximum, Minimum, Concatenate, Dot))
