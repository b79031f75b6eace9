"""Convolution and pooling along one to three axes. Tensors are (batch, those axes, channels)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from recurd._arguments import choose, whole_number
from recurd._ops._core import as_float, fixed_length, refuse
from recurd._ops._indexing import take
from recurd._tracer.tensor import Tensor, apply

# A word, or what goes before and after each axis.
Padding = str | Sequence[tuple[int, int]]


def spatial_axes(x: Tensor) -> int:
    if not 3 <= x.ndim <= 5:
        raise refuse(
            f"the input has shape {x.shape}, but a batch axis, one to three more and the channels "
            "are needed",
            "Reshape it.",
        )
    return x.ndim - 2


def for_each_axis(name: str, value: Any, axes: int, minimum: int = 1) -> list[int]:
    """A number, or a sequence of one, stands for every axis."""
    numbers = list(value) if isinstance(value, (list, tuple, np.ndarray)) else [value]
    if len(numbers) not in (1, axes):
        raise refuse(f"`{name}` is {value!r}", f"Give one number, or one for each of {axes} axes.")
    return [whole_number(name, each, minimum) for each in numbers * (axes // len(numbers))]


def _pads(pairs: Sequence[tuple[int, int]], axes: int, least_after: int = 0) -> list[int]:
    if np.shape(pairs) != (axes, 2):
        raise refuse(f"the padding is {pairs!r}", f"Give (before, after) for each of {axes} axes.")
    return [
        whole_number("padding", each, least)
        for pair in pairs
        for each, least in zip(pair, (0, least_after), strict=True)
    ]


def _slide(
    x: Tensor, spans: Sequence[int], strides: Sequence[int], padding: Padding, words: list[str]
) -> tuple[list[int | None], dict[str, Any]]:
    """How many windows each axis has, and the attribute that gives the padding."""
    lengths = x.shape[1:-1]
    if isinstance(padding, (list, tuple)):
        pads = _pads(padding, len(spans))
        attribute: dict[str, Any] = {"pads": pads}
    else:
        pads = [0, 0] * len(spans)
        attribute = {"padding": choose("padding", padding, {word: word for word in words})}
    counts: list[int | None] = []
    for axis, (length, span, stride) in enumerate(zip(lengths, spans, strides, strict=True)):
        added = span - 1 if padding in ("same", "causal") else sum(pads[2 * axis : 2 * axis + 2])
        if length is not None and length + added < span:
            raise refuse(
                f"a window of {span} steps does not fit in shape {x.shape}",
                'Use a smaller window, or padding="same".',
            )
        counts.append(None if length is None else (length + added - span) // stride + 1)
    return counts, attribute


def _spans(x: Tensor, kernel: Tensor, dilations: Sequence[int]) -> list[int]:
    if kernel.ndim != x.ndim:
        raise _unsuited(x, kernel, "A kernel has as many axes as the input.")
    return [(fixed_length(kernel, axis) - 1) * each + 1 for axis, each in enumerate(dilations)]


def _unsuited(x: Tensor, kernel: Tensor, remedy: str) -> Exception:
    return refuse(
        f"a kernel of shape {kernel.shape} does not suit an input of shape {x.shape}", remedy
    )


def conv(
    x: Any,
    kernel: Any,
    bias: Any = None,
    strides: Any = 1,
    dilations: Any = 1,
    padding: Padding = "valid",
) -> Tensor:
    """The kernel is (sizes, channels / groups, filters), which also says how many groups."""
    tensor, weights = as_float(x), as_float(kernel)
    strides = for_each_axis("strides", strides, spatial_axes(tensor))
    dilations = for_each_axis("dilation_rate", dilations, len(strides))
    spans = _spans(tensor, weights, dilations)
    counts, options = _slide(tensor, spans, strides, padding, ["valid", "same", "causal"])
    channels, in_group, filters = tensor.shape[-1], *(fixed_length(weights, i) for i in (-2, -1))
    if channels is not None and (channels % in_group or filters % (channels // in_group)):
        raise _unsuited(
            tensor,
            weights,
            "A kernel is (sizes, channels / groups, filters), and each group has as many filters.",
        )
    inputs = tensor, weights, None if bias is None else as_float(bias)
    shape = (tensor.shape[0], *counts, filters)
    options["_groups"] = channels and channels // in_group
    return apply("conv", *inputs, shape=shape, strides=strides, dilations=dilations, **options)


def conv_transpose(
    x: Any,
    kernel: Any,
    bias: Any = None,
    strides: Any = 1,
    dilations: Any = 1,
    crops: Sequence[tuple[int, int]] | None = None,
    groups: int = 1,
) -> Tensor:
    """The kernel is (sizes, filters / groups, channels). A negative crop at the end adds steps."""
    tensor, weights = as_float(x), as_float(kernel)
    strides = for_each_axis("strides", strides, spatial_axes(tensor))
    dilations = for_each_axis("dilation_rate", dilations, len(strides))
    spans, groups = _spans(tensor, weights, dilations), whole_number("groups", groups)
    pads = _pads(crops or [(0, 0)] * len(spans), len(spans), -(2**31 - 1))
    channels = fixed_length(weights, -1)
    if tensor.shape[-1] not in (None, channels) or channels % groups:
        raise _unsuited(
            tensor,
            weights,
            "A kernel is (sizes, filters / groups, channels), and each group has as many channels.",
        )
    lengths = [
        None if n is None else (n - 1) * strides[i] + spans[i] - pads[2 * i] - pads[2 * i + 1]
        for i, n in enumerate(tensor.shape[1:-1])
    ]
    inputs = tensor, weights, None if bias is None else as_float(bias)
    shape = (tensor.shape[0], *lengths, fixed_length(weights, -2) * groups)
    options: dict[str, Any] = {"strides": strides, "dilations": dilations, "pads": pads}
    return apply("conv_transpose", *inputs, shape=shape, groups=groups, **options)


def pool(name: str, x: Any, sizes: Any, strides: Any = None, padding: Padding = "valid") -> Tensor:
    """`name` is "max_pool" or "average_pool"."""
    tensor = as_float(x)
    sizes = for_each_axis("pool_size", sizes, spatial_axes(tensor))
    strides = sizes if strides is None else for_each_axis("strides", strides, len(sizes))
    counts, options = _slide(tensor, sizes, strides, padding, ["valid", "same"])
    shape = (tensor.shape[0], *counts, tensor.shape[-1])
    return apply(name, tensor, shape=shape, sizes=sizes, strides=strides, **options)


def adaptive_pool(name: str, x: Any, output_size: Any) -> Tensor:
    """Window i of n covers the steps from floor(i length / n) up to ceil((i + 1) length / n).

    Along each axis in turn, the windows are laid end to end, and then pooled. A short one repeats
    its last step, which an average gives no weight.
    """
    tensor = as_float(x)
    counts = for_each_axis("output_size", output_size, spatial_axes(tensor))
    for axis, count in enumerate(counts, 1):
        edges = np.arange(count + 1)[:, None] * fixed_length(tensor, axis)
        starts, ends = edges[:-1] // count, -(-edges[1:] // count)
        steps = starts + np.arange(np.max(ends - starts))
        width = steps.shape[1]
        tensor = take(tensor, np.minimum(steps, ends - 1).ravel().astype("int32"), axis)
        if name == "average_pool":
            weights = (steps < ends) * width / (ends - starts)
            tensor = tensor * weights.reshape(-1, *[1] * (tensor.ndim - axis - 1)).astype("float32")
        tensor = pool(name, tensor, [width if i == axis else 1 for i in range(1, len(counts) + 1)])
    return tensor
