"""Keras's variables, each kept in one of the tracer's."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.stateless_scope import get_stateless_scope

from keras_recurd.src import host
from keras_recurd.src.dtypes import computed_as
from keras_recurd.src.ops.conversions import convert_to_numpy, convert_to_tensor
from recurd._tracer import variable as tracer
from recurd._tracer.context import changed, context, invalidate_graphs, outside_trace
from recurd._tracer.origins import Origin
from recurd._tracer.tensor import Tensor, TensorSpec, placeholder
from recurd._types import Array

Values = dict[tracer.Variable, Array]

_held: contextvars.ContextVar[Values | None] = contextvars.ContextVar("held", default=None)


@contextlib.contextmanager
def holding(values: Values) -> Iterator[Values]:
    """In the block, variables are read from `values` if they are there, and assigned only there."""
    token = _held.set(values)
    try:
        yield values
    finally:
        _held.reset(token)


def _first_value(make: Callable[[], Any], dtype: str) -> Array:
    with outside_trace():
        return convert_to_numpy(convert_to_tensor(make(), dtype))


class Variable(KerasVariable):
    """`storage` holds the value. It is None while Keras defers the first value."""

    storage: tracer.Variable = None  # type: ignore[assignment]
    _dtype: str
    is_weight = False
    # Makes `array * variable` come here, and not to NumPy.
    __array_priority__ = 100

    def _initialize(self, value: Any) -> None:
        array = _first_value(lambda: value, computed_as(self._dtype))
        # Zeros need not be kept here, nor sent.
        self._store(array if array.any() else None, array.shape)

    def _initialize_with_initializer(self, initializer: Any) -> None:
        dtype, origin = computed_as(self._dtype), Origin.of_initializer(initializer)
        is_kerass = type(initializer).__module__.startswith("keras.")
        if is_kerass and type(initializer).__name__ == "Zeros":
            self._store(None, self._shape)
        elif (
            is_kerass
            and isinstance(getattr(initializer, "seed", None), int)
            and len(self._shape) > 1
        ):
            # It gives the same at any time, so it is put off until the daemon has room for it.
            self._store(None, self._shape)
            make = functools.partial(copy.copy(initializer), self._shape, dtype=dtype)
            self.storage.put_off(lambda: _first_value(make, dtype), origin)
        else:
            self._initialize(_first_value(lambda: initializer(self._shape, dtype=dtype), dtype))
            if origin.is_random:
                self.storage.origin = origin

    def _store(self, first: Array | None, shape: Any) -> None:
        self._dtype = computed_as(self._dtype)
        with changed(scope=""):
            self.storage = tracer.Variable(
                first, shape, self._dtype, self._trainable, name=self.path
            )
        self.storage.is_weight |= self.is_weight

    def _direct_assign(self, value: Tensor) -> None:
        if context.follower:
            context.follower.settle(value)
        if not context.trace and (held := _held.get()) is not None:
            held[self.storage] = convert_to_numpy(value)
            return
        known = None if context.trace else host.value_of(value)
        if known is not None and not known.any():
            self.storage.reset()
        else:
            self.storage.assign(value if known is None else known)

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Tensor:
        return convert_to_tensor(value, dtype)

    @property
    def _value(self) -> Any:
        """Keras asks this for its shape, or whether there is a value, so it must fetch nothing."""
        return self.storage

    @_value.setter
    def _value(self, value: Any) -> None:
        if value is None:
            self.storage = None  # type: ignore[assignment]
        else:
            self._direct_assign(convert_to_tensor(value, self._dtype))

    @property
    def value(self) -> Tensor:
        scope = get_stateless_scope()
        value = None if scope is None else scope.get_current_value(self)
        if value is None and self.storage is not None:
            held = None if context.trace else _held.get()
            value = held[self.storage] if held and self.storage in held else self.storage.value
        elif value is None and context.trace and context.trace.shapes_only:
            value = placeholder(TensorSpec(self._shape, computed_as(self._dtype)))
        elif value is None:
            value = self._initializer(self._shape, dtype=computed_as(self._dtype))
        return convert_to_tensor(self._maybe_autocast(value))

    # What the tracer's operations take in place of an object that is not theirs.
    stand_in = value

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        is_setting = name in ("_regularizer", "_constraint", "_overwrite_with_gradient")
        if is_setting and getattr(self.storage, "placement", None):
            invalidate_graphs()

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        if self.storage is not None:
            self.storage.trainable = self._trainable

    def numpy(self) -> Any:
        """An array, or for a scalar a NumPy number, as in TensorFlow."""
        return convert_to_numpy(self.value)[()]

    def __bool__(self) -> bool:
        return bool(self.value)

    def __format__(self, pattern: str) -> str:
        return format(self.value, pattern) if pattern else repr(self)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype)
