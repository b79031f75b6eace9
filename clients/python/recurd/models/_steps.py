"""The graphs of one step of training, evaluation and prediction."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from recurd import losses, optimizers
from recurd._arguments import refuse_unsupported
from recurd._graph import GraphBuilder, Symbol
from recurd._metrics import Metric
from recurd._types import FLOAT32, INT32, Shape
from recurd.errors import InvalidArgumentError
from recurd.models._interface import Network, Spec, Step, Totals
from recurd.v1 import graph_pb2


class Objective:
    """What `compile` was given."""

    def __init__(
        self, optimizer: Any, loss: Any, loss_weights: Any, metrics: Any, weighted_metrics: Any
    ) -> None:
        given = {"loss_weights": loss_weights, "weighted_metrics": weighted_metrics}
        refuse_unsupported("compile", given, loss_weights=None, weighted_metrics=None)
        if not isinstance(metrics, (list, tuple, type(None))):
            raise InvalidArgumentError(f"`metrics` is {metrics!r}", "Give a list of names.")
        self.optimizer, self.loss = optimizers.get(optimizer), losses.get(loss)
        self.metrics = [Metric(name, self.loss) for name in dict.fromkeys(metrics or ())]

    def attach(self, network: Network, previous: Objective | None) -> None:
        """Takes the place of the network's previous objective."""
        self.optimizer.join(network._workspace)
        if previous and previous.optimizer is not self.optimizer:
            previous.optimizer.retire()
        network._workspace.forget_graphs()

    def metrics_names(self, network: Network) -> list[str]:
        return ["loss", *(metric.name for metric in self.metrics)]

    def target_specs(self, network: Network, output_shapes: Sequence[Shape]) -> list[Spec | None]:
        """The targets for outputs of these shapes; None for an output that needs none."""
        [shape] = output_shapes
        if self.loss.takes_class_ids:
            return [Spec("y", INT32, shape[:-1], shape[-1])]
        return [Spec("y", FLOAT32, shape)]


def train_step(network: Network, objective: Objective, weight_ranks: Sequence[int]) -> Step:
    """Its inputs are the features, the targets, and the sample weights whose rank is not 0."""
    key = ("train", *(weight.path for weight in network.trainable_weights))
    logs = partial(_logs, objective.metrics_names(network))
    return Step(key, partial(_training_graph, network, objective), logs)


def test_step(network: Network, objective: Objective, weight_ranks: Sequence[int]) -> Step:
    logs = partial(_logs, objective.metrics_names(network))
    return Step("evaluate", partial(_evaluation_graph, network, objective), logs)


def predict_step(network: Network, training: bool = False) -> Step:
    return Step("predict", partial(_prediction_graph, network), partial(_logs, ()))


def _logs(names: Sequence[str], totals: Totals) -> dict[str, float]:
    return {name: float(mean) for name, mean in zip(names, totals.means)}


def _training_graph(network: Network, objective: Objective) -> graph_pb2.Graph:
    if not network.trainable_weights:
        raise InvalidArgumentError(
            f"{network.name} has no trainable weights", "Add a layer that has, or unfreeze one."
        )
    graph = GraphBuilder(training_step=objective.optimizer.iterations)
    scores = _lower_scores(network, objective, graph)
    with graph.scope("optimizer"):
        objective.optimizer.lower(graph, scores[0], network.trainable_weights)
    return graph.finish(scores)


def _evaluation_graph(network: Network, objective: Objective) -> graph_pb2.Graph:
    graph = GraphBuilder()
    return graph.finish(_lower_scores(network, objective, graph))


def _prediction_graph(network: Network) -> graph_pb2.Graph:
    graph = GraphBuilder()
    return graph.finish(_lower_predictions(network, graph))


def _declare(graph: GraphBuilder, spec: Spec) -> Symbol:
    return graph.input(spec.name, spec.dtype, (None, *spec.shape[1:]))


def _lower_predictions(network: Network, graph: GraphBuilder) -> list[Symbol]:
    return network._lower_outputs(graph, [_declare(graph, spec) for spec in network._input_specs()])


def _lower_scores(network: Network, objective: Objective, graph: GraphBuilder) -> list[Symbol]:
    """One batch's loss and metrics."""
    [predictions] = _lower_predictions(network, graph)
    shapes = network._output_shapes([spec.shape for spec in network._input_specs()])
    [spec] = objective.target_specs(network, shapes)
    assert spec
    targets = _declare(graph, spec)
    with graph.scope("loss"):
        scores = [graph.apply("mean", objective.loss.lower(graph, targets, predictions))]
    for metric in objective.metrics:
        with graph.scope(metric.name):
            terms = metric.lower(graph, targets, predictions, shapes[0][-1])
            scores.append(graph.apply("mean", terms))
    return scores
