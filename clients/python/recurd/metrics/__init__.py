"""Metrics, as classes and as functions. They work in `compile`, and on arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from recurd import losses
from recurd._arguments import missing_name
from recurd._serialization import CustomObjects, by_name, resolve, serialize
from recurd._serialization import deserialize as _deserialize
from recurd.losses import (
    binary_crossentropy,
    categorical_crossentropy,
    mean_absolute_error,
    mean_absolute_percentage_error,
    mean_squared_error,
    mean_squared_logarithmic_error,
    sparse_categorical_crossentropy,
)
from recurd.metrics._accuracy import (
    Accuracy,
    BinaryAccuracy,
    CategoricalAccuracy,
    SparseCategoricalAccuracy,
    SparseTopKCategoricalAccuracy,
    TopKCategoricalAccuracy,
    binary_accuracy,
    categorical_accuracy,
    sparse_categorical_accuracy,
    sparse_top_k_categorical_accuracy,
    top_k_categorical_accuracy,
)
from recurd.metrics._base import Metric
from recurd.metrics._confusion import (
    AUC,
    F1Score,
    FalseNegatives,
    FalsePositives,
    FBetaScore,
    Precision,
    Recall,
    TrueNegatives,
    TruePositives,
)
from recurd.metrics._errors import (
    BinaryCrossentropy,
    CategoricalCrossentropy,
    CategoricalHinge,
    CosineSimilarity,
    Hinge,
    KLDivergence,
    LogCoshError,
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    MeanSquaredLogarithmicError,
    Poisson,
    R2Score,
    SparseCategoricalCrossentropy,
    SquaredHinge,
)
from recurd.metrics._means import Mean, MeanMetricWrapper, RootMeanSquaredError, Sum

__all__ = [
    "AUC",
    "Accuracy",
    "BinaryAccuracy",
    "BinaryCrossentropy",
    "CategoricalAccuracy",
    "CategoricalCrossentropy",
    "CategoricalHinge",
    "CosineSimilarity",
    "F1Score",
    "FBetaScore",
    "FalseNegatives",
    "FalsePositives",
    "Hinge",
    "KLDivergence",
    "LogCoshError",
    "Mean",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanMetricWrapper",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Metric",
    "Poisson",
    "Precision",
    "R2Score",
    "Recall",
    "RootMeanSquaredError",
    "SparseCategoricalAccuracy",
    "SparseCategoricalCrossentropy",
    "SparseTopKCategoricalAccuracy",
    "SquaredHinge",
    "Sum",
    "TopKCategoricalAccuracy",
    "TrueNegatives",
    "TruePositives",
    "binary_accuracy",
    "binary_crossentropy",
    "categorical_accuracy",
    "categorical_crossentropy",
    "deserialize",
    "get",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "serialize",
    "sparse_categorical_accuracy",
    "sparse_categorical_crossentropy",
    "sparse_top_k_categorical_accuracy",
    "top_k_categorical_accuracy",
]

mse = MSE = mean_squared_error
mae = MAE = mean_absolute_error
mape = MAPE = mean_absolute_percentage_error
msle = MSLE = mean_squared_logarithmic_error

_FUNCTIONS = {name: each for name, each in losses._BUILTINS.items() if name.islower()} | {
    name: globals()[name] for name in __all__ if name.endswith("accuracy")
}
_ABBREVIATIONS = {
    "bce": BinaryCrossentropy,
    "mae": MeanAbsoluteError,
    "mape": MeanAbsolutePercentageError,
    "mse": MeanSquaredError,
    "msle": MeanSquaredLogarithmicError,
}
_BUILTINS = (
    _FUNCTIONS
    | by_name(*(globals()[name] for name in __all__ if name[0].isupper() and name != "Metric"))
    | _ABBREVIATIONS
    | {name.upper(): each for name, each in _ABBREVIATIONS.items()}
)
del _BUILTINS["mean_metric_wrapper"]


def get(identifier: Any) -> Any:
    return resolve(identifier, _BUILTINS, "metric")


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Any:
    return _deserialize(config, _BUILTINS, "metric", custom_objects)


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__, "Write it as a function or a Metric, with recurd.ops.")
