"""Says which job a submission is, alike each time that the same script is run.

It is taken from the traced steps, so it also covers the user's own layers and losses. It leaves out
what the program did not choose: seeds and weights that came by chance, and names that were made up.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from recurd._files.transfer import values_of
from recurd._jobs.front_ends import Inventory
from recurd._jobs.passes import TracedPass
from recurd._tracer.graph import Graph
from recurd._tracer.origins import Origin, depend_on_chance
from recurd._tracer.trace import chosen_seeds
from recurd._tracer.variable import Variable
from recurd.v1 import graph_pb2, job_pb2

# What stands for each variable's value as a job starts.
Start = Mapping[Variable, object]


def start_of(inventory: Inventory, passes: Sequence[TracedPass], known: Start) -> Start:
    """A value that came by chance counts by how the program got it. Those `known` are not read."""
    used = (each for what in passes for each in what.graph.variables)
    variables = list(dict.fromkeys([*inventory.everything().values(), *used]))
    start = dict(known) | {each: "zeros" for what in passes for each in what.resets}
    # Its steps tell a model that has been trained from one that has not.
    counters = [x for x in inventory.optimizer.values() if x.dtype == "int32" and x not in start]
    start.update(zip(counters, (each.tolist() for each in values_of(counters))))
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


def traits_of(
    inventory: Inventory,
    passes: Sequence[TracedPass],
    plan: job_pb2.JobPlan,
    start: Start,
    output_names: Sequence[str],
) -> dict[str, object]:
    """Stored jobs are compared with these, so what goes into one of them must never change."""
    paths = {each: path for path, each in inventory.everything().items()}
    bare, weights = _anonymous(plan, output_names), inventory.weights.values()
    used = {each for what in passes for each in what.graph.variables}
    zeroed = {each for what in passes for each in what.resets}
    return {
        "model, loss or optimizer": [_graph_digest(x, paths) for p in passes for x in p.graphs],
        "data": _take_data(bare),
        "arguments": bare.SerializeToString(deterministic=True),
        "starting weights": [start[each] for each in weights if each.trainable],
        "constant tables or frozen weights": (
            [start[each] for each in weights if not each.trainable],
            sorted(repr(start[each]) for each in start.keys() - paths.keys() - zeroed),
        ),
        "recurrent state": [start[each] for each in inventory.states.values()],
        "optimizer's rate or state": [start[each] for each in inventory.optimizer.values()],
        "seed": (
            [start[each] for each in inventory.seeds.values() if each in used],
            # Of shuffling, only the program's own seed: each submission draws the next from it.
            [(getattr(x.seed, "source", None), sorted(chosen_seeds[x.graph])) for x in passes],
        ),
    }


def _origin_digest(origin: Origin) -> str:
    source = origin.source
    if hasattr(source, "__dict__"):  # An initializer, whose seed came by chance.
        settings = vars(source).items()
        plain = [
            (k, v) for k, v in settings if isinstance(v, (str, int, float)) and "seed" not in k
        ]
        source = type(source).__name__, sorted(plain)
    return digest(source, origin.fits)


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


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _graph_digest(graph: Graph, paths: Mapping[Variable, str]) -> str:
    """Each node is known by what it computes, so neither names nor their order count."""
    outsiders = set(graph.variables) - paths.keys()

    def label(variable: Variable) -> str:
        is_constant = variable not in paths and variable not in outsiders
        contents = hashlib.sha256(variable.numpy().tobytes()).hexdigest() if is_constant else ""
        return digest(paths.get(variable), variable.type, contents)

    message = graph.labelled(label)
    bodies: list[str] = []
    for body in message.subgraphs:
        known, outputs = _node_digests(body.inputs, body, bodies)
        bodies.append(digest(known, outputs))
    known, outputs = _node_digests([each.name for each in message.inputs], message, bodies)
    return digest(known, sorted(outputs))


def _node_digests(
    inputs: Sequence[str], graph: graph_pb2.Graph | graph_pb2.Subgraph, bodies: Sequence[str]
) -> tuple[list[str], list[tuple[str, str]]]:
    """Those of all the nodes, sorted, and those of the outputs."""
    known = {name: digest(index) for index, name in enumerate(inputs)} | {"": ""}

    def source(reference: str) -> tuple[str, str]:
        name, _, index = reference.partition(":")
        return known[name], index

    for node in graph.nodes:
        settings = [
            bodies[each.subgraph] if each.HasField("subgraph") else each.SerializeToString()
            for each in node.attributes
            if each.name != "seed"
        ]
        known[node.name] = digest(node.operation, list(map(source, node.inputs)), settings)
    return sorted(known.values()), list(map(source, graph.outputs))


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
