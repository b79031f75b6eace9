"""Sums and means of values, and of a function of targets and predictions."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from recurd import ops
from recurd._arguments import function_given
from recurd._serialization import Config, deserialize
from recurd._tracer.tensor import Tensor
from recurd.losses._base import name_of
from recurd.losses._shapes import aligned, mask_for, spread, weights_for
from recurd.metrics._base import Metric, add_row_mean, arithmetic, is_traced, ratio, score
from recurd.ops._core import as_float


def _weights(values: Tensor, sample_weight: Any) -> Tensor:
    weights, mask = weights_for(values, sample_weight), mask_for(values, values.mask)
    return weights if mask is None else weights * mask


def _sum_of_row_means(values: Tensor) -> Tensor:
    return ops.sum(ops.mean(values, list(range(1, values.ndim))) if values.ndim > 1 else values)


class Sum(Metric):
    def __init__(self, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(dtype, name)
        self.total = self.add_variable(name="total")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        terms = as_float(values)
        if sample_weight is not None:
            terms = terms * _weights(terms, sample_weight)
        self.total.assign_add(ops.sum(terms))

    def result(self) -> Any:
        return score(self.total)


class Mean(Metric):
    """Each row counts once, or by the mean of its weights, however many values it has."""

    def __init__(self, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(dtype, name)
        self.total = self.add_variable(name="total")
        self.count = self.add_variable(name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        if sample_weight is None and not is_traced():
            # A loop calls this at every step, so it asks the daemon for nothing more.
            rows = np.atleast_1d(np.asarray(ops.convert_to_tensor(values), np.float64))
            self.total.assign_add(rows.mean() * len(rows))
            self.count.assign_add(len(rows))
            return
        terms = as_float(values)
        if sample_weight is not None:
            weights = _weights(terms, sample_weight)
            terms = terms * weights
            self.total.assign_add(_sum_of_row_means(terms))
            self.count.assign_add(_sum_of_row_means(spread(weights, terms)))
        elif not add_row_mean(self.total, self.count, terms):
            self.total.assign_add(_sum_of_row_means(terms))
            self.count.assign_add(ops.shape(terms)[0] if terms.ndim else 1)

    def result(self) -> Any:
        return score(ratio(self.total, self.count))


class FunctionMean(Mean):
    """The mean of `_values`, over the steps that the predictions' mask allows."""

    def update_state(  # type: ignore[override]
        self, y_true: Any, y_pred: Any, sample_weight: Any = None
    ) -> None:
        predictions = ops.convert_to_tensor(y_pred)
        values = as_float(self._values(ops.convert_to_tensor(y_true), predictions))
        weights = mask_for(values, predictions.mask)
        if sample_weight is not None:
            given = weights_for(values, sample_weight)
            weights = given if weights is None else given * weights
        super().update_state(values, weights)

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        raise NotImplementedError


class MeanMetricWrapper(FunctionMean):
    """A user's function of targets and predictions, as a metric."""

    def __init__(
        self,
        fn: Callable[..., Any],
        name: str | None = None,
        dtype: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name or name_of(fn), dtype)
        self._function, self._options = function_given("fn", fn), kwargs

    def get_config(self) -> Config:
        if type(self) is not MeanMetricWrapper:
            return super().get_config()
        return super().get_config() | {"fn": self._function} | self._options

    @classmethod
    def from_config(cls, config: Config) -> Any:
        if "fn" not in config:
            return cls(**config)
        from recurd.metrics import _FUNCTIONS

        return cls(**config | {"fn": deserialize(config["fn"], _FUNCTIONS, "metric")})

    def _runs_user_code(self) -> bool:
        return not getattr(self._function, "__module__", "").startswith("recurd.")

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Any:
        return self._function(as_float(y_true), y_pred, **self._options)


class RootMeanSquaredError(Mean):
    _direction = "down"

    def update_state(  # type: ignore[override]
        self, y_true: Any, y_pred: Any, sample_weight: Any = None
    ) -> None:
        targets, predictions = aligned(y_true, y_pred)
        super().update_state(ops.square(predictions - targets), sample_weight)

    def result(self) -> Any:
        return score(arithmetic().sqrt(ratio(self.total, self.count)))
