"""Tensors that stay on the device after their step, each in a variable of its own."""

from __future__ import annotations

import math
from typing import Any

from recurd._tracer.tensor import Node, Tensor, in_order
from recurd._tracer.variable import Variable
from recurd._types import Shape

# Held tensors come back with the step if they are small. The others stay on the device.
MAX_FETCHED_ELEMENTS = 1 << 14
MAX_FETCHED_TENSORS = 128
# A gradient is kept by rows if its table has this many times as many as were looked up.
_MIN_SPARSENESS = 4
# A smaller table is copied sooner than its readers are found.
_MIN_TABLE_ELEMENTS = 1 << 19
_FROM_THE_HOST = ("array", "cast", "reshape")


def size_of(tensor: Tensor) -> int:
    return math.prod(length or 1 for length in tensor.shape)


def keep(tensor: Tensor, has_steady_shape: bool) -> tuple[Node, Tensor]:
    """The update that stores it, and the tensor that reads that."""
    lookup = _only_lookup(tensor) if tensor.node.operation == "gradient" else None
    return _keep_whole(tensor, has_steady_shape) if lookup is None else _keep_rows(tensor, lookup)


def _keep_whole(tensor: Tensor, has_steady_shape: bool) -> tuple[Node, Tensor]:
    """A variable's place is reused only by one of the same shape, so other sizes are rounded up."""
    size = size_of(tensor)
    shape = tensor.shape if has_steady_shape else (1 << (size - 1).bit_length(),)
    variable = Variable(None, shape, tensor.dtype, False, name="kept")  # type: ignore[arg-type]
    variable._needs_first_value = False
    kept = variable._as_found()
    kept.node.symbolic = False
    if has_steady_shape:
        return Node("assign", [variable._as_found(), tensor]), kept
    stored = _applied("pad", _reshaped(tensor, (size,)), shape, axis=0, after=variable.size - size)
    kept = _reshaped(_applied("slice", kept, (size,), axis=0, stop=size), tensor.shape)
    return Node("assign", [variable._as_found(), stored]), kept


def _applied(operation: str, x: Tensor, result: Shape, /, **attributes: Any) -> Tensor:
    """Without the checks of `ops`, which would take a good part of a tape's step."""
    return Tensor(Node(operation, [x], attributes), result, x.dtype)


def _reshaped(x: Tensor, shape: Shape) -> Tensor:
    return _applied("reshape", x, shape, shape=shape)


def _only_lookup(gradient: Tensor) -> Tensor | None:
    """The rows of an embedding, if they are few and the loss reads its table in no other way."""
    loss, *sources = gradient.node.inputs
    source = sources[gradient.index]
    table = source.node.variable if source is not None else None
    if loss is None or table is None or gradient.ndim != 2 or table.size < _MIN_TABLE_ELEMENTS:
        return None
    nodes = in_order([loss.node])
    readers = [x for x in nodes for y in x.inputs if y is not None and y.node.variable is table]
    if len(readers) != 1 or readers[0].operation != "embedding":
        return None
    lookup, ids = readers[0], readers[0].inputs[1]
    if ids is None or None in ids.shape or _MIN_SPARSENESS * size_of(ids) > table.shape[0]:
        return None
    is_asked_for = any(each is not None and each.node is lookup for each in sources)
    if is_asked_for or any(x.operation not in _FROM_THE_HOST for x in in_order([ids.node])):
        return None
    return Tensor(lookup, (*ids.shape, table.shape[1]), "float32")


def _keep_rows(gradient: Tensor, lookup: Tensor) -> tuple[Node, Tensor]:
    """A whole table's gradient takes long to copy. Adding up its rows gives the same bits."""
    node, ids, (count, width) = gradient.node, lookup.node.inputs[1], gradient.shape
    assert ids is not None
    node.inputs += (lookup,)
    rows = Tensor(node, lookup.shape, "float32", len(node.inputs) - 2)
    update, kept = _keep_whole(_reshaped(rows, (size_of(ids), width)), False)
    whole = Tensor(Node("cast", [ids], {"dtype": "int32"}), ids.shape, "int32")
    sums = Node("segment_sum", [kept, _reshaped(whole, (size_of(ids),))], {"count": count})
    return update, Tensor(sums, gradient.shape, "float32")
