"""A model's graphs, by the shapes that they serve, until something that they depend on changes."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from recurd._tracer.context import revision
from recurd._tracer.dependencies import Dependencies
from recurd._tracer.graph import Graph
from recurd._tracer.tensor import TensorSpec
from recurd._types import Shape
from recurd.errors import InvalidArgumentError

_MAX_CACHED_GRAPHS = 64
_MAX_SHORTCUTS = 1024

Build = Callable[[list[TensorSpec]], Graph]
# The layers, losses and other objects whose code a trace runs.
Roots = Callable[[], Iterable[object]]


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
        # What callers have worked out from the graphs. It lasts until the next trace.
        self._shortcuts: dict[Hashable, Any] = {}
        self._revision = revision()
        self._dependencies = Dependencies()

    def shortcut(self, key: Hashable) -> Any:
        """What was kept under `key`, or None."""
        found = self._shortcuts.get(key)
        return None if found is None or self._is_stale() else found

    def keep_shortcut(self, key: Hashable, value: object) -> None:
        if len(self._shortcuts) >= _MAX_SHORTCUTS:
            self._shortcuts.clear()
        self._shortcuts[key] = value

    def _is_stale(self) -> bool:
        return self._revision != revision() or self._dependencies.have_changed()

    def clear(self) -> None:
        self._graphs.clear()
        self._shortcuts.clear()
        self._seen.clear()
        self._dependencies = Dependencies()

    def get(
        self,
        key: Hashable,
        specs: Sequence[TensorSpec],
        shapes: Sequence[Shape],
        build: Build,
        roots: Roots,
    ) -> Graph:
        """The graph known by `key`, for inputs that are declared as `specs` and have `shapes`."""
        if self._is_stale():
            self._graphs.clear()
            self._shortcuts.clear()
        exact = [tuple(shape) for shape in shapes]
        graph: Graph | None = self._shortcuts.get((key, *exact))
        if not graph:
            graph = self._find(key, specs, exact, partial(self._trace, build, roots))
            self.keep_shortcut((key, *exact), graph)
        return graph

    def _find(
        self, key: Hashable, specs: Sequence[TensorSpec], exact: list[Shape], build: Build
    ) -> Graph:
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
            self._revision = revision()  # Tracing may build layers.

    def _trace(self, build: Build, roots: Roots, specs: list[TensorSpec]) -> Graph:
        self._shortcuts.clear()
        try:
            graph = build(specs)
        finally:
            # Afterwards, so that what the code itself changes does not count.
            self._dependencies = found = Dependencies(roots())
        if not found.generators:
            return graph
        # A second trace shows whether it draws numbers every time, or only once to set itself up.
        states, second = found.generator_states(), build(specs)
        if states != found.generator_states() or not graph.computes_as(second):
            raise InvalidArgumentError(
                "A layer, loss or metric draws from `random` or `np.random`, but its code is "
                "traced once, so every step would get the same numbers",
                "Use keras.random, or draw the numbers in `build` if they are meant to be fixed.",
            )
        self._dependencies = Dependencies(roots())
        return second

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
