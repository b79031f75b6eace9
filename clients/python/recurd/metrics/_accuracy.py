"""The kinds of accuracy. The functions give 1 for each hit and 0 for each miss."""

from __future__ import annotations

from typing import Any

from recurd import ops
from recurd._arguments import refuse_unsupported, whole_number
from recurd._serialization import Config
from recurd._tracer.tensor import Tensor
from recurd.losses._shapes import aligned, class_ids
from recurd.metrics._means import FunctionMean
from recurd.ops._core import as_float


def binary_accuracy(y_true: Any, y_pred: Any, threshold: float = 0.5) -> Tensor:
    """As in Keras, the threshold applies to the predictions as they are, even to logits."""
    targets, predictions = aligned(y_true, y_pred)
    return as_float(ops.equal(targets, as_float(predictions > threshold)))


def sparse_categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    scores = as_float(y_pred)
    return as_float(ops.equal(class_ids(y_true, scores), ops.argmax(scores, axis=-1)))


def categorical_accuracy(y_true: Any, y_pred: Any) -> Tensor:
    targets, scores = aligned(y_true, y_pred)
    return sparse_categorical_accuracy(ops.argmax(targets, axis=-1), scores)


def sparse_top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Tensor:
    scores = as_float(y_pred)
    return as_float(ops.in_top_k(class_ids(y_true, scores), scores, k))


def top_k_categorical_accuracy(y_true: Any, y_pred: Any, k: int = 5) -> Tensor:
    targets, scores = aligned(y_true, y_pred)
    return sparse_top_k_categorical_accuracy(ops.argmax(targets, axis=-1), scores, k)


def kind_of_classes(y_true: Tensor, y_pred: Tensor) -> str:
    """Which accuracy or crossentropy suits these shapes."""
    if y_pred.ndim < 2 or y_pred.shape[-1] == 1:
        return "binary"
    is_sparse = y_true.ndim < y_pred.ndim or y_true.shape[-1] == 1
    return "sparse_categorical" if is_sparse else "categorical"


class _Accuracy(FunctionMean):
    _direction = "up"


class SuitableAccuracy(_Accuracy):
    """What "accuracy" means in `compile`."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        kind = kind_of_classes(y_true, y_pred)
        if kind == "binary":
            return binary_accuracy(y_true, y_pred)
        function = categorical_accuracy if kind == "categorical" else sparse_categorical_accuracy
        return function(y_true, y_pred)


class Accuracy(_Accuracy):
    """How often the predictions equal the targets exactly."""

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.equal(*aligned(y_true, y_pred))


class BinaryAccuracy(_Accuracy):
    def __init__(
        self, name: str | None = None, dtype: str | None = None, threshold: float = 0.5
    ) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold

    def get_config(self) -> Config:
        return super().get_config() | self._settings("threshold")

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return binary_accuracy(y_true, y_pred, self.threshold)


class CategoricalAccuracy(_Accuracy):
    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return categorical_accuracy(y_true, y_pred)


class SparseCategoricalAccuracy(_Accuracy):
    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return sparse_categorical_accuracy(y_true, y_pred)


class TopKCategoricalAccuracy(_Accuracy):
    def __init__(
        self, k: int = 5, name: str | None = None, dtype: str | None = None, **unsupported: object
    ) -> None:
        refuse_unsupported(type(self).__name__, unsupported, from_sorted_ids=False)
        super().__init__(name, dtype)
        self.k = whole_number("k", k)

    def get_config(self) -> Config:
        return super().get_config() | self._settings("k")

    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return top_k_categorical_accuracy(y_true, y_pred, self.k)


class SparseTopKCategoricalAccuracy(TopKCategoricalAccuracy):
    def _values(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return sparse_top_k_categorical_accuracy(y_true, y_pred, self.k)
