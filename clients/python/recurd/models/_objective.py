"""What `compile` was given, arranged by output and named as Keras names it in logs."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from recurd import losses, metrics, optimizers
from recurd._arguments import number_in_range
from recurd._serialization import Config, CustomObjects, serialize
from recurd._tracer.tensor import Tensor
from recurd._types import FLOAT32, INT32, Shape
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.losses._base import FunctionLoss, Loss
from recurd.losses._classes import BuiltinLoss
from recurd.metrics._accuracy import SuitableAccuracy, kind_of_classes
from recurd.models._interface import Network, Spec

_CLASS_OF_FUNCTION = {
    each.function: each for each in vars(losses).values() if hasattr(each, "function")
}


class Measure(NamedTuple):
    name: str
    metric: metrics.Metric
    output: int
    is_weighted: bool


class Plan(NamedTuple):
    """`losses` and `loss_weights` have an entry for each output."""

    output_names: Sequence[str]
    losses: Sequence[Loss | None]
    loss_weights: Sequence[float]
    measures: Sequence[Measure]

    @property
    def loss_names(self) -> list[str]:
        """The total, and if it has several parts, each of them."""
        parts = [f"{name}_loss" for name, loss in zip(self.output_names, self.losses) if loss]
        return ["loss", *(parts if len(parts) > 1 else ())]

    def needs_targets(self, output: int) -> bool:
        return bool(self.losses[output]) or any(each.output == output for each in self.measures)


class Objective:
    def __init__(
        self, optimizer: Any, loss: Any, loss_weights: Any, metrics: Any, weighted_metrics: Any
    ) -> None:
        for name, given in (("metrics", metrics), ("weighted_metrics", weighted_metrics)):
            if given is not None and not isinstance(given, (list, tuple, Mapping)):
                raise InvalidArgumentError(f"`{name}` is {given!r}", "Give a list.")
        self.optimizer, self.loss = optimizers.get(optimizer), loss
        self._given = {
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
        }
        self._losses = _map(_loss, loss)
        self._loss_weights = _map(lambda each: number_in_range("loss_weights", each), loss_weights)
        self._metrics = [_map(_metric, metrics), _map(_metric, weighted_metrics)]
        self._plan: Plan | None = None
        # How the outputs of each traced step become logs.
        self.readings: dict[Hashable, Any] = {}

    def attach(self, network: Network, previous: Objective | None) -> None:
        """Takes the place of the network's previous objective."""
        if network._knows_inputs:
            self.plan(network)
        network.graphs.clear()

    def plan(self, network: Network) -> Plan:
        names = network._output_names()
        if self._plan is None or len(self._plan.output_names) != len(names):
            weights = _by_output("loss_weights", self._loss_weights, names)
            self._plan = Plan(
                names,
                _by_output("loss", self._losses, names),
                [1.0 if weight is None else weight for weight in weights],
                _measures(self._metrics, names),
            )
        return self._plan

    def traced_objects(self) -> list[object]:
        """The optimizer's other settings are in its `graph_key`."""
        losses, measures = (self._plan.losses, self._plan.measures) if self._plan else ((), ())
        return [self.optimizer._schedule, *losses, *(each.metric for each in measures)]

    def metrics(self, network: Network) -> list[metrics.Metric]:
        return [each.metric for each in self.plan(network).measures]

    def metrics_names(self, network: Network) -> list[str]:
        plan = self.plan(network)
        return plan.loss_names + [each.name for each in plan.measures]

    def rises(self, network: Network, name: str) -> bool | None:
        """Whether more is better for that log, if it is known."""
        plan = self.plan(network)
        directions = {each.name: each.metric._direction for each in plan.measures}
        directions.update(dict.fromkeys(plan.loss_names, "down"))
        direction = directions.get(name, directions.get(name.removeprefix("val_")))
        return None if direction is None else direction == "up"

    def target_specs(self, network: Network, output_shapes: Sequence[Shape]) -> list[Spec | None]:
        """The targets for outputs of these shapes; None for an output that needs none."""
        plan = self.plan(network)
        return [
            _target_spec(name, plan.losses[index], shape) if plan.needs_targets(index) else None
            for index, (name, shape) in enumerate(zip(plan.output_names, output_shapes))
        ]

    def get_config(self) -> Config:
        """Keras's compile configuration."""
        config: Config = serialize({"optimizer": self.optimizer} | self._given)
        return config | {"run_eagerly": False, "steps_per_execution": 1, "jit_compile": False}


def compile_arguments(config: Config, custom_objects: CustomObjects | None = None) -> Config:
    """The arguments of `compile` that a compile configuration stands for."""

    def restored(key: str, module: Any) -> Any:
        def restore(each: Any) -> Any:
            is_name = isinstance(each, str) and each not in (custom_objects or {})
            return each if is_name else module.deserialize(each, custom_objects)

        return _map(restore, config.get(key))

    return {
        "optimizer": restored("optimizer", optimizers),
        "loss": restored("loss", losses),
        "loss_weights": config.get("loss_weights"),
        "metrics": restored("metrics", metrics),
        "weighted_metrics": restored("weighted_metrics", metrics),
    }


def _map(function: Callable[[Any], Any], nest: Any) -> Any:
    if isinstance(nest, (list, tuple)):
        return [_map(function, each) for each in nest]
    if isinstance(nest, Mapping) and "class_name" not in nest:
        return {key: _map(function, each) for key, each in nest.items()}
    return None if nest is None else function(nest)


def _suitable_crossentropy(y_true: Tensor, y_pred: Tensor) -> Any:
    return getattr(losses, f"{kind_of_classes(y_true, y_pred)}_crossentropy")(y_true, y_pred)


def _loss(identifier: Any) -> Loss:
    is_vague = identifier in ("crossentropy", "ce")
    found = _suitable_crossentropy if is_vague else losses.get(identifier)
    if not isinstance(found, Loss):
        return _CLASS_OF_FUNCTION[found]() if found in _CLASS_OF_FUNCTION else FunctionLoss(found)
    if found.reduction in (None, "none"):
        raise UnsupportedError(
            f"`compile` needs one number from a loss, but {found.name} has no `reduction`",
            'Leave the argument out, or give "sum".',
        )
    return found


def _metric(identifier: Any) -> metrics.Metric:
    if isinstance(identifier, str) and identifier.lower() in ("accuracy", "acc"):
        return SuitableAccuracy(identifier)
    found = metrics.get(identifier)
    metric = found if isinstance(found, metrics.Metric) else metrics.MeanMetricWrapper(found)
    if isinstance(identifier, str):
        metric.name = identifier
    return metric


def _by_output(what: str, given: Any, names: Sequence[str]) -> list[Any]:
    if isinstance(given, dict):
        unknown = [key for key in given if key not in names]
        if unknown:
            raise InvalidArgumentError(
                f"`{what}` names {unknown[0]!r}, but the outputs are {', '.join(names)}",
                "Use the names of the output layers.",
            )
        return [given.get(name) for name in names]
    if not isinstance(given, list):
        return [given] * len(names)
    is_nested = what == "loss" and any(isinstance(each, (list, dict)) for each in given)
    if len(given) != len(names) or is_nested:
        raise InvalidArgumentError(
            f"`{what}` is a list of {len(given)}, but the outputs are {', '.join(names)}",
            "Give one entry for each output.",
        )
    return given


def _flat(nest: Any) -> list[Any]:
    if isinstance(nest, (list, dict)):
        members = nest.values() if isinstance(nest, dict) else nest
        return [leaf for each in members for leaf in _flat(each)]
    return [] if nest is None else [nest]


def _metrics_by_output(what: str, given: Any, names: Sequence[str]) -> list[list[Any]]:
    if len(names) == 1:
        return [_flat(given)]
    if isinstance(given, list) and len(given) != len(names) and _flat(given) == given:
        # Keras 2 applied a flat list to every output. Keras 3 refuses one of this length.
        return [given, *(copy.deepcopy(given) for _ in names[1:])]
    return [_flat(each) for each in _by_output(what, given, names)]


def _measures(plain_and_weighted: Sequence[Any], output_names: Sequence[str]) -> list[Measure]:
    found: dict[str, Measure] = {}
    for what, given in zip(("metrics", "weighted_metrics"), plain_and_weighted):
        is_weighted = what == "weighted_metrics"
        for output, chosen in enumerate(_metrics_by_output(what, given, output_names)):
            prefix = f"{output_names[output]}_" if len(output_names) > 1 else ""
            for metric in chosen:
                name = stem = prefix + metric.name
                if is_weighted and name in found:
                    name = stem = f"{prefix}weighted_{metric.name}"
                repeats = 0
                while name in found or name == "loss":
                    repeats += 1
                    name = f"{stem}_{repeats}"
                found[name] = Measure(name, metric, output, is_weighted)
    # With several outputs, Keras's evaluate lists the metrics by name.
    return [found[name] for name in (sorted(found) if len(output_names) > 1 else found)]


def _target_spec(name: str, loss: Loss | None, output_shape: Shape) -> Spec:
    if (type(loss).__call__, getattr(type(loss), "call", None)) != (
        Loss.__call__,
        BuiltinLoss.call,
    ):
        # Only a user's own code knows what it needs.
        return Spec(name, FLOAT32, ())
    if not isinstance(loss, losses.SparseCategoricalCrossentropy):
        return Spec(name, FLOAT32, output_shape)
    shape = list(output_shape)
    if loss.axis not in range(-len(shape), len(shape)):
        raise InvalidArgumentError(
            f"The loss's `axis` is {loss.axis!r}, but the output has shape {output_shape}",
            "Give the axis of the classes, usually -1.",
        )
    classes = shape.pop(loss.axis)
    return Spec(name, INT32, tuple(shape), classes, ignored=loss.ignore_class)
