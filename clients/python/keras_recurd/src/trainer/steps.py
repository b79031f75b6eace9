"""Traces a model's train_step, test_step and predict_step into graphs."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keras.src import tree

from keras_recurd.src.trainer.binding import Layout, leaves, nested
from keras_recurd.src.trainer.long_sums import compensate
from keras_recurd.src.trainer.network import Network
from keras_recurd.src.trainer.resets import zeroed_by_reset
from recurd import _ops as ops
from recurd._data.samples import Rule
from recurd._ops._core import as_float
from recurd._tracer.graph import Graph
from recurd._tracer.graph_cache import GraphCache
from recurd._tracer.tensor import Tensor, TensorSpec, in_order
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable
from recurd._training.ids import id_rules
from recurd.errors import InvalidArgumentError, UnsupportedError


class Traced(NamedTuple):
    """What a graph's inputs and outputs stand for.

    A prediction's outputs are the leaves of `outputs`. Those of the other steps are a loss for the
    daemon's own displays, the `logs` of the step, and then `final_logs`, if the metrics' results
    at the end of a pass are not simply the last step's logs.
    """

    rules: Mapping[int, Rule]
    outputs: Any = None
    logs: Sequence[str] = ()
    final_logs: Sequence[str] = ()
    # What resetting the metrics fills with zeros, if that is all it does.
    zeroed: Sequence[Variable] | None = None


_traced: weakref.WeakKeyDictionary[Graph, Traced] = weakref.WeakKeyDictionary()


def traced(graph: Graph) -> Traced:
    return _traced[graph]


class Step:
    """`mode` is "train", "test" or "predict". `is_long` says so of the pass that it is for."""

    def __init__(self, network: Network, mode: str, layout: Layout, is_long: bool = False) -> None:
        if network.overrides(maker := f"make_{mode}_function"):
            raise UnsupportedError(
                f"{network.name} overrides `{maker}`, but its steps run on the daemon",
                f"Move that code to `{mode}_step`, or to a callback.",
            )
        self._network, self._mode, self._layout = network, mode, layout
        self._is_long = is_long
        self._specs = [
            TensorSpec((), leaf.dtype, leaf.name)
            for leaf in leaves(layout)
            for _ in range(leaf.columns)
        ]
        self._graphs: GraphCache = network.model._step_graphs
        # Of the graph that it last gave.
        self.traced = Traced({})

    def graph(self, shapes: Sequence[tuple[int, ...]]) -> Graph:
        network, key = self._network, (self._mode, self._layout, self._is_long)
        model = network.model
        graph = self._graphs.get(key, self._specs, shapes, self._build, lambda: [model])
        self.traced = traced(graph)
        if self._mode == "predict":
            network.outputs = self.traced.outputs
        else:
            network.log_names = self.traced.logs
        return graph

    def _build(self, specs: Sequence[TensorSpec]) -> Graph:
        if self._network.stateful_layers and specs[0].shape[0] is None:
            raise InvalidArgumentError("A state needs a fixed batch size", "Give one.")
        with Trace() as trace:
            inputs = [trace.input(spec) for spec in specs]
            step = getattr(self._network.model, f"{self._mode}_step")
            result = step(nested(self._layout, iter(inputs)))
            finish = self._predictions if self._mode == "predict" else self._scores
            outputs, description = finish(trace, result)
        roots = [*(each.node for each in outputs), *trace.updates()]
        graph = trace.finish(outputs)
        zeroed = None if self._mode == "predict" else zeroed_by_reset(self._network.model)
        _traced[graph] = description._replace(rules=id_rules(inputs, roots), zeroed=zeroed)
        return graph

    def _predictions(self, trace: Trace, result: Any) -> tuple[list[Tensor], Traced]:
        flat = [None if x is None else ops.convert_to_tensor(x) for x in tree.flatten(result)]
        outputs = [each for each in flat if each is not None]
        if not outputs:
            raise InvalidArgumentError("predict_step returned no tensor", "Return the predictions.")
        specs = [None if each is None else each.spec for each in flat]
        return outputs, Traced({}, outputs=tree.pack_sequence_as(result, specs))

    def _scores(self, trace: Trace, result: Any) -> tuple[list[Tensor], Traced]:
        logs, final = self._logs(trace, result)
        outputs = [self._loss(trace, logs), *logs.values(), *final.values()]
        return outputs, Traced({}, logs=tuple(logs), final_logs=tuple(final))

    def _logs(self, trace: Trace, result: Any) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        model = self._network.model
        if not isinstance(result, Mapping):
            raise InvalidArgumentError(
                f"{self._mode}_step returned a {type(result).__name__}",
                'Return a dict of scores, such as {"loss": loss}.',
            )
        logs, totals = flat_logs(result), set(metric_variables(model))
        final: dict[str, Tensor] = {}
        # Keras ends a pass with the metrics' results, if they have the names of the step's logs.
        if not self._logs_are_results() and not totals.isdisjoint(trace.assigned()):
            final = flat_logs(model.get_metrics_result())
        if self._mode == "train":
            # Written with `update`, a value that is not finite stops the whole step.
            trace.trained.update(x for x in trace.assigned() - totals if x.dtype == "float32")
        if self._is_long:
            compensate(trace, metric_variables(model))
        return logs, final if final.keys() == logs.keys() else {}

    def _logs_are_results(self) -> bool:
        methods = (f"{self._mode}_step", "compute_metrics")
        return not any(map(self._network.overrides, methods))

    def _loss(self, trace: Trace, logs: Mapping[str, Tensor]) -> Tensor:
        """In training it is this batch's, the first that is differentiated for a variable."""
        nodes = [each for each in in_order(trace.updates()) if each.operation == "gradient"]
        for node in sorted(
            nodes, key=lambda x: not any(y is not None and y.node.variable for y in x.inputs)
        ):
            if node.inputs[0] is not None:
                return node.inputs[0]
        scalars = [x for x in (logs.get("loss"), *logs.values()) if x is not None and not x.ndim]
        return scalars[0] if scalars else ops.convert_to_tensor(0.0)


def flat_logs(logs: Mapping[str, Any]) -> dict[str, Tensor]:
    """In Keras's order, which is that of their names."""

    def items(scores: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
        for name, value in sorted(scores.items(), key=lambda item: item[0]):
            yield from items(value) if isinstance(value, Mapping) else [(name, as_float(value))]

    return dict(items(logs))


def metric_variables(model: Any) -> list[Variable]:
    """Also those of metrics that the model's `metrics` leaves out, such as an inner model's."""
    metrics = [*model.metrics, *(m for layer in model._flatten_layers() for m in layer._metrics)]
    return list(dict.fromkeys(each.storage for metric in metrics for each in metric.variables))
