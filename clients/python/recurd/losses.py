"""Loss functions, each the mean over a batch's positions."""

from __future__ import annotations

import warnings
from typing import Callable

from recurd._arguments import choose, refuse_unsupported
from recurd._graph import GraphBuilder, Symbol

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
    "get",
]

_EPSILON = 1e-7


class Loss:
    # Whether a target is a class's number, rather than one value for each output.
    takes_class_ids = False

    def __init__(self, *, name: str | None = None, **unsupported: object) -> None:
        refuse_unsupported(
            type(self).__name__, unsupported, reduction="sum_over_batch_size", dtype=None
        )
        self.name = name or type(self).__name__

    def lower(self, graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
        """The terms whose mean is the loss."""
        raise NotImplementedError


class MeanSquaredError(Loss):
    def lower(self, graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
        return graph.apply("mse", predictions, targets)


class MeanAbsoluteError(Loss):
    def lower(self, graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
        return graph.apply("abs", graph.apply("subtract", predictions, targets))


class _Crossentropy(Loss):
    _operation: str

    def __init__(
        self, from_logits: bool = False, *, name: str | None = None, **unsupported: object
    ) -> None:
        refuse_unsupported(
            type(self).__name__,
            unsupported,
            label_smoothing=0.0,
            axis=-1,
            ignore_class=None,
            reduction="sum_over_batch_size",
            dtype=None,
        )
        super().__init__(name=name)
        self.from_logits = from_logits

    def lower(self, graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
        if predictions.logits and self.from_logits:
            warnings.warn(
                f"{self.name} has from_logits=True, but the model ends in a softmax or sigmoid. "
                "As in Keras, the loss is taken from the values before that activation.",
                stacklevel=2,
            )
        if predictions.logits or self.from_logits:
            return graph.apply(self._operation, predictions.logits or predictions, targets)
        return self._lower_probabilities(graph, targets, predictions)

    def _lower_probabilities(self, graph: GraphBuilder, targets: Symbol, p: Symbol) -> Symbol:
        raise NotImplementedError


def _clip(graph: GraphBuilder, probabilities: Symbol) -> Symbol:
    return graph.apply("clip", probabilities, min=_EPSILON, max=1 - _EPSILON)


def _weighted_log(graph: GraphBuilder, weights: Symbol, x: Symbol) -> Symbol:
    return graph.apply("multiply", weights, graph.apply("log", x))


class BinaryCrossentropy(_Crossentropy):
    _operation = "sigmoid_crossentropy"

    def _lower_probabilities(self, graph: GraphBuilder, targets: Symbol, p: Symbol) -> Symbol:
        p, one = _clip(graph, p), graph.constant(1)
        if_true = _weighted_log(graph, targets, p)
        if_false = _weighted_log(
            graph, graph.apply("subtract", one, targets), graph.apply("subtract", one, p)
        )
        return graph.apply("negative", graph.apply("add", if_true, if_false))


class CategoricalCrossentropy(_Crossentropy):
    _operation = "softmax_crossentropy"

    def _lower_probabilities(self, graph: GraphBuilder, targets: Symbol, p: Symbol) -> Symbol:
        p = graph.apply("divide", p, graph.apply("sum", p, axes=[-1], keepdims=1))
        terms = _weighted_log(graph, targets, _clip(graph, p))
        return graph.apply("negative", graph.apply("sum", terms, axes=[-1]))


class SparseCategoricalCrossentropy(_Crossentropy):
    takes_class_ids = True
    _operation = "sparse_softmax_crossentropy"

    def _lower_probabilities(self, graph: GraphBuilder, targets: Symbol, p: Symbol) -> Symbol:
        return graph.apply(self._operation, graph.apply("log", _clip(graph, p)), targets)


_BY_NAME: dict[str, Callable[[], Loss]] = {
    "mean_squared_error": MeanSquaredError,
    "mse": MeanSquaredError,
    "MSE": MeanSquaredError,
    "mean_absolute_error": MeanAbsoluteError,
    "mae": MeanAbsoluteError,
    "MAE": MeanAbsoluteError,
    "binary_crossentropy": BinaryCrossentropy,
    "categorical_crossentropy": CategoricalCrossentropy,
    "sparse_categorical_crossentropy": SparseCategoricalCrossentropy,
}


def get(identifier: str | Loss | None) -> Loss:
    return identifier if isinstance(identifier, Loss) else choose("loss", identifier, _BY_NAME)()
