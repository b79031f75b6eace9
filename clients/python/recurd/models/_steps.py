"""The graphs of one step of training, evaluation and prediction, and the logs that they give."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recurd import ops
from recurd._tracer.context import name_scope
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import Tensor, TensorSpec
from recurd._tracer.trace import Trace, gradients
from recurd._types import Shape
from recurd.errors import Error, InvalidArgumentError, UnsupportedError
from recurd.metrics._base import Total, named_result, trace_result, trace_update
from recurd.models._interface import Network, Step, Totals
from recurd.models._objective import Measure, Objective, Plan
from recurd.ops._core import as_float

__all__ = ["Objective", "predict_step", "test_step", "train_step"]


class _Reading(NamedTuple):
    """Which of a graph's outputs is added to a metric's total. None stands for 1."""

    total: Total
    output: int | None
    per_row: bool

    def amount(self, totals: Totals) -> Any:
        if self.output is None:
            return totals.rows
        return totals.means[self.output] * totals.rows if self.per_row else totals.sums[self.output]


class _Extra(NamedTuple):
    """An input after the features: the targets or the sample weights of an output."""

    role: str
    output: int
    dtype: str


def train_step(network: Network, objective: Objective, weight_ranks: Sequence[int]) -> Step:
    """Its inputs are the features, the targets, and the sample weights whose rank is not 0."""
    return _ScoredStep(network, objective, weight_ranks, trains=True).step()


def test_step(network: Network, objective: Objective, weight_ranks: Sequence[int]) -> Step:
    return _ScoredStep(network, objective, weight_ranks, trains=False).step()


def predict_step(network: Network, training: bool = False) -> Step:
    def build(specs: Sequence[TensorSpec]) -> Graph:
        with Trace() as trace:
            outputs = network._forward([trace.input(spec) for spec in specs], training)
        return trace.finish(outputs)

    graph = partial(
        network.graphs.get,
        ("predict", training),
        _feature_specs(network),
        build=build,
        roots=network._traced_objects,
    )
    return Step(graph, lambda totals: {})


def _feature_specs(network: Network) -> list[TensorSpec]:
    return [
        TensorSpec((None, *spec.shape[1:]), np.dtype(spec.dtype).name, spec.name)
        for spec in network._input_specs()
    ]


class _ScoredStep:
    """Its graph's outputs are the losses, and then what it adds to the metrics' totals."""

    def __init__(
        self, network: Network, objective: Objective, weight_ranks: Sequence[int], trains: bool
    ) -> None:
        self._network, self._objective, self._trains = network, objective, trains
        self._plan = objective.plan(network)
        self._features = _feature_specs(network)
        self._output_shapes = network._output_shapes([spec.shape for spec in self._features])
        targets = objective.target_specs(network, self._output_shapes)
        self._extras = [
            *(_Extra("y", i, np.dtype(each.dtype).name) for i, each in enumerate(targets) if each),
            *(_Extra("weights", i, "float32") for i, rank in enumerate(weight_ranks) if rank),
        ]
        self._key: Hashable = (trains, *self._extras)

    def step(self) -> Step:
        return Step(self._graph, self._logs, self._traced_logs)

    def _graph(self, shapes: Sequence[tuple[int, ...]]) -> Graph:
        count = len(self._features)
        forms = tuple(
            _form(shape, self._output_shapes[extra.output])
            for extra, shape in zip(self._extras, shapes[count:])
        )
        key = (self._key, forms, self._trains and self._objective.optimizer.graph_key())
        build = partial(self._build, forms)
        return self._network.graphs.get(
            key, self._features, shapes[:count], build, self._network._traced_objects
        )

    def _build(self, forms: Sequence[Shape], features: Sequence[TensorSpec]) -> Graph:
        network, optimizer = self._network, self._objective.optimizer
        with Trace(step=optimizer.iterations if self._trains else None) as trace:
            outputs = network._forward([trace.input(spec) for spec in features], self._trains)
            given = {}
            for (role, index, dtype), form in zip(self._extras, forms):
                lengths = outputs[index].shape
                shape = tuple(length or lengths[axis] for axis, length in enumerate(form))
                name = f"{role}/{self._plan.output_names[index]}" if len(outputs) > 1 else role
                given[role, index] = trace.input(TensorSpec(shape, dtype, name))

            def arguments(index: int, is_weighted: bool = True) -> tuple[Tensor, Tensor, Any]:
                weights = given.get(("weights", index)) if is_weighted else None
                return given["y", index], outputs[index], weights

            with trace.scope("loss"):
                parts = {
                    index: ops.convert_to_tensor(loss(*arguments(index)))
                    for index, loss in enumerate(self._plan.losses)
                    if loss
                }
                total = _total_loss(network, self._plan, parts)
            scores = [total, *(parts.values() if len(parts) > 1 else ())]
            readings = []
            for measure in self._plan.measures:
                with trace.scope(measure.name):
                    inputs = arguments(measure.output, measure.is_weighted)
                    readings.append(_measure(measure, inputs, scores))
            if self._trains:
                weights = _trainable_weights(network)
                optimizer.apply(gradients(total, weights), weights)
        self._objective.readings[self._key] = readings
        return trace.finish(scores)

    def _logs(self, totals: Totals) -> dict[str, Any]:
        logs: dict[str, Any] = dict(zip(self._plan.loss_names, map(float, totals.means)))
        for measure, readings in zip(self._plan.measures, self._objective.readings[self._key]):
            measure.metric.reset_state()
            for reading in readings:
                reading.total.assign_add(reading.amount(totals))
            for name, value in named_result(measure.metric, measure.name).items():
                array = np.array(value)
                logs[name] = array if array.ndim else float(array)
        return logs

    def _traced_logs(self, totals: Totals) -> dict[str, Tensor]:
        logs = dict(zip(self._plan.loss_names, map(as_float, totals.means)))
        for measure, readings in zip(self._plan.measures, self._objective.readings[self._key]):
            additions: dict[Total, Tensor] = {}
            for reading in readings:
                additions[reading.total] = additions.get(reading.total, 0) + reading.amount(totals)
            logs |= _traced_scores(measure, additions)
        return logs


def _traced_scores(measure: Measure, additions: dict[Total, Tensor]) -> dict[str, Tensor]:
    try:
        with name_scope(measure.name):
            return trace_result(measure.metric, measure.name, additions)
    except Exception as failure:
        cause = failure.cause if isinstance(failure, Error) else repr(failure)
        raise UnsupportedError(
            f"The metric {measure.name} cannot be computed in a job: {cause}",
            "Write its `result` with recurd.ops, or compile without it.",
        ) from failure


def _form(shape: tuple[int, ...], output: Shape) -> Shape:
    """`shape`, left free where the output is. An axis of length 1 may be there to broadcast."""
    free = {axis for axis, length in enumerate(output) if length is None}
    rest = (None if axis in free and n > 1 else n for axis, n in enumerate(shape[1:], 1))
    return (None, *rest)


def _total_loss(network: Network, plan: Plan, parts: dict[int, Tensor]) -> Tensor:
    terms = [
        part if plan.loss_weights[index] == 1 else part * plan.loss_weights[index]
        for index, part in parts.items()
    ]
    terms += [ops.sum(penalty) if penalty.ndim else penalty for penalty in network.losses]
    if not terms:
        raise InvalidArgumentError(f"{network.name} has no loss", "Give compile a `loss`.")
    return sum(terms[1:], terms[0])


def _measure(
    measure: Measure, inputs: tuple[Tensor, Tensor, Any], scores: list[Tensor]
) -> list[_Reading]:
    """Adds the metric's amounts to `scores`, and says where they are."""
    readings = []
    for total, amount, per_row in trace_update(measure.metric, *inputs):
        readings.append(_Reading(total, None if amount is None else len(scores), per_row))
        scores += [] if amount is None else [amount]
    if not readings:
        raise InvalidArgumentError(
            f"The update_state of the metric {measure.name} adds to none of its variables",
            "It is traced once, not run for each batch: use add_variable and assign_add.",
        )
    return readings


def _trainable_weights(network: Network) -> list[Any]:
    if not network.trainable_weights:
        remedy = "Add a layer that has."
        if any(each.made_trainable for each in network.weights):
            remedy = (
                "They are frozen, and `trainable` counts as it is now, not as it was at compile. "
                "Set it to True before training this model; for a GAN's discriminator, set it "
                "to False again before each step of the combined model."
            )
        raise InvalidArgumentError(f"{network.name} has no trainable weights", remedy)
    return network.trainable_weights
