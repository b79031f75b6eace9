"""Traced code as the graph that the daemon runs."""

from __future__ import annotations

import functools
import hashlib
import math
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from recurd._tracer.context import changed, context
from recurd._tracer.placement import daemon_name, gather, gather_for_job, moves
from recurd._tracer.tensor import Node, Tensor, TensorSpec, escape_error, in_order
from recurd._tracer.variable import Variable
from recurd._transport.workspace import Workspace
from recurd._types import Array, Shape, type_message
from recurd.errors import InvalidArgumentError
from recurd.v1 import graph_pb2
from recurd.v1.service_pb2 import EstimateMemoryRequest

MAX_NODES = 4096
LOOP_REMEDY = (
    "A Python `for` repeats its operations for every step, so use ops.scan, ops.fori_loop or an "
    "RNN layer. Their body counts once, if its states keep their shapes and it needs no index or "
    "tensor as a Python number."
)
# Which inputs of a fused update are the optimizer's slots, which it writes beside the weight.
_SLOT_INPUTS = {"adam": (1, 2, 6), "rmsprop": (1, 4, 5), "sgd": (3,)}

# Numbers are compared by their bytes, which tell 0 from -0.
_NUMBER = struct.Struct("d")
_Attribute: TypeAlias = "str | tuple[int, ...] | bytes | _Outline"
_Input = tuple[str, str, Shape]
# Its name, operation, inputs and attributes.
_Node = tuple[str, str, tuple[str, ...], tuple[tuple[str, _Attribute], ...]]


class Graph:
    """One step. It keeps its variables alive, but refers to no layer and no tensor."""

    def __init__(
        self,
        inputs: Mapping[Node, TensorSpec],
        outputs: Sequence[Tensor],
        updates: Sequence[Node] = (),
    ) -> None:
        writer = _Writer()
        for node, spec in inputs.items():
            writer.declare(node, spec)
        for node in in_order([*(each.node for each in outputs), *updates]):
            writer.add(node)
        if (count := _count(writer.nodes)) > MAX_NODES:
            raise InvalidArgumentError(
                f"The step takes {count} operations, of at most {MAX_NODES}", LOOP_REMEDY
            )
        self.inputs = list(inputs.values())
        self.outputs = [each.spec for each in outputs]
        self.variables = [each for each in writer.slots if each not in writer.constants]
        self._slots, self._constants = writer.slots, writer.constants
        self._constant_keys = writer.constant_keys
        results = tuple(map(writer.reference, outputs))
        self._outline = _Outline(tuple(writer.inputs), tuple(writer.nodes), results)
        self._written = [each for node in updates for each in _written_by(node)]
        # Where it was last placed, its key there, and how often variables had moved by then.
        self._placed: tuple[weakref.ref[Workspace], Hashable, int] | None = None
        self._input_types = [np.dtype(each.storage) for each in self.inputs]
        self._output_types = [np.dtype(each.dtype) for each in self.outputs]
        self.is_repeatable = not updates
        self.trains = any(node.operation not in ("assign", "increment") for node in updates)

    def estimate_request(self, shapes: Sequence[tuple[int, ...]]) -> EstimateMemoryRequest:
        """The graph and its variables under names of their own, for an estimate of its memory."""
        keys = [f"variable_{index}" for index in range(len(self._slots))]
        request = EstimateMemoryRequest(graph=self._outline.message(keys))
        for key, variable in zip(keys, self._slots):
            request.variables.add(name=key, type=variable.type.message())
        request.inputs.extend(type_message(spec.storage, s) for spec, s in zip(self.inputs, shapes))
        return request

    def labelled(
        self, label: Callable[[Variable], str], with_hints: bool = False
    ) -> graph_pb2.Graph:
        """Its message, with what `label` gives in place of each variable's name.

        A hint is an attribute whose name starts with `_`. It states a size that the daemon works
        out from the shapes, and is only for exporting.
        """
        return self._outline.message(map(label, self._slots), with_hints)

    def place(self) -> tuple[Workspace, int]:
        """Readies it to run. Its variables may move whenever another graph is placed."""
        if context.deferred:
            context.deferred.flush_if_conflicting(self.variables, self._written)
        placed = self._placed
        workspace = placed[0]() if placed and placed[2] == moves() and self.variables else None
        if not placed or not workspace or workspace.loss:
            count, workspace = moves(), gather(self.variables, self._constants).workspace
            placed = self._placed = weakref.ref(workspace), self._key(), count
        graph_id = workspace.graph_id(placed[1], self._message)
        for variable in self._written:
            variable.is_zero = False
        return workspace, graph_id

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Takes one step."""
        workspace, graph_id = self.place()
        stored = [each.astype(dtype, copy=False) for each, dtype in zip(arrays, self._input_types)]
        results = workspace.run(graph_id, stored, trains=self.trains, repeatable=self.is_repeatable)
        return [each.astype(dtype, copy=False) for each, dtype in zip(results, self._output_types)]

    def computes_as(self, other: Graph) -> bool:
        """Whether two traces of the same code agree, but for the seeds that recurd drew."""

        def contents(value: _Attribute) -> object:
            if not isinstance(value, _Outline):
                return value
            return [
                (operation, inputs, [(key, contents(x)) for key, x in attributes if key != "seed"])
                for _, operation, inputs, attributes in value.nodes
            ]

        has_constants = self._constant_keys == other._constant_keys
        return has_constants and contents(self._outline) == contents(other._outline)

    def _key(self) -> Hashable:
        # A set remembers its hash, and a tuple does not.
        return frozenset([(self._outline, *[each.key for each in self._slots])])

    def _message(self) -> graph_pb2.Graph:
        return self._outline.message(each.key for each in self._slots)


def _written_by(update: Node) -> list[Variable]:
    places = (0, *_SLOT_INPUTS.get(update.operation, ()))
    targets = (each for place, each in enumerate(update.inputs) if place in places)
    found = (each.node.variable for each in targets if each is not None)
    return [each for each in found if each is not None]


def place_for_job(
    graphs: Sequence[Graph], variables: Sequence[Variable]
) -> tuple[Workspace, dict[Graph, int]]:
    """Puts graphs in one workspace with some variables, for a job to run a copy of it."""
    placed = list(dict.fromkeys([*variables, *(v for each in graphs for v in each._slots)]))
    if context.deferred:
        context.deferred.flush_if_conflicting(placed, ())
    workspace = gather_for_job(placed).workspace
    return workspace, {each: workspace.graph_id(each._key(), each._message) for each in graphs}


class _Outline(NamedTuple):
    """A graph in plain values, which take far less time to make and compare than its message."""

    inputs: tuple[_Input, ...]
    nodes: tuple[_Node, ...]
    outputs: tuple[str, ...]

    def message(self, variable_names: Iterable[str], with_hints: bool = False) -> graph_pb2.Graph:
        message = graph_pb2.Graph(outputs=self.outputs)
        for name, dtype, shape in self.inputs:
            message.inputs.add(name=name, type=type_message(dtype, shape))
        self._add_nodes(message, message, iter(variable_names), with_hints)
        return message

    def _add_nodes(
        self,
        target: graph_pb2.Graph | graph_pb2.Subgraph,
        whole: graph_pb2.Graph,
        unused_names: Iterator[str],
        with_hints: bool,
    ) -> None:
        for name, operation, inputs, attributes in self.nodes:
            node = target.nodes.add(name=name, operation=operation, inputs=inputs)
            if operation == "variable":
                node.attributes.add(name="name", text=next(unused_names))
            for key, value in attributes:
                if key[0] == "_" and not with_hints:
                    continue
                if isinstance(value, str):
                    node.attributes.add(name=key, text=value)
                elif isinstance(value, _Outline):
                    names = [each[0] for each in value.inputs]
                    body = graph_pb2.Subgraph(inputs=names, outputs=value.outputs)
                    value._add_nodes(body, whole, unused_names, with_hints)
                    node.attributes.add(name=key, subgraph=len(whole.subgraphs))
                    whole.subgraphs.append(body)
                elif isinstance(value, tuple):
                    node.attributes.add(name=key, integers={"values": value})
                else:
                    node.attributes.add(name=key, number=_NUMBER.unpack(value)[0])


def _count(nodes: Sequence[_Node]) -> int:
    bodies = (dict(each[3])["body"] for each in nodes if each[1] == "scan")
    return len(nodes) + sum(_count(each.nodes) for each in bodies if isinstance(each, _Outline))


def subgraph(
    arguments: Sequence[Tensor], nodes: Sequence[Node], outputs: Sequence[Tensor]
) -> tuple[_Outline, list[Tensor]]:
    """The body that has these nodes, and the tensors that it needs after its arguments."""
    writer = _BodyWriter()
    for each in arguments:
        writer.declare(each.node, each.spec)
    for node in nodes:
        writer.add(node)
    results = tuple(map(writer.reference, outputs))
    return _Outline(tuple(writer.inputs), tuple(writer.nodes), results), writer.captured


@functools.lru_cache(maxsize=MAX_NODES)
def _node_name(wanted: str) -> str:
    return daemon_name(wanted.replace("#", "_"))


def _plain(attribute: Any) -> _Attribute:
    if isinstance(attribute, (str, _Outline)):
        return attribute
    return tuple(attribute) if isinstance(attribute, (list, tuple)) else _NUMBER.pack(attribute)


class _Writer:
    """Names nodes and writes them, each after its inputs."""

    def __init__(self) -> None:
        self.inputs: list[_Input] = []
        self.nodes: list[_Node] = []
        # In the order of their nodes, which get their names once they are placed.
        self.slots: list[Variable] = []
        self.constants: list[Variable] = []
        self.constant_keys: list[Hashable] = []
        self._names: dict[Node, str] = {}
        self._leaves: dict[Hashable, str] = {}
        self._uses: dict[str, int] = {}

    def declare(self, node: Node, spec: TensorSpec) -> None:
        self._names[node] = name = self._unique(spec.name or "input")
        self.inputs.append((name, spec.storage, tuple(spec.shape)))

    def reference(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return ""
        name = self._names[tensor.node]
        return f"{name}:{tensor.index}" if tensor.index else name

    def add(self, node: Node) -> None:
        if node in self._names:
            return
        if node.operation == "argument":
            raise escape_error()
        if node.operation == "input":
            raise InvalidArgumentError(
                "A tensor from an earlier call, or from outside the layer, was used",
                "Pass it as an argument, or keep it in a weight made with add_weight.",
            )
        if node.variable is not None:
            name = self._variable(node.variable)
        elif node.operation == "array":
            name = self._array(node.attributes["value"])
        elif node.operation == "constant":
            name = self._constant(node.attributes)
        else:
            inputs = [self.reference(each) for each in node.inputs]
            name = self._write(node.scope, node.operation, inputs, node.attributes)
        self._names[node] = name

    def _variable(self, variable: Variable) -> str:
        if variable not in self._leaves:
            self._leaves[variable] = self._write(f"{variable.path}/", "variable", [], {})
            self.slots.append(variable)
        return self._leaves[variable]

    def _constant(self, attributes: Mapping[str, Any]) -> str:
        key, value = repr(attributes), attributes["value"]
        if key not in self._leaves:
            if math.isfinite(value):
                name = self._write("", "constant", [], attributes)
            else:
                # The daemon takes only finite numbers.
                above = 0.0 if math.isnan(value) else math.copysign(1, value)
                parts = [self._constant({"value": each}) for each in (above, 0.0)]
                name = self._write("", "divide", parts, {})
            self._leaves[key] = name
        return self._leaves[key]

    def _array(self, array: Array) -> str:
        """A node cannot hold data, so an array becomes a variable that nothing writes."""
        if array.ndim == 0:
            dtype = {"dtype": "int32"} if array.dtype.kind == "i" else {}
            return self._constant({"value": float(array), **dtype})
        key = (array.shape, array.dtype.name, hashlib.sha256(array.tobytes()).hexdigest())
        if key not in self._leaves:
            with changed(scope=""):
                self.constants.append(Variable(array, trainable=False, name="constant"))
            self.constant_keys.append(key)
            self._leaves[key] = self._variable(self.constants[-1])
        return self._leaves[key]

    def _write(
        self, scope: str, operation: str, inputs: list[str], attributes: Mapping[str, Any]
    ) -> str:
        while inputs and not inputs[-1]:
            inputs.pop()
        name = self._unique(scope + operation)
        plain = tuple(zip(attributes, map(_plain, attributes.values()))) if attributes else ()
        self.nodes.append((name, operation, tuple(inputs), plain))
        return name

    def _unique(self, wanted: str) -> str:
        name = _node_name(wanted)
        uses = self._uses[name] = self._uses.get(name, 0) + 1
        return name if uses == 1 else f"{name}#{uses}"


class _BodyWriter(_Writer):
    """Makes an input of whatever it has not written, but for constants and lengths."""

    def __init__(self) -> None:
        super().__init__()
        self.captured: list[Tensor] = []

    def reference(self, tensor: Tensor | None) -> str:
        if tensor is None or tensor.node in self._names:
            return super().reference(tensor)
        node = tensor.node
        if node.is_length or node.operation == "constant":
            self.add(node)
            return self._names[node]
        key = node.variable or (node, tensor.index)
        if key not in self._leaves:
            self._leaves[key] = name = self._unique("captured")
            self.inputs.append((name, tensor.spec.storage, tensor.shape))
            self.captured.append(tensor)
        return self._leaves[key]
