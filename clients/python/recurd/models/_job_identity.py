"""Which job a submission of one of this package's models is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recurd._jobs.fingerprint import (
    Identity,
    Start,
    anonymous,
    completed_start,
    constant_initializers,
    digest,
    graph_digest,
    plain_settings,
    seeds_of,
    take_data,
)
from recurd._jobs.front_ends import Inventory
from recurd._jobs.passes import TracedPass
from recurd._tracer.tensor import from_array
from recurd._tracer.variable import Variable
from recurd.initializers import Constant, Initializer
from recurd.layers import TextVectorization
from recurd.models import Model
from recurd.v1 import job_pb2

constant_initializers.append(Constant)


def start_of(model: Model, variables: Sequence[Variable], known: Start) -> Start:
    """Those that are `known` are not read."""
    optimizer, start = model.optimizer, dict(known)
    # The steps tell a model that has been trained from one that has not.
    start.setdefault(optimizer.iterations, int(optimizer.iterations))
    if isinstance(rate := optimizer.learning_rate, Variable):
        start.setdefault(rate, float(rate))
    return completed_start(variables, start)


def identity(
    model: Model,
    inventory: Inventory,
    passes: Sequence[TracedPass],
    plan: job_pb2.JobPlan,
    start: Start,
) -> Identity:
    paths = {each: path for path, each in inventory.everything().items()}
    graphs = [graph_digest(each.graph, paths) for each in passes]
    bare, layers = anonymous(plan, model.output_names), model._flatten_layers()
    metrics = sorted(map(_metric_digest, model.metrics))
    initializers = [_initializers(layer) for layer in layers]
    counters = _counters(model.optimizer, start)
    packed = bare.SerializeToString(deterministic=True)
    fingerprint = digest(graphs, packed, metrics, initializers, counters)

    def values(variables: Iterable[Variable]) -> list[object]:
        return [start[each] for each in variables]

    weights = inventory.weights.values()
    outsiders = {variable for each in passes for variable in each.graph.variables} - paths.keys()
    data = take_data(bare)
    traits = {
        "model, loss or optimizer": (graphs, metrics, initializers),
        "data": data,
        "arguments": bare.SerializeToString(deterministic=True),
        "starting weights": values(each for each in weights if each.trainable),
        "constant tables or frozen weights": (
            values(each for each in weights if not each.trainable),
            sorted(map(repr, values(outsiders))),
        ),
        "recurrent state": values(inventory.states.values()),
        "optimizer's rate or state": values(inventory.optimizer.values()),
        "vocabulary": [
            list(map(str, each.get_vocabulary()))
            for each in layers
            if isinstance(each, TextVectorization)
        ],
        "seed": seeds_of(passes),
    }
    return Identity(
        fingerprint,
        [job_pb2.JobTrait(name=name, digest=digest(each)) for name, each in traits.items()],
    )


def _counters(optimizer: Any, start: Start) -> list[object]:
    steps, schedule = start[optimizer.iterations], optimizer._schedule
    return [
        steps,
        float(schedule(from_array(np.array(steps, np.int32))))
        if schedule
        else start[optimizer.learning_rate],
    ]


def _metric_digest(metric: Any) -> str:
    """The step's graph has what it adds up, but not what `result` makes of that."""
    return digest(plain_settings(metric))


def _initializers(layer: Any) -> list[object]:
    return [plain_settings(each) for each in vars(layer).values() if isinstance(each, Initializer)]
