"""Publishes a traced graph. A front end traces its model's prediction, and calls `publish`."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recurd._published.description import MAX_PACKED_BYTES, Description
from recurd._published.model import PublishedModel, checked_model_name
from recurd._published.stateless import Stateless, variables_of, without_assignments
from recurd._published.text import TextEncoder
from recurd._reporting import warn
from recurd._tracer.graph import Graph, place_for_job
from recurd._tracer.placement import daemon_name
from recurd._tracer.variable import Variable, read_variables
from recurd._transport.rpc import Method
from recurd._transport.workspace import Workspace
from recurd._types import Array
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.v1 import graph_pb2, model_pb2

_SAMPLE_LENGTH = 32


@dataclass(frozen=True)
class Prediction:
    """A model's prediction, traced with the axes free that its callers may choose.

    `inputs` and `outputs` are nests of places in the graph's, as in `Description`. By default there
    is one array, or a list of them. Callers carry each variable that the graph assigns. They start
    `recurrent_states` from zeros, `seeds` by chance, and any other from the value that it has now.
    """

    graph: Graph
    inputs: Any = None
    outputs: Any = None
    output_names: Sequence[str] = ()
    recurrent_states: Collection[Variable] = ()
    seeds: Collection[Variable] = ()
    id_counts: Mapping[int, int] = field(default_factory=dict)
    texts: Mapping[int, TextEncoder] = field(default_factory=dict)


def publish(name: str, prediction: Prediction) -> PublishedModel:
    """Makes the next version of the model of that name, with the variables as they are now."""
    graph, name = prediction.graph, checked_model_name(name)
    if graph.trains:
        raise UnsupportedError(
            "The model's prediction also trains it, and a published model cannot change",
            "Publish a model that only predicts.",
        )
    description = _describe(prediction)
    variables = variables_of(graph)
    workspace, _ = place_for_job([], variables)
    with workspace.lock:
        stateless = without_assignments(graph)
        states = [_state(prediction, each) for each in stateless.states]
        # A read sends the values that were waiting. A crash that loses them loses the graph too,
        # since that is defined afterwards.
        workspace.read([each.key for each in sorted(variables, key=lambda x: x.size)[:1]])
        request = model_pb2.PublishModelRequest(
            graph_id=_define(workspace, prediction, stateless),
            name=name,
            signature=model_pb2.ModelSignature(
                output_names=_output_names(prediction, stateless),
                states=states,
                description=description,
            ),
            request_id=secrets.token_hex(16),
        )
        request.workspace_id, connection = workspace.id, workspace.connection()
        method = Method(connection._service(), "PublishModel", model_pb2.PublishModelResponse)
        with workspace._noting_failure():
            return PublishedModel(connection, method(request).model)


def _describe(prediction: Prediction) -> bytes:
    graph = prediction.graph
    description = Description(
        prediction.inputs,
        prediction.outputs,
        [place for place, each in enumerate(graph.inputs) if each.dtype == "bool"],
        [place for place, each in enumerate(graph.outputs) if each.dtype == "bool"],
        prediction.id_counts,
        prediction.texts,
        _fixed_batch(graph),
    )
    if len(packed := description.packed()) <= MAX_PACKED_BYTES or not prediction.texts:
        return packed
    warn("The vocabulary is too large to be published, so callers must give the model its ids.")
    return description._replace(texts={}).packed()


def _fixed_batch(graph: Graph) -> int | None:
    [first, *others] = {each.shape[:1] for each in graph.inputs} or [()]
    return first[0] if first and not others else None


def _state(prediction: Prediction, variable: Variable) -> model_pb2.ModelState:
    if variable in prediction.recurrent_states:
        return model_pb2.ModelState(start=model_pb2.STATE_START_ZEROS)
    if variable in prediction.seeds:
        return model_pb2.ModelState(start=model_pb2.STATE_START_SEED)
    data = read_variables([variable])[0].astype(variable.type.dtype).tobytes()
    return model_pb2.ModelState(start=model_pb2.STATE_START_GIVEN, data=data)


def _output_names(prediction: Prediction, stateless: Stateless) -> list[str]:
    count = len(prediction.graph.outputs)
    names = prediction.output_names or [f"output_{place}" for place in range(count)]
    states = stateless.message.inputs[len(prediction.graph.inputs) :]
    return [daemon_name(each) for each in (*names, *(f"{x.name}/next" for x in states))]


def _define(workspace: Workspace, prediction: Prediction, stateless: Stateless) -> int:
    """A stateful model is traced with a fixed batch size. It is published without one if the first
    rows of a larger and a smaller batch then get the same results."""
    fixed = workspace.graph_id(object(), lambda: stateless.message)
    rows, count = _fixed_batch(prediction.graph), len(prediction.graph.inputs)
    if not rows:
        return fixed
    is_recurrent = [each in prediction.recurrent_states for each in stateless.states]
    by_row = [True] * count + is_recurrent
    message = graph_pb2.Graph.FromString(stateless.message.SerializeToString())
    for declaration in (each for each, has_rows in zip(message.inputs, by_row) if has_rows):
        declaration.type.shape[0] = -1
    samples = [
        _sample(x.type, rows + 1, i in prediction.id_counts) for i, x in enumerate(message.inputs)
    ]

    def results(graph_id: int, size: int) -> list[Array]:
        inputs = [x[:size] if has_rows else x for x, has_rows in zip(samples, by_row)]
        outputs = workspace.run(graph_id, inputs, repeatable=True)
        are_rows = [True] * len(prediction.graph.outputs) + is_recurrent
        return [np.atleast_1d(x)[:1] for x, has_rows in zip(outputs, are_rows) if has_rows]

    try:
        free, expected = workspace.graph_id(object(), lambda: message), results(fixed, rows)
        is_alike = all(
            a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-6, equal_nan=True)
            for size in (1, rows + 1)
            for a, b in zip(results(free, size), expected)
        )
    except InvalidArgumentError:
        return fixed
    return free if is_alike else fixed


def _sample(kind: graph_pb2.TensorType, rows: int, holds_ids: bool) -> Array:
    shape = [n if n > 0 else _SAMPLE_LENGTH if axis else rows for axis, n in enumerate(kind.shape)]
    if kind.dtype == graph_pb2.DATA_TYPE_INT32:
        return np.ones(shape, np.int32)
    return (
        np.ones(shape, np.float32)
        if holds_ids
        else np.random.default_rng(0).random(shape, np.float32)
    )
