"""The losses as metrics, and R2."""

from __future__ import annotations

from typing import Any, Callable, ClassVar

from recurd import losses, ops
from recurd._arguments import axes_given, choose, finite_number, whole_number
from recurd._reporting import warn
from recurd._serialization import Config
from recurd._tracer.tensor import Tensor
from recurd.losses._functions import cosine
from recurd.losses._shapes import spread, weights_for
from recurd.metrics._base import Metric, Total, arithmetic, columns, ratio, score, weighted_mean
from recurd.metrics._means import FunctionMean


class _Error(FunctionMean):
    _direction = "down"
    _function: ClassVar[Callable[..., Tensor]]
    _options: tuple[str, ...] = ()

    def get_config(self) -> Config:
        return super().get_config() | self._settings(*self._options)

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return type(self)._function(y_true, y_pred, **self._settings(*self._options))


class MeanSquaredError(_Error):
    _function = losses.mean_squared_error


class MeanAbsoluteError(_Error):
    _function = losses.mean_absolute_error


class MeanAbsolutePercentageError(_Error):
    _function = losses.mean_absolute_percentage_error


class MeanSquaredLogarithmicError(_Error):
    _function = losses.mean_squared_logarithmic_error


class Hinge(_Error):
    _function = losses.hinge


class SquaredHinge(_Error):
    _function = losses.squared_hinge


class CategoricalHinge(_Error):
    _function = losses.categorical_hinge


class KLDivergence(_Error):
    _function = losses.kl_divergence


class Poisson(_Error):
    _function = losses.poisson


class LogCoshError(_Error):
    _function = losses.log_cosh

    def __init__(self, name: str | None = "logcosh", dtype: str | None = None) -> None:
        super().__init__(name, dtype)


class CosineSimilarity(_Error):
    """Unlike the loss, it is not negated."""

    _direction = "up"
    _function = cosine
    _options = ("axis",)

    def __init__(self, name: str | None = None, dtype: str | None = None, axis: int = -1) -> None:
        super().__init__(name, dtype)
        self.axis = axes_given("axis", axis)


class BinaryCrossentropy(_Error):
    _function = losses.binary_crossentropy
    _options = ("from_logits", "label_smoothing")

    def __init__(
        self,
        name: str | None = None,
        dtype: str | None = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits = from_logits
        self.label_smoothing = finite_number("label_smoothing", label_smoothing)


class CategoricalCrossentropy(_Error):
    _function = losses.categorical_crossentropy
    _options = ("from_logits", "label_smoothing", "axis")

    def __init__(
        self,
        name: str | None = None,
        dtype: str | None = None,
        from_logits: bool = False,
        label_smoothing: float = 0,
        axis: int = -1,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits = from_logits
        self.label_smoothing = finite_number("label_smoothing", label_smoothing)
        self.axis = axes_given("axis", axis)


class SparseCategoricalCrossentropy(_Error):
    _function = losses.sparse_categorical_crossentropy
    _options = ("from_logits", "ignore_class", "axis")

    def __init__(
        self,
        name: str | None = None,
        dtype: str | None = None,
        from_logits: bool = False,
        ignore_class: int | None = None,
        axis: int = -1,
    ) -> None:
        super().__init__(name, dtype)
        self.from_logits = from_logits
        self.ignore_class = ignore_class
        self.axis = axes_given("axis", axis)


class R2Score(Metric):
    """The share of each column's variance that is explained; adjusted, given `num_regressors`."""

    _direction = "up"

    def __init__(
        self,
        class_aggregation: str | None = "uniform_average",
        num_regressors: int = 0,
        name: str | None = "r2_score",
        dtype: str | None = None,
    ) -> None:
        super().__init__(dtype, name)
        if class_aggregation is not None:
            kinds = dict.fromkeys(("uniform_average", "variance_weighted_average"))
            choose("class_aggregation", class_aggregation, kinds)
        self.class_aggregation = class_aggregation
        self.num_regressors = whole_number("num_regressors", num_regressors, minimum=0)
        self.num_samples = self.add_variable(name="num_samples")
        self._sums: list[Total] = []

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        targets, predictions, width = columns(self, y_true, y_pred)
        if not self._sums:
            names = ("count", "sum", "squared_sum", "residual")
            self._sums = [self.add_variable((width,), name=name) for name in names]
        weights = weights_for(targets, 1.0 if sample_weight is None else sample_weight)
        terms = (1.0, targets, ops.square(targets), ops.square(predictions - targets))
        for total, term in zip(self._sums, terms):
            total.assign_add(ops.sum(spread(weights * term, targets), axis=0))
        self.num_samples.assign_add(ops.size(targets))

    def result(self) -> Any:
        if not self._sums:
            return score(0)
        count, total, squares, residual = (each.read() for each in self._sums)
        variation = squares - total * ratio(total, count)
        explained = ratio(variation - residual, variation)
        if self.class_aggregation == "uniform_average":
            explained = arithmetic().mean(explained)
        elif self.class_aggregation:
            explained = weighted_mean(explained, variation)
        return score(self._adjusted(explained) if self.num_regressors else explained)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("class_aggregation", "num_regressors")

    def _adjusted(self, explained: Any) -> Any:
        freedom = self.num_samples.read() - 1
        spare = freedom - self.num_regressors
        if not ops.is_tensor(spare) and spare <= 0:
            warn("R2 is not adjusted: there are too few samples.")
        adjusted = 1 - (1 - explained) * ratio(freedom, spare)
        return arithmetic().where(spare > 0, adjusted, explained)
