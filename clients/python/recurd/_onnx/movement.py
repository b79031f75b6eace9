"""Sources, movement and lookups."""

from __future__ import annotations

from recurd._onnx.writer import FLOAT, INT, SIZE, Call, Value, converts

# Beyond either end of any axis.
_FAR = 2**62


def _named_type(call: Call) -> int:
    return int(INT if call.attributes.get("dtype") == "int32" else FLOAT)


def _shape(call: Call, first: int) -> Value:
    return call.writer.sizes(call.attributes.get("shape") or call.rest(first))


def _scalar(sizes: Value) -> Value:
    return sizes.apply("Reshape", [])


def positions(count: Value) -> Value:
    return count.like(0).apply("Range", _scalar(count), count.like(1))


def reversed_along(x: Value, axis: int) -> Value:
    return x.apply("Slice", [-1], [-_FAR], [axis], [-1])


def repeated(x: Value, count: Value, axis: int) -> Value:
    return x.apply("Gather", positions(x.size(axis) * count) / count, axis=axis)


@converts("constant")
def _constant(call: Call) -> Value:
    return call.writer.constant(call.attributes["value"], _named_type(call))


@converts("fill")
def _fill(call: Call) -> Value:
    return _constant(call).apply("Expand", _shape(call, 0))


@converts("length")
def _length(call: Call) -> Value:
    return _scalar(call[0].size(call.whole("axis"))).cast(INT)


@converts("arange")
def _arange(call: Call) -> Value:
    return positions(call.length(0, "count")).cast(INT)


@converts("cast")
def _cast(call: Call) -> Value:
    return call[0].cast(_named_type(call))


@converts("identity", "stop_gradient")
def _identity(call: Call) -> Value:
    return call[0]


@converts("reshape")
def _reshape(call: Call) -> Value:
    return call[0].apply("Reshape", _shape(call, 1))


@converts("expand_dims", "squeeze")
def _change_rank(call: Call) -> Value:
    kind = "Squeeze" if call.node.operation == "squeeze" else "Unsqueeze"
    return call[0].apply(kind, [call.whole("axis")])


@converts("transpose")
def _transpose(call: Call) -> Value:
    axes = call.attributes.get("axes")
    return call[0].apply("Transpose", perm=[each % len(axes) for each in axes] if axes else None)


@converts("broadcast")
def _broadcast(call: Call) -> Value:
    """Expand keeps an axis where it is given 1."""
    return call[0].apply("Expand", _shape(call, 1).combined("Max", 1))


@converts("slice")
def _slice(call: Call) -> Value:
    step = call.whole("step", 1)
    start = call.length(1, "start", 0 if step > 0 else -1)
    stop = call.length(2, "stop", _FAR if step > 0 else -_FAR)
    return call[0].apply("Slice", start, stop, [call.whole("axis")], [step])


def _from_the_start(start: Value, length: Value) -> Value:
    start = start.writer.sizes([start])
    return start.combined("Less", 0).choose(start + length, start)


@converts("slice_at")
def _slice_at(call: Call) -> Value:
    x, axis = call[0], call.whole("axis")
    start = _from_the_start(call[1], x.size(axis))
    return x.apply("Gather", positions(call.length(2, "count")) + start, axis=axis)


@converts("slice_update")
def _slice_update(call: Call) -> Value:
    x, block, axis = call[0], call[1], call.whole("axis")
    start = _from_the_start(call[2], x.size(axis))
    after = x.apply("Slice", start + block.size(axis), [_FAR], [axis])
    return x.apply("Slice", [0], start, [axis]).apply("Concat", block, after, axis=axis)


@converts("pad")
def _pad(call: Call) -> Value:
    """Without Pad's input `axes`, which ONNX Runtime loses track of beside a Transpose."""
    x, axis = call[0], [call.whole("axis")]
    zeros = x.apply("Shape") * 0
    sides = call.length(1, "before"), call.length(2, "after")
    pads = call.writer.sizes([zeros.apply("ScatterElements", axis, each) for each in sides])
    return x.apply("Pad", pads, x.like(call.attributes.get("value", 0)))


@converts("tile")
def _tile(call: Call) -> Value:
    x, axis = call[0], call.whole("axis")
    places = positions(x.size(axis) * call.length(1, "count")).apply("Mod", x.size(axis))
    return x.apply("Gather", places, axis=axis)


@converts("repeat")
def _repeat(call: Call) -> Value:
    return repeated(call[0], call.length(1, "count"), call.whole("axis"))


@converts("concatenate")
def _concatenate(call: Call) -> Value:
    return call.writer.node("Concat", *call.inputs, axis=call.whole("axis"))


@converts("embedding", "take")
def _take(call: Call) -> Value:
    return call[0].apply("Gather", call[1].cast(SIZE), axis=call.whole("axis"))


@converts("take_along_axis")
def _take_along_axis(call: Call) -> Value:
    """ONNX's does not broadcast the other axes."""
    x, ids, axis = call[0], call[1].cast(SIZE), call.whole("axis")
    shared = x.apply("Shape").apply("Max", ids.apply("Shape")).apply("ScatterElements", [axis], [1])
    return x.apply("Expand", shared).apply("GatherElements", ids.apply("Expand", shared), axis=axis)


@converts("one_hot")
def _one_hot(call: Call) -> Value:
    """ONNX's own counts negative ids from the end."""
    classes = positions(call.writer.constant([call.whole("depth")]))
    return call[0].cast(SIZE).apply("Unsqueeze", [-1]).apply("Equal", classes).cast(FLOAT)
