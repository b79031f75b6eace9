"""Builds the flat graphs that the daemon runs. docs/protocol.md lists the operations."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from recurd._types import Shape, type_message
from recurd._variable import Variable
from recurd.v1 import graph_pb2


@dataclass(frozen=True)
class Symbol:
    """A tensor in a graph."""

    reference: str
    # What a softmax or sigmoid was applied to. A crossentropy of that is exact when it saturates.
    logits: Symbol | None = None

    def result(self, index: int) -> Symbol:
        """Another result of the same node."""
        return Symbol(f"{self.reference}:{index}")


class GraphBuilder:
    """`training_step` counts the updates so far, and is None in a graph that does not train."""

    def __init__(self, training_step: Variable | None = None) -> None:
        self.training_step = training_step
        self._graph = graph_pb2.Graph()
        self._scope = ""
        self._uses: Counter[str] = Counter()
        self._variables: dict[str, Symbol] = {}

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefixes the names of nodes, so that the daemon's errors point at a layer."""
        outer, self._scope = self._scope, f"{self._scope}{name}/"
        yield
        self._scope = outer

    def input(self, name: str, dtype: str, shape: Shape) -> Symbol:
        self._graph.inputs.add(name=name, type=type_message(dtype, shape))
        return Symbol(name)

    def constant(self, value: float) -> Symbol:
        return self.apply("constant", value=value)

    def apply(
        self,
        operation: str,
        *inputs: Symbol | Variable,
        **attributes: float | str | Sequence[int],
    ) -> Symbol:
        """Adds a node, and returns its first result."""
        references = [self._symbol(each).reference for each in inputs]
        name = self._unique(self._scope + operation)
        node = self._graph.nodes.add(name=name, operation=operation, inputs=references)
        for key, value in attributes.items():
            if isinstance(value, str):
                node.attributes.add(name=key, text=value)
            elif isinstance(value, (int, float)):
                node.attributes.add(name=key, number=value)
            else:
                node.attributes.add(name=key, integers=graph_pb2.Integers(values=value))
        return Symbol(name)

    def finish(self, outputs: Iterable[Symbol]) -> graph_pb2.Graph:
        self._graph.outputs.extend(output.reference for output in outputs)
        return self._graph

    def _symbol(self, source: Symbol | Variable) -> Symbol:
        if isinstance(source, Symbol):
            return source
        if source.path not in self._variables:
            self._variables[source.path] = self.apply("variable", name=source.path)
        return self._variables[source.path]

    def _unique(self, name: str) -> str:
        earlier = self._uses[name]
        self._uses[name] += 1
        return f"{name}.{earlier}" if earlier else name
