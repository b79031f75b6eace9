"""Makes one graph with free axes, of several traces of the same code with other lengths.

PyTorch code reads lengths as plain numbers. So the traces must have the same operations, and each
number in which they differ must be a x + b in all of them, where x is the length of an axis or the
product of two. There are more traces than such a formula has unknowns.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from recurd import _ops as ops
from recurd._tracer.loops import Body
from recurd._tracer.tensor import Node, Tensor, in_order
from recurd._tracer.trace import Trace
from recurd.errors import UnsupportedError
from recurd.torch._lowering import bodies, scan
from recurd.torch._tracing import Traced

_SHAPED = ("reshape", "broadcast", "fill")
# The attributes for which an operation also takes lengths, as its next inputs.
_AMOUNTS = {"slice": ("start", "stop"), "pad": ("before", "after")} | dict.fromkeys(
    ["tile", "repeat", "arange", "segment_sum", "segment_max"], ("count",)
)


def _differs(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"The code needs inputs of one shape, since {what} with their lengths", "Keep those fixed."
    )


def _are_equal(items: Sequence[Any]) -> bool:
    return all(each == items[0] for each in items)


def with_free_axes(traces: Sequence[Traced]) -> Traced:
    with Trace():
        return _Merger(traces).result


class _Merger:
    """Its methods take what stands in one place of each trace."""

    def __init__(self, traces: Sequence[Traced]) -> None:
        self._made: dict[tuple[Node, ...], Node] = {}
        self._shapes = {x.node: x.shape for each in traces for x in each.outputs}
        self._inputs = list(zip(*(each.inputs for each in traces)))
        self._made.update((_nodes(each), Node("input")) for each in self._inputs)
        self._visit([[*_nodes(each.outputs), *each.updates] for each in traces])
        self.result = Traced(
            list(map(self._tensor, self._inputs)),
            list(map(self._tensor, zip(*(each.outputs for each in traces)))),
            [self._made[each] for each in zip(*(each.updates for each in traces))],
        )

    def _visit(self, roots: Sequence[Sequence[Node]]) -> None:
        orders = [list(in_order(each)) for each in roots]
        if not _are_equal([[x.operation for x in each] for each in orders]):
            raise _differs("its operations change")
        read = (x for each in orders for node in each for x in node.inputs if x is not None)
        self._shapes.update((each.node, each.shape) for each in read)
        for nodes in zip(*orders):
            if nodes not in self._made:
                self._made[nodes] = self._node(nodes)

    def _tensor(self, tensors: Sequence[Any]) -> Any:
        if (first := tensors[0]) is None:
            return None
        if _nodes(tensors) not in self._made or not _are_equal(
            [(x.index, x.ndim) for x in tensors]
        ):
            raise _differs("its operations change")
        shape = [n[0] if _are_equal(n) else None for n in zip(*(each.shape for each in tensors))]
        return Tensor(self._made[_nodes(tensors)], shape, first.dtype, first.index)

    def _node(self, nodes: Sequence[Node]) -> Node:
        first, name = nodes[0], nodes[0].operation
        if not _are_equal([(len(x.inputs), x.variable) for x in nodes]):
            raise _differs("its operations change")
        given = list(zip(*(each.inputs for each in nodes)))
        inputs, attributes = list(map(self._tensor, given)), dict(first.attributes)
        if name in ("scan", "array"):
            return (self._scan(nodes, inputs[0]) if name == "scan" else self._array(nodes)).node
        values = {key: [x.attributes.get(key) for x in nodes] for key in attributes}
        varied: dict[str, Any] = {key: each for key, each in values.items() if not _are_equal(each)}
        if not varied:
            return first.with_inputs(inputs) if inputs else first
        if name == "constant":
            return ops.cast(
                self._length(varied["value"], []), attributes.get("dtype", "float32")
            ).node
        if name in _SHAPED and varied.pop("shape", None):
            del attributes["shape"]
            axes = zip(*(self._shapes[each] for each in nodes))
            inputs += [ops.convert_to_tensor(self._length(each, given)) for each in axes]
        inputs = [each for each in inputs if each is not None]
        for key in _AMOUNTS.get(name, ()):
            inputs.append(self._length(varied.pop(key), given) if key in varied else None)
            attributes = {k: x for k, x in attributes.items() if k != key or inputs[-1] is None}
        if varied:
            raise _differs(f"the {next(iter(varied))} of a `{name}` changes")
        return Node(name, inputs, attributes)

    def _length(self, numbers: Sequence[Any], near: Sequence[Sequence[Any]]) -> Any:
        """The axes of the operation's own inputs are tried first."""
        if _are_equal(numbers):
            return numbers[0]
        axes = [
            (lengths, tensors, axis)
            for tensors in (*near, *self._inputs)
            if tensors[0] is not None
            for axis, lengths in enumerate(zip(*(each.shape for each in tensors)))
            if not _are_equal(lengths)
        ]
        for factors in (*zip(axes), *itertools.combinations_with_replacement(axes, 2)):
            xs = [math.prod(each) for each in zip(*(lengths for lengths, _, _ in factors))]
            other = next((i for i, x in enumerate(xs) if x != xs[0]), 0)
            if not other or None in numbers:
                continue
            a = int((numbers[other] - numbers[0]) // (xs[other] - xs[0]))
            b = int(numbers[0] - a * xs[0])
            if all(a * x + b == number for x, number in zip(xs, numbers)):
                x = ops.product(ops.shape(self._tensor(each))[axis] for _, each, axis in factors)
                x = x if a == 1 else x * a
                return x + b if b else x
        raise _differs(f"it computes the numbers {list(numbers)}, which change")

    def _array(self, nodes: Sequence[Node]) -> Tensor:
        """One that the code has made for each batch: full, counting, or a causal mask."""
        arrays = [each.attributes["value"] for each in nodes]
        first = arrays[0]
        if all(np.array_equal(each, first) for each in arrays):
            return Tensor(nodes[0], first.shape, first.dtype.name)
        if not first.ndim:
            return ops.cast(self._length([x.item() for x in arrays], []), first.dtype)
        shape = [self._length(each, []) for each in zip(*(x.shape for x in arrays))]
        if all((each == first.flat[0]).all() for each in arrays):
            return ops.full(shape, first.flat[0].item(), first.dtype)
        for axis in range(first.ndim):
            after = [1] * (first.ndim - axis - 1)
            if all((x == np.arange(x.shape[axis]).reshape(-1, *after)).all() for x in arrays):
                counts = ops.reshape(ops.arange(shape[axis]), [-1, *after])
                return ops.cast(ops.broadcast_to(counts, shape), first.dtype)
        for k in (0, -1) if first.ndim > 1 else ():
            below, above = first[..., -1, 0].flat[0].item(), first[..., 0, -1].flat[0].item()
            if all(
                (x == np.where(np.tri(x.shape[-2], x.shape[-1], k), below, above)).all()
                for x in arrays
            ):
                mask = ops.where(ops.tri(shape[-2], shape[-1], k, "bool"), below, above)
                return ops.cast(ops.broadcast_to(mask, shape), first.dtype)
        raise _differs("a tensor that it makes changes")

    def _scan(self, nodes: Sequence[Node], count: Tensor) -> Tensor:
        old, results = zip(*(bodies[each] for each in nodes))
        body = Body(nodes[0].attributes.get("axis", 0))
        for enter, tables in (
            (body.state, [x.states for x in old]),
            (body.element, [x.sequences for x in old]),
        ):
            for arguments, sources in zip(zip(*tables), zip(*(each.values() for each in tables))):
                self._made[_nodes(arguments)] = enter(self._tensor(sources)).node
        self._shapes.update((x.node, x.shape) for each in results for x in each)
        self._visit(list(map(_nodes, results)))
        made = list(map(self._tensor, zip(*results)))
        return scan(body, count, made, "reverse" in nodes[0].attributes)[0]


def _nodes(tensors: Sequence[Tensor]) -> tuple[Node, ...]:
    return tuple(each.node for each in tensors)
