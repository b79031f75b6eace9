"""One of a fit's passes, as a job runs it: a graph for each step, and one for its scores."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, cast

import numpy as np

from recurd._tracer.graph import Graph
from recurd._tracer.tensor import Tensor, TensorSpec
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable
from recurd._training.feeds import ArrayFeed
from recurd._training.interface import Network, Step
from recurd._training.passes import Pass, graph_for
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.v1 import dataset_pb2, job_pb2

_MAX_SCORES = 32
# A score that is an array travels as its elements: f1_score[0], f1_score[1].
_ELEMENT = re.compile(r"(.*)\[(\d+(?:,\d+)*)\]", re.DOTALL)


class JobStep(Step, Protocol):
    """Its outputs are scalars, and the first is the loss."""

    def scores(self, means: Tensor) -> Mapping[str, Tensor]:
        """Traces what is done at the end of a pass. `means` are the outputs', weighted by rows."""

    def resets(self) -> list[Variable]:
        """Those to fill with zeros before a pass."""


class TracedPass:
    """`prefix` goes before the names of its scores."""

    def __init__(self, network: Network, what: Pass, prefix: str = "") -> None:
        assert isinstance(what.feed, ArrayFeed)
        self.feed, self._batch = what.feed, what.feed.first_run()
        self.seed = self.feed.next_seed()
        step = cast(JobStep, what.step_for(self.feed.samples))
        self.graph = graph_for(network, step, self._batch.types())
        what.check(self.graph, self.feed.samples)
        self._check_last_batch(network, step)
        if what.trains and not self.graph.trains:
            raise InvalidArgumentError(
                "The model's train_step changes no weight",
                "Make some layer trainable, or apply the gradients.",
            )
        with Trace() as trace:
            # The daemon gives a graph of scores these totals of the steps' outputs.
            vector = (len(self.graph.outputs),)
            totals = {"sums": vector, "means": vector, "rows": ()}
            _, means, _ = (trace.input(TensorSpec(x, name=name)) for name, x in totals.items())
            scores = _elements(step.scores(means))
        self.score_names = [prefix + name for name in scores]
        self.scores_graph = trace.finish(scores.values())
        self.graphs, self.resets = [self.graph, self.scores_graph], step.resets()

    def message(self, ids: Mapping[Graph, int]) -> job_pb2.Pass:
        """Its samples have no columns yet."""
        return job_pb2.Pass(
            graph_id=ids[self.graph],
            inputs=[kind.message() for kind in self._batch.types()],
            samples=dataset_pb2.Samples(count=self.feed.samples.count, shuffle_seed=self.seed),
            steps=self.feed.steps if self.feed.limit else 0,
            scores_graph_id=ids[self.scores_graph],
            reset_variables=[each.key for each in self.resets],
            score_names=self.score_names,
        )

    def _check_last_batch(self, network: Network, step: Step) -> None:
        count, size = self.feed.samples.count, self._batch.batch_size
        last = self._batch._replace(batch_size=count % size or size)
        # A stateful model's batches have been checked, and its state must keep its size.
        if not network._state_rows() and graph_for(network, step, last.types()) is not self.graph:
            raise UnsupportedError(
                f"The model's code needs a fixed batch size, but {count} samples do not divide "
                f"into batches of {size}, and a job has one graph for all its steps",
                f"Give {count - count % size} samples, or use ops.shape(x)[0] for the batch size.",
            )


def _elements(logs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    sizes = {name: math.prod(n or 1 for n in value.shape) for name, value in logs.items()}
    if sum(sizes.values()) > _MAX_SCORES:
        largest = max(sizes, key=sizes.__getitem__)
        raise UnsupportedError(
            f"A job records {_MAX_SCORES} numbers for each pass, but the losses and metrics give "
            f"{sum(sizes.values())}, and {largest} has {sizes[largest]} of them",
            'Compile with fewer metrics, or have them average their results: average="macro".',
        )
    return {
        f"{name}[{','.join(map(str, index))}]" if index else name: value[index] if index else value
        for name, value in logs.items()
        for index in np.ndindex(*(length or 1 for length in value.shape))
    }


def regrouped(names: Iterable[str], values: Iterable[float]) -> dict[str, Any]:
    """Logs as `fit` gives them, with each array's elements together again."""
    logs: dict[str, Any] = {}
    lengths: dict[str, list[int]] = {}
    for name, value in zip(names, values):
        element = _ELEMENT.fullmatch(name)
        if element and isinstance(logs.setdefault(element[1], []), list):
            logs[element[1]].append(value)
            lengths[element[1]] = [int(each) + 1 for each in element[2].split(",")]
        else:
            logs[name] = value
    for name, shape in lengths.items():
        array = np.array(logs[name], np.float32)
        logs[name] = array.reshape(shape) if array.size == math.prod(shape) else array
    return logs
