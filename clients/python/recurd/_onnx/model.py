"""The whole model: its inputs, weights, states and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from recurd._onnx.writer import FLOAT, INT, Value, Writer
from recurd._sizes import size_text
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import TensorSpec
from recurd._tracer.variable import Variable, read_variables
from recurd._types import Array
from recurd._version import __version__
from recurd.errors import UnsupportedError
from recurd.v1 import graph_pb2

# ONNX Runtime reads these from 1.14 on.
_OPSET, _IR_VERSION = 18, 8
# A protobuf message holds under 2 GiB.
_MAX_WEIGHT_BYTES = 2000 << 20


class Port(NamedTuple):
    """An input or output. A free axis has a name, or None."""

    name: str
    dtype: str
    shape: Sequence[int | str | None]

    @property
    def type(self) -> int:
        return int(helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)))

    def declaration(self) -> Any:
        return helper.make_tensor_value_info(self.name, self.type, self.shape)


def _stored_type(dtype: Any) -> int:
    return int(INT if np.dtype(dtype).kind in "iu" else FLOAT)


def exported(name: str, graph: Graph, output_names: Sequence[str]) -> tuple[bytes, str]:
    """The file's contents, and a list of the inputs that it takes."""
    labels = dict[Variable, str]()

    def label(variable: Variable) -> str:
        is_taken = variable.path in labels.values()
        labels[variable] = f"{variable.path}_{len(labels)}" if is_taken else variable.path
        return labels[variable]

    message = graph.labelled(label, with_hints=True)
    values = dict(zip(labels.values(), read_variables(list(labels))))
    inputs = [Port(x.name, x.dtype, _named_axes(x)) for x in graph.inputs]
    outputs = [Port(n, x.dtype, x.shape) for n, x in zip(output_names, graph.outputs)]
    packed = to_onnx(name, message, (inputs, outputs), values).SerializeToString()
    return packed, ", ".join(f"{x.name} ({x.dtype}, {x.shape})" for x in inputs)


def _named_axes(spec: TensorSpec) -> tuple[int | str, ...]:
    """Only the batch is known to be as long in every input."""
    return tuple(
        n or (f"{spec.name}_{axis}" if axis else "batch") for axis, n in enumerate(spec.shape)
    )


def to_onnx(
    name: str,
    graph: graph_pb2.Graph,
    ports: tuple[Sequence[Port], Sequence[Port]],
    variables: Mapping[str, Array],
) -> Any:
    """`ports` are the graph's inputs and outputs. A variable that it assigns becomes one more of
    each, and the output's name ends in `/next`."""
    if (size := sum(each.nbytes for each in variables.values())) > _MAX_WEIGHT_BYTES:
        raise UnsupportedError(
            f"{name} has {size_text(size)} of weights, and an ONNX file holds under 2 GiB",
            "Export its parts as separate models.",
        )
    writer, (inputs, outputs) = Writer(graph.subgraphs), map(list, ports)
    values: dict[str, Value] = {}
    sources, results = [each.name for each in graph.inputs], list(graph.outputs)
    assigned = {x.inputs[0]: x.inputs[1] for x in graph.nodes if x.operation == "assign"}
    for node in graph.nodes:
        if node.operation != "variable":
            continue
        writer.scope = label = node.attributes[0].text
        array = variables[label]
        if node.name in assigned:
            inputs.append(Port(label, array.dtype.name, array.shape))
            outputs.append(inputs[-1]._replace(name=f"{label}/next"))
            sources.append(node.name)
            results.append(assigned[node.name])
        else:
            values[node.name] = writer.constant(array, _stored_type(array.dtype))
    for source, port in zip(sources, inputs):
        values[source] = Value(writer, port.name, port.type).cast(_stored_type(port.dtype))
    writer.convert([x for x in graph.nodes if x.operation not in ("variable", "assign")], values)
    for result, port in zip(results, outputs):
        last = values[result].cast(port.type)
        writer.nodes.append(helper.make_node("Identity", [last.name], [port.name]))
    declared = [[each.declaration() for each in side] for side in (inputs, outputs)]
    return helper.make_model(
        helper.make_graph(writer.nodes, name, *declared, writer.initializers),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="recurd",
        producer_version=__version__,
    )
