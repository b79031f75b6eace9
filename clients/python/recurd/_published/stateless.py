"""Rewrites a graph so that it writes no variable, as a published model's must.

A variable that it assigns becomes a state: a further input, whose next value is a further output.
An assignment on which no output depends, in this step or a later one, is left out.
"""

from __future__ import annotations

from typing import NamedTuple

from recurd._tracer.graph import Graph
from recurd._tracer.variable import Variable
from recurd.v1 import graph_pb2


class Stateless(NamedTuple):
    message: graph_pb2.Graph
    # In the order of the last inputs, and of the last outputs.
    states: list[Variable]


def variables_of(graph: Graph) -> list[Variable]:
    """Its constant arrays too."""
    found: list[Variable] = []

    def note(variable: Variable) -> str:
        found.append(variable)
        return ""

    graph.labelled(note)
    return found


def without_assignments(graph: Graph) -> Stateless:
    """Its variables must have been placed."""
    message = graph.labelled(lambda each: each.key)
    by_key = {each.key: each for each in variables_of(graph)}
    next_values = _next_values(message)
    needed = _needed(message, next_values)
    result = graph_pb2.Graph(
        inputs=message.inputs, outputs=message.outputs, subgraphs=message.subgraphs
    )
    states = []
    for node in (each for each in message.nodes if each.name in needed):
        if node.name in next_values:
            states.append(by_key[node.attributes[0].text])
            result.inputs.add(name=node.name, type=states[-1].type.message())
            result.outputs.append(next_values[node.name])
        else:
            result.nodes.append(node)
    return Stateless(result, states)


def _next_values(message: graph_pb2.Graph) -> dict[str, str]:
    """By the name of each variable's node. It turns each increment into a sum."""
    found = {}
    for node in list(message.nodes):
        if node.operation == "assign":
            found[node.inputs[0]] = node.inputs[1]
        elif node.operation == "increment":
            # The tracer's own names have a number after their only "#".
            one = message.nodes.add(name=f"#one{len(found)}", operation="constant")
            one.attributes.add(name="value", number=1)
            one.attributes.add(name="dtype", text="int32")
            node.operation = "add"
            node.inputs.append(one.name)
            found[node.inputs[0]] = node.name
    return found


def _needed(message: graph_pb2.Graph, next_values: dict[str, str]) -> set[str]:
    sources = {each.name: list(each.inputs) for each in message.nodes}
    sources |= {name: [value] for name, value in next_values.items()}
    needed, waiting = set[str](), list(message.outputs)
    while waiting:
        name = waiting.pop().partition(":")[0]
        if name not in needed:
            needed.add(name)
            waiting += sources.get(name, ())
    return needed
