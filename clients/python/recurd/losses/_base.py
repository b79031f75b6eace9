"""From one term for each sample or step, to the number that is minimised."""

from __future__ import annotations

from typing import Any, Callable

from recurd import ops
from recurd._arguments import refuse_unsupported, text_given
from recurd._serialization import Config, Configurable, snake_case
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError, must_define
from recurd.losses._shapes import mask_for, same_rank, spread, weights_for
from recurd.ops._core import as_float


class Reduction:
    """Keras 2's names for the values of `reduction`."""

    AUTO = SUM_OVER_BATCH_SIZE = "sum_over_batch_size"
    NONE = "none"
    SUM = "sum"


_REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)


def name_of(function: Any) -> str:
    name = getattr(function, "name", None)
    return name or snake_case(getattr(function, "__name__", type(function).__name__))


class Loss(Configurable):
    """A subclass defines `call(y_true, y_pred)` with `recurd.ops`."""

    def __init__(
        self,
        name: str | None = None,
        reduction: str | None = Reduction.AUTO,
        dtype: str | None = None,
    ) -> None:
        refuse_unsupported(type(self).__name__, {"dtype": dtype or "float32"}, dtype="float32")
        reduction = Reduction.AUTO if reduction == "auto" else reduction
        if reduction not in _REDUCTIONS:
            raise InvalidArgumentError(
                f"`reduction` is {reduction!r}", f"Use one of: {', '.join(map(str, _REDUCTIONS))}."
            )
        self.name = text_given("name", name or snake_case(type(self).__name__))
        self.reduction = reduction
        self.dtype = "float32"

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """One term for each sample, or for each of its steps."""
        raise must_define(self, "call(y_true, y_pred)")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Tensor:
        predictions = as_float(y_pred)
        terms = as_float(self.call(self._targets(y_true), predictions))
        lost = predictions.lost_mask
        # Weights for each step, or `ignore_class`, are another way to leave padding out.
        is_weighted = sample_weight is not None and as_float(sample_weight).ndim > 1
        if lost and terms.ndim >= len(lost.shape) and terms.mask is None and not is_weighted:
            raise lost.refusal(f"the loss {self.name}")
        mask = mask_for(terms, predictions.mask, terms.mask)
        weights = mask
        if sample_weight is not None:
            weights = weights_for(terms, sample_weight)
            weights = weights if mask is None else weights * mask
        weighted = terms if weights is None else terms * weights

        if self.reduction in ("none", None) or weighted.ndim == 0:
            return weighted
        if self.reduction == "sum":
            return ops.sum(weighted)
        counted = weights if self.reduction == "mean_with_sample_weight" else mask
        if counted is None:
            return ops.mean(weighted)
        return ops.divide_no_nan(ops.sum(weighted), ops.sum(spread(counted, weighted)))

    def get_config(self) -> Config:
        return self._settings("name", "reduction")

    def _targets(self, y_true: Any) -> Tensor:
        return as_float(y_true)


class FunctionLoss(Loss):
    """A function of targets and predictions, as a loss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(name_of(function))
        self._function = function

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return as_float(self._function(*same_rank(y_true, y_pred)))
