"""The losses as classes, which add a reduction to the function of the same name."""

from __future__ import annotations

from typing import Any, Callable, ClassVar

from recurd import ops
from recurd._arguments import axes_given, finite_number, number_in_range, positive_number
from recurd._serialization import Config
from recurd._tracer.tensor import Tensor
from recurd.losses import _functions
from recurd.losses._base import Loss, Reduction

_MEAN = Reduction.AUTO


class BuiltinLoss(Loss):
    """Its targets have the shape of the predictions, unless they are class numbers."""

    function: ClassVar[Callable[..., Tensor]]
    _options: tuple[str, ...] = ()

    def __init__(
        self, reduction: str | None = _MEAN, name: str | None = None, dtype: str | None = None
    ) -> None:
        super().__init__(name, reduction, dtype)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return type(self).function(y_true, y_pred, **self._settings(*self._options))

    def get_config(self) -> Config:
        return super().get_config() | self._settings(*self._options)


class MeanSquaredError(BuiltinLoss):
    function = _functions.mean_squared_error


class MeanAbsoluteError(BuiltinLoss):
    function = _functions.mean_absolute_error


class MeanAbsolutePercentageError(BuiltinLoss):
    function = _functions.mean_absolute_percentage_error


class MeanSquaredLogarithmicError(BuiltinLoss):
    function = _functions.mean_squared_logarithmic_error


class LogCosh(BuiltinLoss):
    function = _functions.log_cosh


class Hinge(BuiltinLoss):
    function = _functions.hinge


class SquaredHinge(BuiltinLoss):
    function = _functions.squared_hinge


class CategoricalHinge(BuiltinLoss):
    function = _functions.categorical_hinge


class KLDivergence(BuiltinLoss):
    function = _functions.kl_divergence


class Poisson(BuiltinLoss):
    function = _functions.poisson


class Huber(BuiltinLoss):
    function = _functions.huber
    _options = ("delta",)

    def __init__(
        self,
        delta: float = 1.0,
        reduction: str | None = _MEAN,
        name: str | None = "huber_loss",
        dtype: str | None = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.delta = positive_number("delta", delta)


class CosineSimilarity(BuiltinLoss):
    function = _functions.cosine_similarity
    _options = ("axis",)

    def __init__(
        self,
        axis: int = -1,
        reduction: str | None = _MEAN,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.axis = axes_given("axis", axis)


class _Crossentropy(BuiltinLoss):
    _options: tuple[str, ...] = ("from_logits", "label_smoothing", "axis")

    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: str | None = _MEAN,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.from_logits, self.axis = from_logits, axes_given("axis", axis)
        self.label_smoothing = number_in_range("label_smoothing", label_smoothing, 1)


class BinaryCrossentropy(_Crossentropy):
    function = _functions.binary_crossentropy


class CategoricalCrossentropy(_Crossentropy):
    function = _functions.categorical_crossentropy


class BinaryFocalCrossentropy(_Crossentropy):
    function = _functions.binary_focal_crossentropy
    _options = (*_Crossentropy._options, "apply_class_balancing", "alpha", "gamma")

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        *others: Any,
        **options: Any,
    ) -> None:
        super().__init__(*others, **options)
        self.apply_class_balancing = apply_class_balancing
        self.alpha = finite_number("alpha", alpha)
        self.gamma = finite_number("gamma", gamma)


class CategoricalFocalCrossentropy(_Crossentropy):
    function = _functions.categorical_focal_crossentropy
    _options = (*_Crossentropy._options, "alpha", "gamma")

    def __init__(self, alpha: Any = 0.25, gamma: float = 2.0, *others: Any, **options: Any) -> None:
        super().__init__(*others, **options)
        self.alpha, self.gamma = finite_number("alpha", alpha), finite_number("gamma", gamma)


class SparseCategoricalCrossentropy(BuiltinLoss):
    function = _functions.sparse_categorical_crossentropy
    _options = ("from_logits", "ignore_class", "axis")

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: str | None = _MEAN,
        axis: int = -1,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.from_logits, self.ignore_class = from_logits, ignore_class
        self.axis = axes_given("axis", axis)

    def _targets(self, y_true: Any) -> Tensor:
        return ops.convert_to_tensor(y_true)
