"""What PyTorch code has asked for: calls, and the values that they will give.

A call only notes its operation and inputs, which takes microseconds. The tracer sees the calls of a
step when a value is needed, and only if no earlier step had the same ones.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from recurd._tracer.tensor import TensorSpec
from recurd._tracer.variable import Variable
from recurd._types import Array

# A value's `reads` and `sources` are sets of bits, one for each `Stored` tensor. These come first.
FROM_GRADIENT = 1  # In `reads`.
UNWRITTEN = 1  # In `sources`: a parameter's new value, which the daemon does not have yet.
ELSEWHERE = 2  # In `sources`: an ordinary tensor, or a step that has ended.

Axes = tuple[int, ...]

_serials, _new_bits = itertools.count(), itertools.count(2)
_free_bits: list[int] = []


def storage_of(dtype: torch.dtype) -> str:
    return "float32" if dtype.is_floating_point else "bool" if dtype == torch.bool else "int32"


class Kind:
    """A shape and a type. `kind_of` shares them, so they compare by identity."""

    def __init__(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        self.shape, self.dtype, self.size = torch.Size(shape), dtype, math.prod(shape)
        self.spec = TensorSpec(tuple(shape), storage_of(dtype))
        self.is_float = dtype.is_floating_point
        # Set once a parameter has it. Other shapes may change with every batch.
        self.is_steady = False


kind_of = functools.lru_cache(maxsize=1 << 14)(Kind)


@dataclass(eq=False)
class Op:
    """A function with all its arguments but the tensors, for tensors of certain kinds."""

    lowering: Callable[..., Any]
    # Gives the arguments and the keywords, with these in the tensors' places.
    arguments: Callable[[Sequence[Any]], tuple[list[Any], dict[str, Any]]]
    # PyTorch's own function, for inputs that are in this process.
    function: Callable[..., Any] | None
    inputs: Sequence[Kind]
    # No gradient passes it, though an input needs one.
    stops: bool
    outputs: Sequence[Kind] = ()
    # Makes what the caller gets of a list of results.
    pack: Callable[[list[Any]], Any] = tuple
    nodes: int = 0

    def __call__(self, inputs: Sequence[Value]) -> list[Value]:
        reads = sources = 0
        for each in inputs:
            reads |= each.reads
            sources |= each.sources
        call, sources = Call(self, inputs, next(_serials)), 0 if self.stops else sources
        return [
            Value(kind, call, index, reads, sources if kind.is_float else 0)
            for index, kind in enumerate(self.outputs)
        ]


class Call(NamedTuple):
    op: Op
    inputs: Sequence[Value]
    serial: int


class Home:
    """What the steps of one module share: their graphs, and room for the values that they keep."""

    def __init__(self) -> None:
        self.plans: OrderedDict[Hashable, Any] = OrderedDict()
        # The count and the rates of `fit`. Later fits use them too, and so the same graphs.
        self.scalars: dict[str, Any] = {}
        # By shape and type: each variable, and what tells whether its value is still wanted.
        self.slots: dict[Hashable, dict[Variable, Callable[[], object]]] = {}


class Place(NamedTuple):
    """A variable that holds a value with its axes in this order, perhaps flattened and padded."""

    variable: Variable
    axes: Axes | None
    home: Home


class Value:
    """It never changes. It is `known` here, has a `place` on the daemon, or waits for its `call`.

    One that a gradient may pass keeps its call, and one that has none of the three is lost.
    """

    __slots__ = (
        "__weakref__",
        "call",
        "index",
        "kind",
        "known",
        "origin",
        "place",
        "reads",
        "sources",
    )

    def __init__(
        self, kind: Kind, call: Call | None = None, index: int = 0, reads: int = 0, sources: int = 0
    ) -> None:
        self.kind, self.call, self.index = kind, call, index
        # The stored tensors that it is computed from, and those that its gradient reaches.
        self.reads, self.sources = reads, sources
        self.known: Array | None = None
        self.place: Place | None = None
        # The stored or ordinary tensor that gets its gradient.
        self.origin: Any = None

    @property
    def is_pending(self) -> bool:
        return self.known is None and self.place is None and self.call is not None


def reads_of(values: Iterable[Value]) -> int:
    return functools.reduce(operator.or_, [each.reads for each in values], 0) & ~FROM_GRADIENT


class Memory:
    """What a tensor and its views have in common. An operation in place gives it a new value."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value


class Stored(Memory):
    """A parameter, a buffer or an optimizer's state. Its `value` is `found` until it is written."""

    def __init__(self, kind: Kind, place: Place, needs_gradient: bool = False) -> None:
        self.kind, self.place, self.needs_gradient = kind, place, needs_gradient
        self.bit = _free_bits.pop() if _free_bits else 1 << next(_new_bits)
        weakref.finalize(self, _free_bits.append, self.bit).atexit = False
        self.gradient: Any = None
        # How many parameters share it, if it counts their steps.
        self.users = 0
        self.views: weakref.WeakSet[Handle] = weakref.WeakSet()
        self.hooks: dict[int, Callable[[Any], Any]] = OrderedDict()
        kind.is_steady = True
        self.refresh()

    def refresh(self) -> None:
        """Takes what the variable holds now."""
        pending.writes.pop(self, None)
        found = Value(self.kind, None, 0, self.bit, self.bit if self.needs_gradient else 0)
        found.place, found.origin = self.place, self
        self.value = self.found = found

    def write(self, value: Value) -> None:
        """The value must be no other tensor's."""
        self.value, pending.writes[self] = value, None
        value.reads |= self.bit
        if self.needs_gradient:
            value.sources = UNWRITTEN


class Handle:
    """A tensor of the program's: some memory, and the operations that make its view of that.

    `strides` are those that PyTorch would give it. They say whether a reshape of it is a copy.
    """

    __slots__ = ("__weakref__", "_seen", "_value", "memory", "strides", "view")

    def __init__(
        self, memory: Memory, value: Value, view: tuple[Op, ...] = (), strides: Axes | None = None
    ) -> None:
        self.memory, self.view, self.strides = memory, view, strides
        self._seen, self._value = memory.value, value
        if not isinstance(memory, Stored):
            pending.handles.append(weakref.ref(self))
        elif view:
            memory.views.add(self)

    @property
    def value(self) -> Value:
        value = self.memory.value
        if value is not self._seen:
            self._seen = value
            for op in self.view:
                [value] = op([value])
            self._value = value
        return self._value

    def part_from_base(self, value: Value) -> None:
        self._seen = self._value = value
        self.memory, self.view, self.strides = Memory(value), (), None
        pending.handles.append(weakref.ref(self))

    def write(self, value: Value) -> None:
        """Gives its whole memory a new value."""
        if isinstance(self.memory, Stored):
            self.memory.write(value)
        else:
            self.memory.value = value
            pending.handles.append(weakref.ref(self))


class _Pending:
    """What has been asked for since the daemon last ran a step."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.handles: list[weakref.ref[Handle]] = []
        self.writes: weakref.WeakKeyDictionary[Stored, None] = weakref.WeakKeyDictionary()
        self.gradients: list[weakref.ref[Handle]] = []
        # The first operation that read a variable, and the size of all that have followed.
        self.first: Op | None = None
        self.nodes = self.elements = 0
        # Set while code runs once for many batches, so that no tensor has a value.
        self.is_tracing = False
        # In a trace: the number of its step, how often it has drawn random numbers, and the
        # ordinary tensors that it has written to, each with what it was before.
        self.counter: Stored | None = None
        self.draws = 0
        self.converted: list[tuple[weakref.ref[Any], Any]] = []


pending = _Pending()
