"""Reductions, and the other operations along an axis."""

from __future__ import annotations

from recurd._onnx.writer import INT, SIZE, Call, Value, converts


@converts("sum", "prod", "max", "min", "mean")
def _reduce(call: Call) -> Value:
    axes = call.attributes.get("axes")
    if axes == []:
        return call[0]
    kind = f"Reduce{call.node.operation.capitalize()}"
    return call[0].apply(kind, axes, keepdims=call.whole("keepdims"))


@converts("argmax", "argmin")
def _position(call: Call) -> Value:
    kind = "ArgMax" if call.node.operation == "argmax" else "ArgMin"
    return call[0].apply(kind, axis=call.whole("axis", -1), keepdims=0).cast(INT)


@converts("cumsum")
def _cumsum(call: Call) -> Value:
    return call[0].apply("CumSum", call.whole("axis"), reverse=call.whole("reverse"))


@converts("softmax", "log_softmax")
def _softmax(call: Call) -> Value:
    kind = "Softmax" if call.node.operation == "softmax" else "LogSoftmax"
    return call[0].apply(kind, axis=call.whole("axis", -1))


@converts("top_k")
def _top_k(call: Call) -> list[Value]:
    values, places = call.writer.many("TopK", [call[0], [call.whole("k")]], [call[0].type, SIZE])
    return [values, places.cast(INT)]


@converts("argsort")
def _argsort(call: Call) -> Value:
    x, axis, largest = call[0], call.whole("axis", -1), call.whole("descending")
    _, places = call.writer.many(
        "TopK", [x, x.size(axis)], [x.type, SIZE], axis=axis, largest=largest
    )
    return places.cast(INT)
