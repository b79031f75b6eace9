"""Weights, recurrent state and optimizer state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from recurd._data import as_array, describe_non_finite
from recurd._remote.workspace import InitialValue, Workspace
from recurd._types import FLOAT32, Array, TensorType
from recurd.errors import FailedPreconditionError, InvalidArgumentError


class Variable:
    """A named tensor. Once it has joined a model's workspace, its value is on the daemon."""

    def __init__(
        self,
        path: str,
        shape: tuple[int, ...],
        initial: InitialValue | None = None,
        dtype: str = FLOAT32,
    ) -> None:
        self.path = path
        self.name = path.rpartition("/")[2]
        self.shape = shape
        self.dtype = np.dtype(dtype).name
        self._type = TensorType(dtype, shape)
        self._initial = initial
        self._workspace: Workspace | None = None
        self._retired = False

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}, dtype={self.dtype}>"

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    @property
    def size(self) -> int:
        return self._type.size

    def numpy(self) -> Array:
        return read_variables([self])[0]

    def assign(self, value: npt.ArrayLike) -> None:
        write_variables([self], [value])

    def join(self, workspace: Workspace) -> None:
        if self._workspace is not workspace:
            workspace.add_variable(self.path, self._type, self._initial)
            self._workspace, self._initial = workspace, None

    def retire(self) -> None:
        """Gives up its place in the workspace to a new variable of the same path."""
        self._workspace, self._retired = None, True

    def _home(self) -> Workspace | None:
        if self._retired:
            raise FailedPreconditionError(
                f"{self.path} belongs to an optimizer that a later compile replaced",
                "Use model.optimizer.",
            )
        return self._workspace

    def _local_value(self) -> Array:
        value = self._initial() if self._initial else np.zeros(self.shape)
        return np.array(value, self._type.dtype)

    def _checked(self, value: npt.ArrayLike) -> Array:
        array = as_array(self.path, value)
        if array.shape != self.shape:
            raise InvalidArgumentError(
                f"{self.path} has shape {self.shape}, but was given shape {array.shape}",
                "Give values in the order and shapes of get_weights().",
            )
        flaw = describe_non_finite(self.path, array)
        if flaw:
            raise InvalidArgumentError(flaw, "Give finite values.")
        return array


def read_variables(variables: Sequence[Variable]) -> list[Array]:
    """The values of one layer's or model's variables, in a single call."""
    workspace = variables[0]._home() if variables else None
    if workspace:
        return workspace.read(variable.path for variable in variables)
    return [variable._local_value() for variable in variables]


def write_variables(variables: Sequence[Variable], values: Sequence[Any]) -> None:
    """Sets all of one layer's or model's variables, or none."""
    arrays = {each.path: each._checked(value) for each, value in zip(variables, values)}
    workspace = variables[0]._home() if variables else None
    if workspace:
        workspace.write(arrays)
        return
    for variable in variables:
        variable._initial = arrays[variable.path].copy().view
