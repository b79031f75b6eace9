"""Turns recorded conversations into the first trials of the targets in engine/."""

import itertools
import struct

from google.protobuf import text_format

from conversations import Player
from recurd.v1.graph_pb2 import Graph
from recurd.v1.service_pb2 import EstimateMemoryRequest
from recurd.v1.stream_pb2 import Command
from snapshots import Snapshot

MAX_TRIAL_BYTES = 2000
WAYS = 5  # see engine/trial.h


def _name_in(reference):
    return reference.partition(":")[0]


def _variable_in(node):
    return node.attributes[0].text if node.operation == "variable" else None


def _models(calls):
    """Each graph with its variables, and with the shapes that it was first run on."""
    variables, graphs = {}, {}
    for call in calls:
        for request in call.requests():
            if call.method == "CreateVariables":
                known = variables.setdefault(request.workspace_id, {})
                known |= {each.name: each for each in request.variables}
            if call.method == "CreateGraph":
                graphs[request.workspace_id, call.made] = request.graph
            uses = [
                (batches.graph_id, batches.inputs)
                for command in getattr(request, "commands", ())
                for batches in (command.train, command.evaluate, command.hold)
            ]
            if call.method == "Predict":
                uses = [(request.graph_id, [each.type for each in request.inputs])]
            for graph_id, types in uses:
                if graph := graphs.pop((request.workspace_id, graph_id), None):
                    for declared, given in zip(graph.inputs, types, strict=False):
                        declared.type.CopyFrom(given)
                    yield graph, variables.get(request.workspace_id, {})


def _shorten_names(request):
    names = {"": ""}

    def short(reference):
        name, colon, result = reference.partition(":")
        return names.setdefault(name, f"{len(names):x}") + colon + result

    for each in (*request.variables, *request.graph.inputs):
        each.name = short(each.name)
    for part in (request.graph, *request.graph.subgraphs):
        if part is not request.graph:
            part.inputs[:] = map(short, list(part.inputs))
        part.outputs[:] = map(short, list(part.outputs))
        for node in part.nodes:
            node.name, node.inputs[:] = short(node.name), map(short, list(node.inputs))
            if name := _variable_in(node):
                node.attributes[0].text = short(name)


def _part_up_to(graph, variables, last, is_read):
    """The nodes that one node depends on."""
    needed, nodes = {last.name}, []
    for node in reversed(graph.nodes):
        if node.name in needed:
            nodes.insert(0, node)
            needed.update(map(_name_in, node.inputs))
    has_loops = any(node.operation == "scan" for node in nodes)
    part = Graph(
        inputs=[each for each in graph.inputs if each.name in needed],
        nodes=nodes,
        outputs=[last.name] if is_read else [],
        subgraphs=graph.subgraphs if has_loops else [],
    )
    used = dict.fromkeys(filter(None, map(_variable_in, nodes)))
    request = EstimateMemoryRequest(variables=[variables[name] for name in used], graph=part)
    _shorten_names(request)
    return request.SerializeToString()


def graph_trials(conversations):
    """A small graph for each way in which the programs connect operations."""
    seen, ways = set(), itertools.cycle(range(WAYS))
    for number, calls in enumerate(conversations):
        for graph, variables in _models(calls):
            operations = {node.name: node.operation for node in graph.nodes}
            readings = (*graph.outputs, *(each for node in graph.nodes for each in node.inputs))
            read = set(map(_name_in, readings))
            for node in graph.nodes:
                kind = (node.operation, *(operations.get(_name_in(each)) for each in node.inputs))
                kind += (number,) if node.operation in ("gradient", "scan") else ()
                if kind not in seen:
                    trial = _part_up_to(graph, variables, node, node.name in read)
                    if len(trial) < MAX_TRIAL_BYTES:
                        seen.add(kind)
                        yield bytes([next(ways)]) + trial


def _on_one_line(message):
    return text_format.MessageToString(
        message, as_one_line=True, use_short_repeated_primitives=True
    )


def describe_graph_trial(trial):
    request, lines = EstimateMemoryRequest.FromString(trial[1:]), [f"way: {trial[0]:#x}"]
    lines += [f"variable {_on_one_line(each)}" for each in request.variables]
    lines += [f"input {_on_one_line(each)}" for each in request.graph.inputs]
    for number, part in [*enumerate(request.graph.subgraphs), (None, request.graph)]:
        lines.append("graph:" if number is None else f"subgraph {number} of {part.inputs}:")
        for node in part.nodes:
            given = ", ".join([*node.inputs, *map(_on_one_line, node.attributes)])
            lines.append(f"  {node.name} = {node.operation}({given})")
        lines.append(f"  gives {part.outputs}")
    return "\n".join(lines)


def snapshot_trial(wire, state_dir, calls):
    """The workspace that the calls leave, with every optional part."""
    player = Player(wire)
    for call in calls:
        player.play(call)
    made = player.ids[next(call.made for call in calls if call.method == "CreateWorkspace")]
    wire.run(made, Command(snapshot={}))
    snapshot = Snapshot.read(state_dir / "workspaces" / f"{made}.safetensors")
    snapshot.header["__metadata__"]["splits"] = "1:2:4 2:3:1"
    for name in ("__note__", "__results__"):
        snapshot.header[name], snapshot.contents[name] = {"dtype": "U8", "shape": [2]}, b"\x08\x01"
    data = snapshot.pack()
    end = 8 + struct.unpack_from("<Q", data)[0]
    return data[8:end] + b"\0" + data[end:]
