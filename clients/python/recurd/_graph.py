"""Traced code as the flat graph that the daemon runs, and a cache of such graphs."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Callable

from recurd._context import changed, context
from recurd._home import daemon_name, gather
from recurd._remote.workspace import Workspace
from recurd._tensor import Node, Tensor, TensorSpec, in_order
from recurd._types import Array, Shape, TensorType, type_message
from recurd._variable import Variable
from recurd.errors import InvalidArgumentError
from recurd.v1 import graph_pb2

_MAX_NODES = 4096
_MAX_CACHED_GRAPHS = 64

_revision = 0


def invalidate_graphs() -> None:
    """Has every model traced again, after a change that traced code may depend on."""
    global _revision
    _revision += 1


def revision() -> int:
    return _revision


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
        writer.message.outputs.extend(map(writer.reference, outputs))
        if len(writer.message.nodes) > _MAX_NODES:
            raise InvalidArgumentError(
                f"The step takes {len(writer.message.nodes)} operations, of at most {_MAX_NODES}",
                "Shorten loops in Python, or use LSTM, GRU or SimpleRNN in their place.",
            )
        self.inputs = list(inputs.values())
        self.outputs = [each.spec for each in outputs]
        self.variables = [each for each in writer.slots if each not in writer.constants]
        self._message, self._slots, self._constants = writer.message, writer.slots, writer.constants
        targets = (node.inputs[0] for node in updates)
        self._written = [each.node.variable for each in targets if each is not None]
        self._trains = any(node.operation not in ("assign", "increment") for node in updates)
        self._keys: list[str] | None = None
        self._digest = b""

    def declarations(self) -> tuple[graph_pb2.Graph, list[tuple[str, TensorType]]]:
        """The graph and its variables under names of their own, for an estimate of its memory."""
        self._name_variables([f"variable_{index}" for index in range(len(self._slots))])
        return self._message, list(zip(self._keys or (), (each.type for each in self._slots)))

    def place(self) -> tuple[Workspace, int]:
        """Readies it to run. Its variables may move whenever another graph is placed."""
        if context.recording:
            context.recording.make_way(self.variables, self._written)
        workspace = gather(self.variables, self._constants).workspace
        self._name_variables([each.key for each in self._slots])
        graph_id = workspace.graph_id(self._digest, lambda: self._message)
        for variable in self._written:
            assert variable is not None
            variable.is_zero = False
        return workspace, graph_id

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Takes one step."""
        workspace, graph_id = self.place()
        stored = [each.astype(spec.storage, copy=False) for each, spec in zip(arrays, self.inputs)]
        results = workspace.run(graph_id, stored, trains=self._trains)
        return [each.astype(spec.dtype, copy=False) for each, spec in zip(results, self.outputs)]

    def _name_variables(self, keys: list[str]) -> None:
        if keys != self._keys:
            for slot, key in zip(self._slots.values(), keys):
                slot.text = key
            self._digest = hashlib.sha256(self._message.SerializeToString()).digest()
            self._keys = keys


class _Writer:
    """Names nodes and writes them, each after its inputs."""

    def __init__(self) -> None:
        self.message = graph_pb2.Graph()
        # Where each variable's name goes, once it has a home.
        self.slots: dict[Variable, graph_pb2.Attribute] = {}
        self.constants: list[Variable] = []
        self._names: dict[Node, str] = {}
        self._leaves: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()

    def declare(self, node: Node, spec: TensorSpec) -> None:
        self._names[node] = name = self._unique(spec.name or "input")
        self.message.inputs.add(name=name, type=type_message(spec.storage, spec.shape))

    def reference(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return ""
        name = self._names[tensor.node]
        return f"{name}:{tensor.index}" if tensor.index else name

    def add(self, node: Node) -> None:
        if node in self._names:
            return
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
            name = self._write(node.scope, node.operation, inputs, node.attributes).name
        self._names[node] = name

    def _variable(self, variable: Variable) -> str:
        if variable not in self._leaves:
            node = self._write(f"{variable.path}/", "variable", [], {"name": ""})
            self._leaves[variable], self.slots[variable] = node.name, node.attributes[0]
        return self._leaves[variable]

    def _constant(self, attributes: Mapping[str, Any]) -> str:
        key, value = repr(attributes), attributes["value"]
        if key not in self._leaves:
            if math.isfinite(value):
                node = self._write("", "constant", [], attributes)
            else:
                # The daemon takes only finite numbers.
                above = 0.0 if math.isnan(value) else math.copysign(1, value)
                parts = [self._constant({"value": each}) for each in (above, 0.0)]
                node = self._write("", "divide", parts, {})
            self._leaves[key] = node.name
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
            self._leaves[key] = self._variable(self.constants[-1])
        return self._leaves[key]

    def _write(
        self, scope: str, operation: str, inputs: list[str], attributes: Mapping[str, Any]
    ) -> graph_pb2.Node:
        while inputs and not inputs[-1]:
            inputs.pop()
        name = self._unique(scope + operation)
        node = self.message.nodes.add(name=name, operation=operation, inputs=inputs)
        for key, value in attributes.items():
            if isinstance(value, str):
                node.attributes.add(name=key, text=value)
            elif isinstance(value, (list, tuple)):
                node.attributes.add(name=key, integers=graph_pb2.Integers(values=value))
            else:
                node.attributes.add(name=key, number=float(value))
        return node

    def _unique(self, wanted: str) -> str:
        name = daemon_name(wanted.replace("#", "_"))
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"


Build = Callable[[list[TensorSpec]], Graph]


class GraphCache:
    """A model's graphs. One serves every shape of batch, unless its code needs a fixed length.

    With `learns_shapes`, an axis other than the batch is left free only once it has varied: code
    that was never given a declared input may read any length from `shape`.
    """

    def __init__(self) -> None:
        self.learns_shapes = False
        # None stands for shapes that are too free to be traced.
        self._graphs: OrderedDict[Hashable, Graph | None] = OrderedDict()
        self._seen: dict[Hashable, list[Shape]] = {}
        self._revision = _revision

    def clear(self) -> None:
        self._graphs.clear()
        self._seen.clear()

    def get(
        self, key: Hashable, specs: Sequence[TensorSpec], shapes: Sequence[Shape], build: Build
    ) -> Graph:
        """The graph known by `key`, for inputs that are declared as `specs` and have `shapes`."""
        if self._revision != _revision:
            self._graphs.clear()
        exact = [tuple(shape) for shape in shapes]
        any_batch = [(None, *shape[1:])[: len(shape)] for shape in exact]
        loosest = self._learn(key, any_batch) if self.learns_shapes else [s.shape for s in specs]
        try:
            for attempt in (loosest, any_batch):
                graph = self._attempt(key, specs, attempt, build)
                if graph:
                    return graph
            identity = (key, *exact)
            graph = self._graphs.get(identity) or build(_with(specs, exact))
            self._remember(identity, graph)
            return graph
        finally:
            self._revision = _revision  # Tracing may build layers.

    def _learn(self, key: Hashable, shapes: list[Shape]) -> list[Shape]:
        ranks = (key, *map(len, shapes))
        self._seen[ranks] = [
            tuple(a if a == b else None for a, b in zip(before, now))
            for before, now in zip(self._seen.get(ranks, shapes), shapes)
        ]
        return self._seen[ranks]

    def _attempt(
        self, key: Hashable, specs: Sequence[TensorSpec], shapes: list[Shape], build: Build
    ) -> Graph | None:
        identity = (key, *shapes)
        graph = self._graphs.get(identity)
        if identity not in self._graphs:
            # Code can trip over None in any way. A real fault comes up again with exact shapes.
            with contextlib.suppress(Exception):
                graph = build(_with(specs, shapes))
        self._remember(identity, graph)
        return graph

    def _remember(self, identity: Hashable, graph: Graph | None) -> None:
        self._graphs[identity] = graph
        self._graphs.move_to_end(identity)
        if len(self._graphs) > _MAX_CACHED_GRAPHS:
            self._graphs.popitem(last=False)


def _with(specs: Sequence[TensorSpec], shapes: Sequence[Shape]) -> list[TensorSpec]:
    return [replace(spec, shape=shape) for spec, shape in zip(specs, shapes)]
