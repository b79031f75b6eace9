"""The calls that some values wait for, as a key to compare, and as the tracer's tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from recurd import _ops as ops
from recurd._arrays import is_all_finite
from recurd._ops._gradients import differentiable_copy
from recurd._tracer.tensor import Tensor, from_array
from recurd._tracer.trace import MAX_INPUTS, Trace
from recurd._types import Array
from recurd.errors import FailedPreconditionError
from recurd.torch._layouts import Row, inverse, permuted, reshaped, stopped, whole
from recurd.torch._lowering import Instruction, Lowering
from recurd.torch._values import FROM_GRADIENT, Call, Kind, Place, Stored, Value


def lost_value() -> FailedPreconditionError:
    return FailedPreconditionError(
        "A tensor has no value, because its step failed, or because it is from a `fit`",
        "Compute it again.",
    )


def stored_shape(kind: Kind, axes: Sequence[int] | None) -> tuple[int, ...]:
    return tuple(kind.shape[each] for each in axes or range(len(kind.shape)))


def read_place(place: Place, kind: Kind) -> Array:
    flat = place.variable.numpy().reshape(-1)[: kind.size]
    array: Array = flat.reshape(stored_shape(kind, place.axes))
    return array.transpose(inverse(place.axes)) if place.axes else array


def _tensor_in(place: Place, kind: Kind) -> Tensor:
    tensor = place.variable._as_found()
    if place.variable.size > kind.size:
        tensor = ops.slice_axis(tensor, 0, None, kind.size)
    tensor = reshaped(tensor, stored_shape(kind, place.axes))
    return permuted(tensor, place.axes and inverse(place.axes))


class Program:
    """`given` are the values that stand for a traced function's arguments."""

    def __init__(self, roots: Sequence[Value], given: Sequence[Value] = ()) -> None:
        differentiates = any(each.reads & FROM_GRADIENT for each in roots)
        calls: dict[int, Call] = {}
        ends: set[Value] = set()
        stack = list(roots)
        while stack:
            value = stack.pop()
            call = value.call
            if call is None or not (value.is_pending or (differentiates and value.sources)):
                ends.add(value)
            elif call.serial not in calls:
                calls[call.serial] = call
                stack += call.inputs
        self.calls = dict(sorted(calls.items()))
        # In the order of their use: the daemon takes the batch size from the first input.
        used = (each for call in self.calls.values() for each in call.inputs)
        self.leaves = list(
            dict.fromkeys(x for x in (*given, *used, *roots) if x in ends or x in given)
        )
        self._given = given
        self._numbers = {each: number for number, each in enumerate(self.leaves)}
        self._firsts: dict[int, int] = {}
        self._code: list[Instruction] = []
        first = len(self.leaves)
        for op, inputs, serial in self.calls.values():
            self._code.append(Instruction(op, tuple(map(self.number, inputs)), first))
            self._firsts[serial] = first
            first += len(op.outputs)
        self._forms = [self._form(each) for each in self.leaves]

    def number(self, value: Value) -> int:
        number = self._numbers.get(value)
        return self._firsts[value.call.serial] + value.index if number is None else number  # type: ignore[union-attr]

    @property
    def key(self) -> Hashable:
        return tuple(self._forms), tuple(self._code)

    def _form(self, leaf: Value) -> tuple[Kind, Place | int, bool]:
        """Its kind; its place, or how many arrays it travels as; and whether it gets a gradient."""
        if leaf.known is not None:
            is_finite = not leaf.kind.is_float or (
                is_all_finite(leaf.known) if leaf.known.ndim else math.isfinite(leaf.known)
            )
            return leaf.kind, 1 if is_finite else 2, leaf.origin is not None
        if leaf.place is None and leaf not in self._given:
            raise lost_value()
        return leaf.kind, leaf.place or 0, leaf.sources != 0

    def _arrays(self) -> list[Array]:
        arrays: list[Any] = []
        for leaf, (_, form, _) in zip(self.leaves, self._forms):
            if form == 1:
                arrays.append(leaf.known)
            elif form == 2:
                parts: Any = from_array(np.asarray(leaf.known)).node.inputs
                arrays += [each.known for each in parts]
        return arrays

    def inputs(self) -> list[Array]:
        """If there are too many, those of each type are laid end to end, grouped by shape."""
        arrays = self._arrays()
        if len(arrays) <= MAX_INPUTS:
            return arrays
        return [
            np.concatenate([arrays[i].reshape(-1) for group in groups.values() for i in group])
            for groups in _grouped(arrays)
        ]

    def lower(
        self,
        wanted: Sequence[Value],
        enter: Callable[[Array], Tensor],
        given: Sequence[Tensor] = (),
    ) -> list[Tensor | Row]:
        """`enter` makes a tensor for each of `inputs()`."""
        arrays, inputs = self._arrays(), list(map(enter, self.inputs()))
        following: Iterator[Tensor | Row] = iter(
            inputs if len(arrays) <= MAX_INPUTS else _taken_apart(inputs, arrays)
        )
        leaves: list[Tensor | Row] = list(given)
        for kind, form, gets_gradient in self._forms[len(given) :]:
            if isinstance(form, Place):
                tensor = _tensor_in(form, kind)
                leaves.append(tensor if gets_gradient else stopped(tensor))
                continue
            leaf = next(following) if form == 1 else whole(next(following)) / whole(next(following))
            leaves.append(differentiable_copy(whole(leaf)) if gets_gradient else leaf)
        weights = (i for i, each in enumerate(self.leaves) if isinstance(each.origin, Stored))
        return Lowering(leaves, weights, self._code).run([self.number(each) for each in wanted])


def _grouped(arrays: Sequence[Array]) -> list[dict[tuple[int, ...], list[int]]]:
    types: dict[Any, dict[tuple[int, ...], list[int]]] = {}
    for number, each in enumerate(arrays):
        types.setdefault(each.dtype, {}).setdefault(each.shape, []).append(number)
    return list(types.values())


def _taken_apart(inputs: Sequence[Tensor], arrays: Sequence[Array]) -> list[Row]:
    rows: dict[int, Row] = {}
    for flat, groups in zip(inputs, _grouped(arrays)):
        end = 0
        for shape, numbers in groups.items():
            start, end = end, end + len(numbers) * math.prod(shape)
            block = ops.reshape(ops.slice_axis(flat, 0, start, end), [len(numbers), *shape])
            rows.update((number, Row(block, 0, i)) for i, number in enumerate(numbers))
    return [rows[each] for each in range(len(arrays))]


def assign(trace: Trace, stored: Stored, value: Tensor | Row) -> None:
    variable = stored.place.variable
    trace.assign(variable, permuted(whole(value), stored.place.axes))
    if stored.needs_gradient:
        trace.trained.add(variable)
