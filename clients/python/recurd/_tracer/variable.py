"""Weights, recurrent state and optimizer state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt

from recurd._arguments import whole_number
from recurd._arrays import as_array, describe_non_finite
from recurd._integers import converted
from recurd._text import plain
from recurd._tracer.context import context, invalidate_graphs, untraceable
from recurd._tracer.origins import Origin, sampled_checksum
from recurd._tracer.placement import Placement
from recurd._tracer.tensor import Node, Tensor, from_array, standard_dtype, storage
from recurd._types import Array, TensorType
from recurd.errors import InvalidArgumentError


class Variable:
    """A tensor that lasts. It goes to the daemon when a graph that uses it first runs.

    A `value` of None stands for zeros.
    """

    shape: tuple[int, ...]
    # False if the first step that uses it overwrites it.
    _needs_first_value = True

    def __init__(
        self,
        value: Any = None,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        trainable: bool = True,
        *,
        name: str = "variable",
    ) -> None:
        self.path = context.scope + name
        self.name = self.path.rpartition("/")[2]
        if value is not None:
            value = as_array(self.path, value)
            value = value if shape is None else np.broadcast_to(value, shape)
            shape, dtype = value.shape, dtype or value.dtype
        self.shape = tuple(whole_number(f"{self.path}'s shape", n) for n in shape or ())
        self.dtype = standard_dtype(dtype or "float32")
        self.type = TensorType(storage(self.dtype), self.shape)
        self._trainable = bool(trainable)
        # Its value is given by `initial` until it is placed, and is then stored under `key`.
        self.initial: Callable[[], Array] | None = None
        self.placement: Placement | None = None
        self.key = ""
        if value is not None:
            self.initial = _checked(self.path, self.type, value).copy().view
        self._is_zero = self.initial is None
        # It rises with every write.
        self.version = 0
        self.origin = Origin(None if value is None else sampled_checksum(value))
        # After a crash the program must give the weights again. The others are set from these: the
        # value that it began with, and the version and value that the program last gave.
        self.is_weight = bool(trainable)
        self.first: Callable[[], Array] | None = self.initial
        self.given: tuple[int, Callable[[], Array]] | None = None

    def __repr__(self) -> str:
        return f"<Variable path={plain(self.path)}, shape={self.shape}, dtype={self.dtype}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with this one's value, and no placement."""
        value = np.array(self.numpy(), self.type.dtype).view
        origin = (
            replace(self.origin, source=None)
            if self.origin.is_random
            else Origin(sampled_checksum(value()), self.version)
        )
        return vars(self) | {
            "initial": value,
            "placement": None,
            "key": "",
            "origin": origin,
            "first": None,
        }

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def is_zero(self) -> bool:
        return self._is_zero

    @is_zero.setter
    def is_zero(self, value: bool) -> None:
        """Whatever writes the variable sets this."""
        self._is_zero = value
        self.version += 1

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        if self._trainable != bool(value):
            self._trainable = bool(value)
            invalidate_graphs()

    @property
    def value(self) -> Tensor:
        """In a trace, what it holds at this point of the step; otherwise what it holds now."""
        return context.trace.read(self) if context.trace else from_array(self.numpy())

    def _as_found(self) -> Tensor:
        """What it holds when the step being traced begins."""
        node = Node("variable")
        node.variable = self
        node.symbolic = not (context.trace and context.trace.eager)
        return Tensor(node, self.shape, self.dtype)

    def numpy(self) -> Any:
        if context.trace:
            return self.value.numpy()
        return read_variables([self])[0]

    def assign(self, value: Any) -> None:
        if context.trace:
            context.trace.assign(self, value)
        else:
            write_variables([self], [value])

    def reset(self) -> None:
        reset_variables([self])

    def put_off(self, initial: Callable[[], Array], origin: Origin) -> None:
        """Gives a new variable a first value that is computed only when it is needed."""
        self.initial = self.first = initial
        self._is_zero, self.origin = False, origin

    def bind(self, placement: Placement, key: str) -> None:
        if self.is_weight:
            self.first = None
        elif self.initial and (self.size == 1 or self.version == 0):
            self.given = self.version, self.initial
        self.placement, self.key, self.initial = placement, key, None

    def _local_value(self) -> Array:
        if not self.initial:
            return np.zeros(self.shape, self.type.dtype)
        return self.initial().copy()


def _checked(path: str, kind: TensorType, value: Any) -> Array:
    array = as_array(path, value)
    if array.shape != kind.shape:
        raise InvalidArgumentError(
            f"{path} has shape {kind.shape}, but was given shape {array.shape}",
            "Give values in the order and shapes of get_weights().",
        )
    flaw = describe_non_finite(path, array)
    if flaw:
        raise InvalidArgumentError(flaw, "Give finite values.")
    return converted(path, array, kind.dtype)


def _by_placement(
    variables: Sequence[Variable], writes: bool = True
) -> dict[Placement | None, list[Variable]]:
    if context.trace and not context.trace.eager:
        raise untraceable(
            "this code is traced once, to run on the daemon, so it cannot fetch or set weights",
            "Use the variables as tensors, and their assign method.",
        )
    if context.deferred:
        context.deferred.flush_if_conflicting(variables, variables if writes else ())
    groups: dict[Placement | None, list[Variable]] = {}
    for variable in dict.fromkeys(variables):
        groups.setdefault(variable.placement, []).append(variable)
    return groups


def read_variables(variables: Sequence[Variable]) -> list[Array]:
    """Their values, in a single call for those of one model."""
    values: dict[Variable, Array] = {}
    for placement, group in _by_placement(variables, writes=False).items():
        if placement:
            values.update(zip(group, placement.workspace.read([each.key for each in group])))
        else:
            values.update((each, each._local_value()) for each in group)
    return [values[each].astype(each.dtype, copy=False) for each in variables]


def write_variables(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    """Sets all of one model's variables, or none."""
    arrays = {each: _checked(each.path, each.type, value) for each, value in zip(variables, values)}
    groups = _by_placement(variables)
    for placement, group in groups.items():
        if placement:
            placement.write({each.key: arrays[each] for each in group})
    for variable in groups.get(None, ()):
        variable.initial = arrays[variable].copy().view
    for variable in variables:
        variable.is_zero = False
        variable.origin = Origin(sampled_checksum(arrays[variable]), variable.version)
        if variable.size == 1:
            variable.given = variable.version, arrays[variable].copy().view


def reset_variables(variables: Sequence[Variable]) -> None:
    """Fills them with zeros. The daemon hears of it with the next command."""
    if context.deferred and context.deferred.record_reset(variables):
        return
    for placement, group in _by_placement(variables).items():
        if placement:
            placement.reset([each.key for each in group])
    for variable in variables:
        variable.initial, variable.is_zero = None, True
        variable.origin = Origin(None, variable.version)
