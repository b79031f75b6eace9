"""Says which job a submission is, alike each time that the same script is run.

It is taken from the traced steps, so it also covers the user's own layers and losses. It leaves out
what differs from run to run: initial weights, seeds, and names that were made up.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from recurd._graph import Graph
from recurd._jobs.description import Inventory
from recurd._jobs.passes import TracedPass
from recurd._variable import Variable
from recurd.initializers import Initializer
from recurd.models import Model
from recurd.v1 import job_pb2


def fingerprint(
    model: Model, inventory: Inventory, passes: Sequence[TracedPass], plan: job_pb2.JobPlan
) -> str:
    paths = {each: path for path, each in inventory.everything().items()}
    optimizer = model.optimizer
    return _digest(
        [_graph_digest(each.graph, paths) for each in passes],
        _anonymous(plan, model.output_names).SerializeToString(deterministic=True),
        sorted(map(_metric_digest, model.metrics)),
        [_initializers(layer) for layer in model._flatten_layers()],
        # The steps tell a model that has been trained from one that has not.
        [int(optimizer.iterations), float(optimizer.learning_rate)],
    )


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
