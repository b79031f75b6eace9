"""Writes ONNX's nodes, and holds the table of converters from recurd's operations."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from recurd.errors import UnsupportedError
from recurd.v1 import graph_pb2

# Inside the graph the types are the daemon's. ONNX's sizes and conditions need the other two.
FLOAT, INT, SIZE, BOOL = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL
_GIVE_BOOL = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN", "IsInf"}
_GIVE_SIZE = {"Shape", "ArgMax", "ArgMin"}


@dataclass(frozen=True, eq=False)
class Value:
    """A number or a list of numbers that is combined with it takes its type."""

    writer: Writer
    name: str
    type: int

    def apply(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.writer.node(kind, self, *others, **attributes)

    def combined(self, kind: str, other: Any, **attributes: Any) -> Value:
        return self.apply(kind, self.like(other), **attributes)

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.writer.constant(other, self.type)

    def cast(self, wanted: int) -> Value:
        return (
            self if self.type == wanted else self.writer.node("Cast", self, type=wanted, to=wanted)
        )

    def size(self, axis: int) -> Value:
        """The length of an axis, as a list of one."""
        return self.apply("Shape").apply("Gather", [axis])

    def choose(self, chosen: Value, otherwise: Any) -> Value:
        inputs = self.cast(BOOL), chosen, chosen.like(otherwise)
        return self.writer.node("Where", *inputs, type=chosen.type)

    def __add__(self, other: Any) -> Value:
        return self.combined("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.combined("Sub", other)

    def __rsub__(self, other: Any) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Value:
        return self.combined("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.combined("Div", other)

    def __neg__(self) -> Value:
        return self.apply("Neg")


class Writer:
    """One graph or body. A body may read the values of the graphs around it."""

    def __init__(
        self, subgraphs: Sequence[graph_pb2.Subgraph], outer: Writer | None = None
    ) -> None:
        self.subgraphs = subgraphs
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.initializers: list[Any] = []
        self._serials: Iterator[int] = outer._serials if outer else itertools.count()
        # New values are named after the node that is being converted.
        self.scope: str = outer.scope if outer else ""

    def inner(self) -> Writer:
        return Writer(self.subgraphs, self)

    def _new(self, kind: int) -> Value:
        return Value(self, f"{self.scope}@{next(self._serials)}", kind)

    def borrow(self, value: Value) -> Value:
        """So that what is computed from an outer graph's value is written here."""
        return Value(self, value.name, value.type)

    def argument(self, kind: int) -> Value:
        value = self._new(kind)
        self.inputs.append(helper.make_tensor_value_info(value.name, kind, None))
        return value

    def constant(self, contents: Any, kind: int = SIZE) -> Value:
        value, array = self._new(kind), np.asarray(contents, helper.tensor_dtype_to_np_dtype(kind))
        self.initializers.append(numpy_helper.from_array(array, value.name))
        return value

    def sizes(self, parts: Sequence[Value | int]) -> Value:
        """A list, from scalars and lists."""
        lists = [
            x.cast(SIZE).apply("Reshape", [-1]) if isinstance(x, Value) else [x] for x in parts
        ]
        return self.node("Concat", *lists, axis=0, type=SIZE) if parts else self.constant([])

    def many(
        self, kind: str, inputs: Sequence[Any], types: Sequence[int], **more: Any
    ) -> list[Value]:
        """An input is a value, None if it is left out, or else sizes."""
        given = (x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs)
        names = ["" if each is None else each.name for each in given]
        results = list(map(self._new, types))
        self.nodes.append(helper.make_node(kind, names, [x.name for x in results], **more))
        return results

    def node(self, kind: str, *inputs: Any, type: int | None = None, **attributes: Any) -> Value:
        usual = BOOL if kind in _GIVE_BOOL else SIZE if kind in _GIVE_SIZE else None
        return self.many(kind, inputs, [type or usual or inputs[0].type], **attributes)[0]

    def body(self, outputs: Sequence[Value]) -> Any:
        """Each output gets a name of its own, as it may be an input, or be given twice."""
        copies = [self.node("Identity", each) for each in outputs]
        declared = [helper.make_tensor_value_info(x.name, x.type, None) for x in copies]
        return helper.make_graph(self.nodes, "body", self.inputs, declared, self.initializers)

    def convert(self, nodes: Sequence[graph_pb2.Node], values: dict[str, Value]) -> None:
        """Adds their results to `values`, which has what they read. Each follows its inputs."""
        for node in nodes:
            if node.operation not in _CONVERTERS:
                raise cannot_export(node.name, f"the operation {node.operation}")
            self.scope = node.name
            inputs = [values[name] if name else None for name in node.inputs]
            attributes = dict(map(_attribute, node.attributes))
            made = _CONVERTERS[node.operation](Call(self, node, inputs, attributes))
            for index, each in enumerate([made] if isinstance(made, Value) else made):
                values[f"{node.name}:{index}" if index else node.name] = each


@dataclass(frozen=True)
class Call:
    """A node of recurd's that is being converted. Indexing gives its inputs."""

    writer: Writer
    node: graph_pb2.Node
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]

    def __getitem__(self, place: int) -> Value:
        value = self.inputs[place]
        assert value is not None
        return value

    def optional(self, place: int) -> Value | None:
        return self.inputs[place] if place < len(self.inputs) else None

    def rest(self, first: int) -> list[Value]:
        return [each for each in self.inputs[first:] if each is not None]

    def whole(self, name: str, default: int = 0) -> int:
        return int(self.attributes.get(name, default))

    def length(self, place: int, name: str, default: int = 0) -> Value:
        """One that is given as an input or as an attribute, as a list of one."""
        return self.writer.sizes([self.optional(place) or self.whole(name, default)])


def _attribute(attribute: graph_pb2.Attribute) -> tuple[str, Any]:
    kind = attribute.WhichOneof("value")
    assert kind
    value = getattr(attribute, kind)
    return attribute.name, list(value.values) if kind == "integers" else value


def cannot_export(name: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} cannot be exported to ONNX, because it uses {what}",
        "Export a model without that part, and compute it where you use the results.",
    )


Converter = Callable[[Call], Value | Sequence[Value]]
_Converter = TypeVar("_Converter", bound=Converter)
_CONVERTERS: dict[str, Converter] = {}


def converts(*operations: str) -> Callable[[_Converter], _Converter]:
    def register(converter: _Converter) -> _Converter:
        _CONVERTERS.update(dict.fromkeys(operations, converter))
        return converter

    return register
