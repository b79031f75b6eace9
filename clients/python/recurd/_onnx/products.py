"""Products, convolution, pooling and attention."""

from __future__ import annotations

import math
from collections.abc import Callable

from recurd._onnx.movement import positions, repeated
from recurd._onnx.writer import BOOL, FLOAT, Call, Value, cannot_export, converts

_FIRST_MASK = 5


def plus_bias(x: Value, bias: Value | None) -> Value:
    return x + bias if bias else x


@converts("dense", "matmul")
def _product(call: Call) -> Value:
    a, b = (
        x.apply("Einsum", equation="...ij->...ji") if call.whole(f"transpose_{name}") else x
        for x, name in ((call[0], "a"), (call[1], "b"))
    )
    return plus_bias(a.apply("MatMul", b), call.optional(2))


def _with_channels_first(x: Value, axes: int, compute: Callable[[Value], Value]) -> Value:
    result = compute(x.apply("Transpose", perm=[0, axes + 1, *range(1, axes + 1)]))
    return result.apply("Transpose", perm=[0, *range(2, axes + 2), 1])


def _kernel(call: Call, axes: int) -> Value:
    return call[1].apply("Transpose", perm=[axes + 1, axes, *range(axes)])


def _pads(call: Call, axes: int) -> list[int]:
    """ONNX lists those before every axis first."""
    pads = call.attributes.get("pads") or [0] * (2 * axes)
    return pads[::2] + pads[1::2]


def _same_pads(x: Value, reach: Value, strides: list[int]) -> Value:
    lengths = x.apply("Shape").apply("Gather", list(range(1, len(strides) + 1)))
    total = (reach - (lengths - 1).combined("Mod", strides)).combined("Max", 0)
    return x.writer.sizes([0, total / 2, 0, 0, total - total / 2, 0])


def _padded(call: Call, axes: int) -> Value:
    """By nodes, since the padding depends on a length that may be free."""
    x, kernel, padding = call[0], call[1], call.attributes.get("padding", "valid")
    if padding == "valid":
        return x
    strides, dilations = call.attributes["strides"], call.attributes["dilations"]
    reach = (kernel.apply("Shape").apply("Gather", list(range(axes))) - 1) * dilations
    if padding == "same":
        return x.apply("Pad", _same_pads(x, reach, strides))
    return x.apply("Pad", call.writer.sizes([0, reach, 0, 0, reach * 0, 0]))


@converts("conv")
def _conv(call: Call) -> Value:
    axes = len(call.attributes["strides"])
    options = {name: call.attributes[name] for name in ("strides", "dilations")}
    options |= {"pads": _pads(call, axes), "group": call.whole("_groups", 1)}
    weights = _kernel(call, axes), call.optional(2)
    return _with_channels_first(
        _padded(call, axes), axes, lambda x: x.apply("Conv", *weights, **options)
    )


@converts("conv_transpose")
def _conv_transpose(call: Call) -> Value:
    axes = len(call.attributes["strides"])
    options = {name: call.attributes[name] for name in ("strides", "dilations")}
    kernel, groups = _kernel(call, axes), call.whole("groups", 1)
    whole = _with_channels_first(
        call[0], axes, lambda x: x.apply("ConvTranspose", kernel, group=groups, **options)
    )
    crops = [-each for each in _pads(call, axes)]
    cropped = whole.apply("Pad", [0, *crops[:axes], 0, 0, *crops[axes:], 0])
    return plus_bias(cropped, call.optional(2))


@converts("max_pool", "average_pool")
def _pool(call: Call) -> Value:
    sizes = call.attributes["sizes"]
    kind = "MaxPool" if call.node.operation == "max_pool" else "AveragePool"
    options = {"kernel_shape": sizes, "strides": call.attributes.get("strides") or sizes}
    is_same = call.attributes.get("padding") == "same"

    def pooled(x: Value, **padding: object) -> Value:
        return _with_channels_first(x, len(sizes), lambda y: y.apply(kind, **options, **padding))

    x = call[0]
    if not is_same:
        return pooled(x, pads=_pads(call, len(sizes)))
    if all(stride <= size for stride, size in zip(options["strides"], sizes)):
        return pooled(x, auto_pad="SAME_UPPER")
    # ONNX's own padding would be negative.
    pads = _same_pads(x, call.writer.constant(sizes) - 1, options["strides"])
    if kind == "MaxPool":
        return pooled(x.apply("Pad", pads, x.like(-math.inf)))
    ones = x.like(1).apply("Expand", x.apply("Shape"))
    return pooled(x.apply("Pad", pads)) / pooled(ones.apply("Pad", pads))


def _masks(call: Call) -> list[Value]:
    """Each is true where a query sees a key."""
    masks = [each.cast(BOOL) for each in call.rest(_FIRST_MASK)]
    if not (call.whole("causal") or call.whole("window")):
        return masks
    behind = positions(call[0].size(1)).apply("Unsqueeze", [1]) - positions(call[1].size(1))
    if call.whole("causal"):
        masks.append(behind.combined("GreaterOrEqual", 0))
    if call.whole("window"):
        masks.append(behind.apply("Abs").combined("Less", call.whole("window")))
    return masks


@converts("attention")
def _attention(call: Call) -> Value:
    if call.attributes.get("dropout"):
        raise cannot_export(call.node.name, "dropout in inference")
    query = call[0]
    key, value = (repeated(x, query.size(2) / x.size(2), axis=2) for x in (call[1], call[2]))
    scores = query.apply("Transpose", perm=[0, 2, 1, 3]).apply(
        "MatMul", key.apply("Transpose", perm=[0, 2, 3, 1])
    )
    scale = call.attributes.get("scale")
    scores = scores / query.size(3).cast(FLOAT).apply("Sqrt") if scale is None else scores * scale
    if cap := call.attributes.get("soft_cap"):
        scores = (scores / cap).apply("Tanh") * cap
    scores = plus_bias(scores, call.optional(3))
    for mask in _masks(call):
        scores = mask.choose(scores, -math.inf)
    sees_nothing = scores.apply("ReduceMax", [-1]).combined("Equal", -math.inf)
    weights = sees_nothing.choose(scores.like(0), scores.apply("Softmax", axis=-1))
    mixed = weights.apply("MatMul", value.apply("Transpose", perm=[0, 2, 1, 3]))
    return mixed.apply("Transpose", perm=[0, 2, 1, 3])
