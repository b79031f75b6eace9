"""Metrics of the true and false positives and negatives at some thresholds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Union

import numpy as np

from recurd import ops
from recurd._arguments import choose, number_in_range, positive_number, whole_number
from recurd._serialization import Config
from recurd._tracer.tensor import Tensor, apply
from recurd._types import EPSILON
from recurd.errors import InvalidArgumentError
from recurd.losses._shapes import aligned, spread, weights_for
from recurd.metrics._base import Metric, Total, arithmetic, columns, ratio, score, weighted_mean
from recurd.ops._core import as_float

_Thresholds = Union[float, Sequence[float], None]

_CELLS = ("true_positives", "false_positives", "true_negatives", "false_negatives")
_LOWEST = -1e10


class _Confusion(Metric):
    """Counts the `_cells` of the matrix. A prediction above a threshold is a positive."""

    _cells: tuple[str, ...] = _CELLS
    true_positives: Total
    false_positives: Total
    true_negatives: Total
    false_negatives: Total

    def _make_totals(self, *shape: int) -> None:
        for cell in self._cells:
            setattr(self, cell, self.add_variable(shape, name=cell))

    def _count(self, labels: Tensor, scores: Tensor, weights: Any, thresholds: Any) -> None:
        actual = as_float(ops.not_equal(labels, 0.0))
        sides = (
            (actual, "true_positives", "false_negatives"),
            (1.0 - actual, "false_positives", "true_negatives"),
        )
        for members, if_above, if_below in sides:
            if weights is not None:
                members = members * weights_for(members, weights)
            above, everything = self._sums(scores, spread(members, scores), as_float(thresholds))
            if if_above in self._cells:
                getattr(self, if_above).assign_add(above)
            if if_below in self._cells:
                getattr(self, if_below).assign_add(everything - above)

    def _sums(self, scores: Tensor, weights: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        """The weight above each threshold, and the whole weight."""
        above = apply("sum_above", scores, weights, thresholds, shape=thresholds.shape)
        return above, ops.sum(weights)

    def _precision(self) -> Any:
        return ratio(self.true_positives, self.true_positives + self.false_positives)

    def _recall(self) -> Any:
        return ratio(self.true_positives, self.true_positives + self.false_negatives)


class _AtThresholds(_Confusion):
    """Gives a number for one threshold, and an array for several."""

    def __init__(
        self, thresholds: _Thresholds = None, name: str | None = None, dtype: str | None = None
    ) -> None:
        super().__init__(dtype, name)
        self._given_thresholds = thresholds
        listed = np.atleast_1d(0.5 if thresholds is None else thresholds)
        self.thresholds = [number_in_range("thresholds", each, 1) for each in listed.tolist()]
        self._make_totals(len(self.thresholds))

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        self._count(*aligned(y_true, y_pred), sample_weight, self.thresholds)

    def result(self) -> Any:
        values = self._at_each_threshold()
        return score(values[0] if len(values) == 1 else values)

    def get_config(self) -> Config:
        return super().get_config() | {"thresholds": self._given_thresholds}

    def _at_each_threshold(self) -> Any:
        return self.variables[0].read()


class TruePositives(_AtThresholds):
    _cells, _direction = ("true_positives",), "up"


class TrueNegatives(_AtThresholds):
    _cells, _direction = ("true_negatives",), "up"


class FalsePositives(_AtThresholds):
    _cells, _direction = ("false_positives",), "down"


class FalseNegatives(_AtThresholds):
    _cells, _direction = ("false_negatives",), "down"


class _Rate(_AtThresholds):
    _direction = "up"

    def __init__(
        self,
        thresholds: _Thresholds = None,
        top_k: int | None = None,
        class_id: int | None = None,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(thresholds, name, dtype)
        self.top_k = None if top_k is None else whole_number("top_k", top_k)
        self.class_id = None if class_id is None else whole_number("class_id", class_id, 0)
        if top_k and thresholds is None:
            self.thresholds = [_LOWEST]

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        labels, scores = aligned(y_true, y_pred)
        if self.top_k:
            _, best = ops.top_k(scores, self.top_k)
            chosen = ops.sum(ops.one_hot(best, ops.shape(scores)[-1]), axis=-2)
            scores = ops.where(chosen > 0, scores, _LOWEST)
        if self.class_id is not None:
            if scores.ndim < 2 or self.class_id >= (scores.shape[-1] or np.inf):
                raise InvalidArgumentError(
                    f"`class_id` is {self.class_id}, but the predictions have shape {scores.shape}",
                    "Name one of the columns of their last axis.",
                )
            labels, scores = labels[..., self.class_id], scores[..., self.class_id]
        self._count(labels, scores, sample_weight, self.thresholds)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("top_k", "class_id")


class Precision(_Rate):
    _cells = ("true_positives", "false_positives")

    def _at_each_threshold(self) -> Any:
        return self._precision()


class Recall(_Rate):
    _cells = ("true_positives", "false_negatives")

    def _at_each_threshold(self) -> Any:
        return self._recall()


class AUC(_Confusion):
    """The area under the ROC or precision-recall curve, from its points at some thresholds."""

    _direction = "up"

    def __init__(
        self,
        num_thresholds: int = 200,
        curve: str = "ROC",
        summation_method: str = "interpolation",
        name: str | None = None,
        dtype: str | None = None,
        thresholds: Sequence[float] | None = None,
        multi_label: bool = False,
        num_labels: int | None = None,
        label_weights: Sequence[float] | None = None,
        from_logits: bool = False,
    ) -> None:
        super().__init__(dtype, name)
        self.curve, self.summation_method = str(curve).upper(), str(summation_method).lower()
        choose("curve", self.curve, dict.fromkeys(("ROC", "PR")))
        heights = {"interpolation": "mean", "minoring": "min", "majoring": "max"}
        self._height = choose("summation_method", self.summation_method, heights)
        self._given_thresholds = None
        inner = np.linspace(0, 1, whole_number("num_thresholds", num_thresholds, 2))[1:-1].tolist()
        if thresholds is not None:
            inner = sorted(number_in_range("thresholds", each, 1) for each in thresholds)
            self._given_thresholds = inner
        self.thresholds = [-EPSILON, *inner, 1 + EPSILON]
        self.num_thresholds = len(self.thresholds)
        if num_labels and not multi_label:
            raise InvalidArgumentError("`num_labels` is given without `multi_label`", "Give both.")
        self.multi_label, self.num_labels, self.from_logits = multi_label, num_labels, from_logits
        self.label_weights = None if label_weights is None else list(map(float, label_weights))
        if num_labels:
            self._make_totals(self.num_thresholds, num_labels)
        elif not multi_label:
            self._make_totals(self.num_thresholds)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        labels, scores = aligned(y_true, y_pred)
        weights = sample_weight
        if self.multi_label:
            _, _, width = columns(self, labels, scores)
            if not self.variables:
                self._make_totals(self.num_thresholds, width)
        elif self.label_weights:
            weights = spread(weights_for(scores, 1.0 if weights is None else weights), scores)
            weights = weights * as_float(self.label_weights)
        scores = ops.sigmoid(scores) if self.from_logits else ops.clip(scores, 0.0, 1.0)
        self._count(labels, scores, weights, self.thresholds)

    def result(self) -> Any:
        if not self.variables:
            return score(0)
        x, y = self._recall(), self._precision()
        if self.curve == "ROC":
            x, y = ratio(self.false_positives, self.false_positives + self.true_negatives), x
        math = arithmetic()
        heights = getattr(math, self._height)(math.stack([y[:-1], y[1:]]), axis=0)
        if (self.curve, self.summation_method) == ("PR", "interpolation"):
            heights = self._mean_precisions()
        areas = math.sum((x[:-1] - x[1:]) * heights, axis=0)
        return score(math.average(areas, weights=self.label_weights) if self.multi_label else areas)

    def get_config(self) -> Config:
        names = ("num_thresholds", "curve", "summation_method", "multi_label", "num_labels")
        config = super().get_config() | self._settings(*names, "label_weights", "from_logits")
        given = self._given_thresholds
        return config if given is None else config | {"thresholds": given}

    def _sums(self, scores: Tensor, weights: Tensor, thresholds: Tensor) -> tuple[Tensor, Tensor]:
        if not self.multi_label:
            return super()._sums(scores, weights, thresholds)
        is_above = ops.expand_dims(scores, 1) > ops.expand_dims(thresholds, -1)
        above = ops.where(is_above, ops.expand_dims(weights, 1), 0.0)
        return ops.sum(above, axis=0), ops.sum(weights, axis=0)

    def _mean_precisions(self) -> Any:
        """Between two thresholds the hits are linear in the positives; precision is not."""
        math, hits = arithmetic(), self.true_positives.read()
        positives = hits + self.false_positives.read()
        new_hits = hits[:-1] - hits[1:]
        slope = ratio(new_hits, positives[:-1] - positives[1:])
        offset = hits[1:] - slope * positives[1:]
        growth = math.log(math.maximum(ratio(positives[:-1], positives[1:]), 1))
        return slope * (1 + ratio(offset * growth, new_hits))


class FBetaScore(_Confusion):
    """For each class, or averaged. Without a threshold the highest score is the prediction."""

    _cells, _direction = ("true_positives", "false_positives", "false_negatives"), "up"

    def __init__(
        self,
        average: str | None = None,
        beta: float = 1.0,
        threshold: float | None = None,
        name: str | None = "fbeta_score",
        dtype: str | None = None,
    ) -> None:
        super().__init__(dtype, name)
        if average is not None:
            choose("average", average, dict.fromkeys(("micro", "macro", "weighted")))
        self.average, self.beta = average, positive_number("beta", beta)
        self.threshold = None if threshold is None else number_in_range("threshold", threshold, 1)

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        actual, scores, width = columns(self, y_true, y_pred)
        if not self.variables:
            self._make_totals(width)
        if self.threshold is None:
            is_best = scores >= ops.max(scores, axis=-1, keepdims=True)
            chosen = as_float(ops.logical_and(is_best, ops.abs(scores) > 1e-9))
        else:
            chosen = as_float(scores > self.threshold)
        hits = chosen * actual
        for total, terms in zip(self.variables, (hits, chosen - hits, actual - hits)):
            weighted = terms if sample_weight is None else terms * weights_for(terms, sample_weight)
            total.assign_add(ops.sum(weighted, axis=0))

    def result(self) -> Any:
        if not self.variables:
            return score(0)
        math, counts = arithmetic(), [total.read() for total in self.variables]
        hits, false_alarms, misses = map(math.sum, counts) if self.average == "micro" else counts
        share = self.beta**2 / (1 + self.beta**2)
        scores = ratio(hits, hits + share * misses + (1 - share) * false_alarms)
        if self.average == "weighted":
            return score(weighted_mean(scores, hits + misses))
        return score(math.mean(scores) if self.average else scores)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("average", "beta", "threshold")


class F1Score(FBetaScore):
    def __init__(
        self,
        average: str | None = None,
        threshold: float | None = None,
        name: str | None = "f1_score",
        dtype: str | None = None,
    ) -> None:
        super().__init__(average, 1.0, threshold, name, dtype)

    def get_config(self) -> Config:
        return {key: value for key, value in super().get_config().items() if key != "beta"}
