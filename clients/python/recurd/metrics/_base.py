"""A metric is a set of running totals, and a function of them.

In `fit`, `update_state` is traced once. What it adds to each total becomes an output of the step,
which the daemon sums over the steps. The totals themselves, and `result`, are in the client.
A job has no client, so there `result` is traced too.
"""

from __future__ import annotations

import contextvars
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import numpy.typing as npt

from recurd import initializers, ops
from recurd._arguments import refuse_unsupported, text_given
from recurd._reporting import checked
from recurd._serialization import Config, Configurable, snake_case
from recurd._text import plain
from recurd._tracer.tensor import Tensor
from recurd._types import Array
from recurd.errors import FailedPreconditionError, InvalidArgumentError, must_define
from recurd.losses._shapes import aligned
from recurd.ops._core import as_float


class Addition(NamedTuple):
    """What a step adds to a total: `amount`, and with `per_row` that much for each of its rows."""

    total: Total
    amount: Tensor | None  # None stands for 1.
    per_row: bool = False


@dataclass(frozen=True)
class _Pending:
    """`total + amount`, in a trace."""

    total: Total
    amount: Any

    def __add__(self, more: Any) -> _Pending:
        return _Pending(self.total, ops.add(self.amount, more))

    def __sub__(self, less: Any) -> _Pending:
        return _Pending(self.total, ops.subtract(self.amount, less))


_additions: contextvars.ContextVar[list[Addition] | None] = contextvars.ContextVar(
    "additions", default=None
)
_scoring = contextvars.ContextVar("scoring", default=False)


def is_traced() -> bool:
    return _additions.get() is not None


class Total(np.lib.mixins.NDArrayOperatorsMixin):
    """A metric's variable. It reads as an array, except in traced code."""

    __hash__ = object.__hash__

    def __init__(self, name: str, value: Array) -> None:
        self.name, self.shape = name, value.shape
        # An array, or in a traced `result` a tensor.
        self.value: Any = value.astype(np.float64)

    @property
    def stand_in(self) -> Tensor | None:
        return self.value if isinstance(self.value, Tensor) else None

    def __repr__(self) -> str:
        return f"<Total name={plain(self.name)}, value={self.value}>"

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.read(), dtype)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if self.stand_in is not None and method == "__call__" and not options:
            return getattr(ops, function.__name__)(*inputs)
        (target,) = options.pop("out", (None,))
        result = getattr(function, method)(*map(np.asarray, inputs), **options)
        if isinstance(target, Total):
            target.assign(result)
        return target if isinstance(target, Total) else result

    def __add__(self, amount: Any) -> Any:
        return _Pending(self, amount) if is_traced() else self.read() + amount

    def __sub__(self, amount: Any) -> Any:
        return _Pending(self, ops.negative(amount)) if is_traced() else self.read() - amount

    def __iadd__(self, amount: Any) -> Total:
        self.assign_add(amount)
        return self

    def __isub__(self, amount: Any) -> Total:
        self.assign_sub(amount)
        return self

    def __getitem__(self, index: Any) -> Any:
        return self.read()[index]

    def __float__(self) -> float:
        return float(self.numpy())

    def read(self) -> Any:
        """An array or a NumPy number; in a traced `result`, a tensor."""
        if is_traced():
            self._refuse("reads")
        return self.value.copy()[()] if self.stand_in is None else self.stand_in

    def numpy(self) -> Any:
        return np.asarray(self)[()]

    def assign(self, value: Any) -> None:
        if isinstance(value, _Pending) and value.total is self:
            self.assign_add(value.amount)
        elif not is_traced():
            self.value = np.broadcast_to(np.asarray(value), self.shape).astype(np.float64)
        else:
            self._refuse("overwrites")

    def assign_add(self, amount: Any) -> None:
        additions = _additions.get()
        if additions is None:
            self.assign(self.value + np.asarray(amount))
        else:
            additions.append(Addition(self, as_float(amount)))

    def assign_sub(self, amount: Any) -> None:
        self.assign_add(ops.negative(amount))

    def _refuse(self, verb: str) -> NoReturn:
        raise FailedPreconditionError(
            f"A metric's update_state {verb} its variable {self.name!r}, but in fit and evaluate "
            "it can only add to it",
            "Write variable.assign_add(amount), and do the rest in result().",
        )


def add_row_mean(total: Total, count: Total, values: Tensor) -> bool:
    """In a trace, counts the rows of `values` and sums their means, with a single output."""
    additions = _additions.get()
    if additions is None or values.ndim == 0 or values.shape[0] is not None:
        return False
    additions += [Addition(total, ops.mean(values), True), Addition(count, None, True)]
    return True


class Metric(Configurable):
    """A subclass makes variables with `add_variable`, and defines `update_state` and `result`."""

    # Whether more is better: "up" or "down".
    _direction: str | None = None

    def __init__(self, dtype: str | None = None, name: str | None = None) -> None:
        refuse_unsupported(type(self).__name__, {"dtype": dtype or "float32"}, dtype="float32")
        self.name = text_given("name", name or snake_case(type(self).__name__))
        self.dtype = "float32"
        self._totals: list[Total] = []

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={plain(self.name)}>"

    def __call__(self, *values: Any, **options: Any) -> Any:
        self.update_state(*values, **options)
        return self.result()

    @property
    def variables(self) -> list[Total]:
        return self._totals + [total for part in self._parts() for total in part.variables]

    def add_variable(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "zeros",
        dtype: str | None = None,
        name: str | None = None,
    ) -> Total:
        """A total. It is kept in float64, which holds whatever `dtype` asks for."""
        value = np.asarray(initializers.get(initializer or "zeros")(tuple(shape), dtype))
        self._totals.append(Total(name or f"variable_{len(self._totals)}", value))
        return self._totals[-1]

    def add_weight(self, *arguments: Any, **options: Any) -> Total:
        # In Keras 2 the name came first.
        if arguments and isinstance(arguments[0], str):
            return self.add_weight(*arguments[1:], name=arguments[0], **options)
        return self.add_variable(*arguments, **options)

    def update_state(self, *values: Any, **options: Any) -> None:
        raise must_define(self, "update_state")

    def result(self) -> Any:
        raise must_define(self, "result")

    def reset_state(self) -> None:
        for total in self.variables:
            total.assign(0)

    def reset_states(self) -> None:
        self.reset_state()

    def get_config(self) -> Config:
        return self._settings("name", "dtype")

    def _runs_user_code(self) -> bool:
        return not type(self).__module__.startswith("recurd.")

    def _parts(self) -> Iterator[Metric]:
        for value in vars(self).values():
            members = value.values() if isinstance(value, dict) else value
            for each in members if isinstance(value, (dict, list, tuple)) else [value]:
                if isinstance(each, Metric):
                    yield each


def _like_predictions(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Adds or drops a last axis of length 1, lest `y_true - y_pred` pair every row with all."""
    if y_true.ndim == y_pred.ndim - 1 and y_pred.shape[-1] == 1:
        return ops.expand_dims(y_true, -1)
    if y_true.ndim == y_pred.ndim + 1 and y_true.shape[-1] == 1:
        return ops.squeeze(y_true, -1)
    return y_true


def trace_update(metric: Metric, y_true: Tensor, y_pred: Tensor, weights: Any) -> list[Addition]:
    additions: list[Addition] = []
    y_true = _like_predictions(y_true, y_pred) if metric._runs_user_code() else y_true
    token = _additions.set(additions)
    try:
        checked(metric.update_state)(y_true, y_pred, sample_weight=weights)
    finally:
        _additions.reset(token)
    return additions


def named_result(metric: Metric, name: str) -> dict[str, Any]:
    result = metric.result()
    return result if isinstance(result, dict) else {name: result}


def trace_result(metric: Metric, name: str, additions: Mapping[Total, Tensor]) -> dict[str, Tensor]:
    """What `result` gives once these have been added to fresh totals. The metric is unchanged."""
    before = {total: total.value for total in (*metric.variables, *additions)}
    token = _scoring.set(True)
    try:
        metric.reset_state()
        for total in before:
            total.value = as_float(total.value) + additions.get(total, 0.0)
        return {key: as_float(each) for key, each in named_result(metric, name).items()}
    finally:
        _scoring.reset(token)
        for total, value in before.items():
            total.value = value


def columns(metric: Metric, y_true: Any, y_pred: Any) -> tuple[Tensor, Tensor, int]:
    """Targets, predictions and their width, for a metric that keeps totals for each column."""
    targets, predictions = aligned(y_true, y_pred)
    width = predictions.shape[-1] if predictions.ndim == 2 else None
    if width is None:
        raise InvalidArgumentError(
            f"{metric.name} needs predictions of shape (samples, columns), not {predictions.shape}",
            "Reshape them, or use another metric.",
        )
    return targets, predictions, width


def arithmetic() -> Any:
    """What a built-in `result` computes with. NumPy needs no daemon, and keeps float64."""
    return ops if _scoring.get() else np


def ratio(numerator: Any, denominator: Any) -> Any:
    """The quotient, or 0 where the denominator is 0."""
    if _scoring.get():
        return ops.divide_no_nan(numerator, denominator)
    above, below = np.broadcast_arrays(np.asarray(numerator), np.asarray(denominator))
    return np.divide(above, below, out=np.zeros(above.shape), where=below != 0)


def weighted_mean(values: Any, weights: Any) -> Any:
    return ratio(arithmetic().sum(values * weights), arithmetic().sum(weights))


def score(value: Any) -> Tensor:
    return as_float(value if _scoring.get() else np.asarray(value, np.float32))
