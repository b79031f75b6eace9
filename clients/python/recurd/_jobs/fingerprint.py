"""Says which job a submission is, alike each time that the same script is run.

It is taken from the traced steps, so it also covers the user's own layers and losses. It leaves out
what the program did not choose: seeds and weights that came by chance, and names that were made up.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recurd._files.transfer import values_of
from recurd._jobs.front_ends import Inventory
from recurd._jobs.passes import TracedPass
from recurd._random import is_by_chance
from recurd._tracer.graph import Graph
from recurd._tracer.origins import Origin, depend_on_chance, sampled_checksum
from recurd._tracer.tensor import from_array
from recurd._tracer.trace import chosen_seeds
from recurd._tracer.variable import Variable
from recurd.initializers import Constant, Initializer
from recurd.layers import TextVectorization
from recurd.models import Model
from recurd.v1 import job_pb2

# What stands for each variable's value as a job starts.
Start = Mapping[Variable, object]


class Identity(NamedTuple):
    """Stored jobs are compared with these, so what goes into one of them must never change."""

    fingerprint: str
    traits: list[job_pb2.JobTrait]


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
    graphs = [_graph_digest(each.graph, paths) for each in passes]
    bare, layers = _anonymous(plan, model.output_names), model._flatten_layers()
    metrics = sorted(map(_metric_digest, model.metrics))
    initializers = [_initializers(layer) for layer in layers]
    counters = _counters(model.optimizer, start)
    packed = bare.SerializeToString(deterministic=True)
    fingerprint = _digest(graphs, packed, metrics, initializers, counters)

    def values(variables: Iterable[Variable]) -> list[object]:
        return [start[each] for each in variables]

    weights = inventory.weights.values()
    outsiders = {variable for each in passes for variable in each.graph.variables} - paths.keys()
    data = _take_data(bare)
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
        [job_pb2.JobTrait(name=name, digest=_digest(each)) for name, each in traits.items()],
    )


def exact_identity(
    inventory: Inventory,
    passes: Sequence[TracedPass],
    plan: job_pb2.JobPlan,
    start: Start,
    output_names: Sequence[str],
) -> Identity:
    """For a model that cannot tell which of its values came by chance, so that all count."""
    paths = {each: path for path, each in inventory.everything().items()}
    graphs = [_graph_digest(graph, paths) for each in passes for graph in each.graphs]
    bare = _anonymous(plan, output_names)
    traits = {
        "model, loss or optimizer": graphs,
        "data": _take_data(bare),
        "arguments": bare.SerializeToString(deterministic=True),
        "starting weights": [start[each] for each in inventory.weights.values()],
        "recurrent or random state": [start[each] for each in inventory.states.values()],
        "optimizer's rate or state": [start[each] for each in inventory.optimizer.values()],
        "other variables": sorted(repr(start[each]) for each in start.keys() - paths.keys()),
    }
    return Identity(
        _digest(traits),
        [job_pb2.JobTrait(name=name, digest=_digest(each)) for name, each in traits.items()],
    )


def _counters(optimizer: Any, start: Start) -> list[object]:
    steps, schedule = start[optimizer.iterations], optimizer._schedule
    return [
        steps,
        float(schedule(from_array(np.array(steps, np.int32))))
        if schedule
        else start[optimizer.learning_rate],
    ]


def _take_data(plan: job_pb2.JobPlan) -> list[bytes]:
    """Removes it from the plan, but for whether it is shuffled."""
    found = []
    for name in filter(plan.HasField, ("training", "validation")):
        samples = getattr(plan, name).samples
        is_shuffled, samples.shuffle_seed = samples.shuffle_seed, 0
        found.append(samples.SerializeToString(deterministic=True))
        samples.Clear()
        samples.shuffle_seed = is_shuffled
    return found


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
    return _digest(source, origin.fits)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _graph_digest(graph: Graph, paths: Mapping[Variable, str]) -> str:
    """Each node is known by what it computes, so neither names nor their order count."""
    outsiders = set(graph.variables) - paths.keys()

    def label(variable: Variable) -> str:
        is_constant = variable not in paths and variable not in outsiders
        contents = hashlib.sha256(variable.numpy().tobytes()).hexdigest() if is_constant else ""
        return _digest(paths.get(variable), variable.type, contents)

    message = graph.labelled(label)
    known = {each.name: _digest(index) for index, each in enumerate(message.inputs)} | {"": ""}

    def source(reference: str) -> tuple[str, str]:
        name, _, index = reference.partition(":")
        return known[name], index

    for node in message.nodes:
        settings = [each.SerializeToString() for each in node.attributes if each.name != "seed"]
        known[node.name] = _digest(node.operation, list(map(source, node.inputs)), settings)
    return _digest(sorted(known.values()), sorted(map(source, message.outputs)))


def _anonymous(plan: job_pb2.JobPlan, output_names: Sequence[str]) -> job_pb2.JobPlan:
    def renamed(score: str) -> str:
        # Longest first, since dense_1 is the start of dense_12.
        for name in sorted(output_names, key=len, reverse=True):
            for prefix in ("", "val_") if len(output_names) > 1 else ():
                if score.startswith(f"{prefix}{name}_"):
                    rest = score.removeprefix(prefix + name)
                    return f"{prefix}{output_names.index(name)}{rest}"
        return score

    bare = job_pb2.JobPlan.FromString(plan.SerializeToString())
    bare.ClearField("weights")
    bare.ClearField("learning_rate_variable")
    if bare.HasField("best_keeping"):
        bare.best_keeping.ClearField("others")
    for name in ("training", "validation"):
        if bare.HasField(name):
            each = getattr(bare, name)
            each.graph_id = each.scores_graph_id = 0
            each.samples.shuffle_seed = bool(each.samples.shuffle_seed) * 1
            each.reset_variables[:] = ["state"] * len(each.reset_variables)
            each.score_names[:] = sorted(map(renamed, each.score_names))
    for name in ("early_stopping", "rate_reduction", "best_keeping"):
        if bare.HasField(name):
            monitor = getattr(bare, name).monitor
            monitor.score = renamed(monitor.score)
    return bare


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
    return _digest(_plain_settings(metric))


def _initializers(layer: Any) -> list[object]:
    return [_plain_settings(each) for each in vars(layer).values() if isinstance(each, Initializer)]
