"""Which job a submission of one of this package's models is."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recurd._files.transfer import values_of
from recurd._jobs.fingerprint import Identity, Start, anonymous, digest, graph_digest, take_data
from recurd._jobs.front_ends import Inventory
from recurd._jobs.passes import TracedPass
from recurd._random import is_by_chance
from recurd._tracer.origins import Origin, depend_on_chance, sampled_checksum
from recurd._tracer.tensor import from_array
from recurd._tracer.trace import chosen_seeds
from recurd._tracer.variable import Variable
from recurd.initializers import Constant, Initializer
from recurd.layers import TextVectorization
from recurd.models import Model
from recurd.v1 import job_pb2


def start_of(model: Model, variables: Sequence[Variable], known: Start) -> Start:
    """Those that are `known` are not read."""
    optimizer, start = model.optimizer, dict(known)
    # The steps tell a model that has been trained from one that has not.
    start.setdefault(optimizer.iterations, int(optimizer.iterations))
    if isinstance(rate := optimizer.learning_rate, Variable):
        start.setdefault(rate, float(rate))
    by_chance = depend_on_chance(each.origin for each in variables)
    for each in variables:
        if each.is_zero:
            start.setdefault(each, "zeros")
        elif each.origin.is_random or (by_chance and each.version != each.origin.version):
            start.setdefault(each, _origin_digest(each.origin))
    unread = [each for each in variables if each not in start]
    for each, value in zip(unread, values_of(unread)):
        start[each] = (
            hashlib.sha256(np.ascontiguousarray(value).data).hexdigest() if value.any() else "zeros"
        )
    return start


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
        # Of shuffling, only the seed that the program gave: each submission draws the next from it.
        "seed": [
            (getattr(each.seed, "source", None), sorted(chosen_seeds[each.graph]))
            for each in passes
        ],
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


def _origin_digest(origin: Origin) -> str:
    source = origin.source
    if isinstance(source, Constant):
        source = sampled_checksum(np.asarray(source.value, np.float32))
    elif hasattr(source, "__dict__"):
        seed = getattr(source, "seed", None)
        source = (
            _plain_settings(source),
            seed if isinstance(seed, int) and not is_by_chance(seed) else None,
        )
    return digest(source, origin.fits)


def _plain_settings(owner: Any) -> list[object]:
    """Its class, and its attributes that are numbers or text, but for a seed."""
    plain = (
        (name, value)
        for name, value in vars(owner).items()
        if isinstance(value, (str, int, float)) and "seed" not in name
    )
    return [type(owner).__name__, *sorted(plain)]


def _metric_digest(metric: Any) -> str:
    """The step's graph has what it adds up, but not what `result` makes of that."""
    return digest(_plain_settings(metric))


def _initializers(layer: Any) -> list[object]:
    return [_plain_settings(each) for each in vars(layer).values() if isinstance(each, Initializer)]
