"""Metrics. Each gives terms whose mean over the samples is reported."""

from __future__ import annotations

from typing import Callable

from recurd._arguments import choose
from recurd._graph import GraphBuilder, Symbol
from recurd.errors import InvalidArgumentError
from recurd.losses import Loss, MeanAbsoluteError, MeanSquaredError


def _binary_accuracy(graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
    # Keras compares with 0.5 even when the output is a logit.
    return graph.apply("equal", graph.apply("greater", predictions, graph.constant(0.5)), targets)


def _sparse_accuracy(graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
    chosen = graph.apply("cast", graph.apply("argmax", predictions), dtype="float32")
    return graph.apply("equal", chosen, graph.apply("cast", targets, dtype="float32"))


def _categorical_accuracy(graph: GraphBuilder, targets: Symbol, predictions: Symbol) -> Symbol:
    return _sparse_accuracy(graph, graph.apply("argmax", targets), predictions)


_Lowering = Callable[[GraphBuilder, Symbol, Symbol], Symbol]

# None stands for the kind of accuracy that suits the model.
_BY_NAME: dict[str, _Lowering | None] = {
    "accuracy": None,
    "acc": None,
    "binary_accuracy": _binary_accuracy,
    "categorical_accuracy": _categorical_accuracy,
    "sparse_categorical_accuracy": _sparse_accuracy,
    "mae": MeanAbsoluteError().lower,
    "mean_absolute_error": MeanAbsoluteError().lower,
    "mse": MeanSquaredError().lower,
    "mean_squared_error": MeanSquaredError().lower,
}


class Metric:
    def __init__(self, name: str, loss: Loss) -> None:
        self.name = name
        self._lowering = choose("metric", name, _BY_NAME)
        if self._lowering and (self._lowering is _sparse_accuracy) != loss.takes_class_ids:
            raise InvalidArgumentError(
                f"The metric {name!r} and the loss {loss.name} need different kinds of targets",
                'Use "accuracy", which suits either.',
            )
        if loss.takes_class_ids:
            self._lowering = _sparse_accuracy

    def lower(
        self, graph: GraphBuilder, targets: Symbol, predictions: Symbol, output_width: int | None
    ) -> Symbol:
        by_width = _binary_accuracy if output_width == 1 else _categorical_accuracy
        return (self._lowering or by_width)(graph, targets, predictions)
