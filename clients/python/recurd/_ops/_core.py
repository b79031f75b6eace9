"""Conversions, shapes and axes, which all the other operations rest on."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recurd import _tree
from recurd._arrays import as_array
from recurd._integers import cannot_hold, converted, first_beyond
from recurd._tracer.context import context, untraceable
from recurd._tracer.operators import operations
from recurd._tracer.tensor import (
    Tensor,
    TensorSpec,
    apply,
    apply_many,
    constant,
    from_array,
    standard_dtype,
)
from recurd._tracer.variable import Variable
from recurd._types import Shape
from recurd.errors import InvalidArgumentError

# The length of an axis: a tensor if the axis is free.
Length = int | Tensor
Axes = int | Sequence[int] | None

_INT32_RANGE = range(-(2**31), 2**31)


def refuse(what: str, remedy: str) -> InvalidArgumentError:
    where = f"In {context.scope[:-1]}, " if context.scope else ""
    return InvalidArgumentError(where + what if where else what[0].upper() + what[1:], remedy)


def is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor)


def convert_to_tensor(x: Any, dtype: Any = None) -> Tensor:
    tensor = (
        x
        if isinstance(x, Tensor)
        else _from_other(x, None if dtype is None else standard_dtype(dtype))
    )
    if dtype is None or tensor.dtype == standard_dtype(dtype):
        return tensor
    return cast(tensor, dtype)


def is_beyond_int32(x: Any) -> bool:
    """Whether it is a whole number, or an array of them, that can be a tensor only as floats."""
    if isinstance(x, int):
        return x not in _INT32_RANGE
    is_plain = isinstance(x, (np.ndarray, np.generic)) or (
        isinstance(x, (list, tuple)) and all(isinstance(each, int) for each in _tree.flatten(x))
    )
    if not is_plain:
        return False
    array = as_array("A tensor's value", x)
    return array.dtype.kind in "iu" and first_beyond(array, "int32") is not None


def _from_other(x: Any, wanted: str | None) -> Tensor:
    """It has the `wanted` type already where a cast from its own would lose something."""
    if isinstance(x, Variable):
        return x.value
    # Keras's variables have one.
    if isinstance(stand_in := getattr(x, "stand_in", None), Tensor):
        return stand_in
    if isinstance(x, (bool, int, float)):
        if isinstance(x, bool):
            return constant(x, "bool")
        is_whole = wanted == "int32" or (isinstance(x, int) and not (wanted and is_beyond_int32(x)))
        if is_whole and not -(2**31) - 1 < x < 2**31:
            raise cannot_hold("A tensor", x, "int32")
        return constant(x, "int32" if is_whole else "float32")
    if isinstance(x, (list, tuple)) and any(
        isinstance(each, (Tensor, Variable)) or hasattr(type(each), "stand_in")
        for each in _tree.flatten(x)
    ):
        return operations["stack"](x)
    array = as_array("A tensor's value", x)
    dtype = standard_dtype(array.dtype)
    if wanted and (is_beyond_int32(array) or (dtype, wanted) == ("float32", "int32")):
        dtype = wanted
    return from_array(np.array(converted("A tensor", array, dtype), order="C"))


def as_float(x: Any) -> Tensor:
    return convert_to_tensor(x, "float32")


def as_ids(x: Any) -> Tensor:
    """Keras's losses cast class numbers to floats, and that is undone."""
    if isinstance(x, Tensor) and x.node.operation == "cast":
        source = x.node.inputs[0]
        if source is not None and source.dtype == "int32":
            return source
    return convert_to_tensor(x, "int32")


def promoted(*operands: Any, at_least: str = "bool") -> list[Tensor]:
    """The operands, all of the widest type among them."""
    order = ["bool", "int32", "float32"]
    # A number beyond int32 is taken only if the others make it a float.
    given = [each if is_beyond_int32(each) else convert_to_tensor(each) for each in operands]
    dtypes = [each.dtype if isinstance(each, Tensor) else "int32" for each in given]
    dtype = max([at_least, *dtypes], key=order.index)
    return [convert_to_tensor(each, dtype) for each in given]


def cast(x: Any, dtype: Any) -> Tensor:
    dtype = standard_dtype(dtype)
    tensor = convert_to_tensor(x if isinstance(x, Tensor) else _from_other(x, dtype))
    if tensor.dtype == dtype:
        return tensor
    if tensor.node.operation == "constant":
        return constant(converted("A tensor", np.asarray(tensor.numpy()), dtype).item(), dtype)
    if dtype == "bool":
        return apply(
            "not_equal", tensor, constant(0, tensor.dtype), shape=tensor.shape, dtype=dtype
        )
    if (tensor.dtype, dtype) == ("bool", "float32"):
        return tensor.relabelled(dtype)
    return apply_many("cast", [tensor], [TensorSpec(tensor.shape, dtype)], dtype=dtype)[0]


def copy(x: Any) -> Tensor:
    tensor = convert_to_tensor(x)
    if tensor.node.deferred and tensor.dtype == "float32":
        # A node of its own, so that a tape can tell its gradient from the original's.
        return apply("multiply", tensor, constant(1, "float32"), shape=tensor.shape)
    return tensor.relabelled(tensor.dtype)


def stop_gradient(variable: Any) -> Tensor:
    x = convert_to_tensor(variable)
    return apply("stop_gradient", x, shape=x.shape, dtype=x.dtype)


def shape(x: Any) -> tuple[Any, ...]:
    """The length of each axis: a number, or for a free axis an int32 scalar tensor."""
    if isinstance(x, Variable):
        return x.shape
    tensor = convert_to_tensor(x)
    return tuple(
        apply("length", tensor, shape=(), dtype="int32", axis=axis) if length is None else length
        for axis, length in enumerate(tensor.shape)
    )


def ndim(x: Any) -> int:
    return len(shape(x))


def dtype(x: Any) -> str:
    return x.dtype if isinstance(x, (Tensor, Variable)) else convert_to_tensor(x).dtype


def size(x: Any) -> Tensor:
    return convert_to_tensor(product(shape(x)))


def product(lengths: Iterable[Length]) -> Length:
    factors = sorted(lengths, key=is_tensor)
    return functools.reduce(operator.mul, factors) if factors else 1


def as_length(value: Any) -> Length:
    if isinstance(value, Tensor) and value.node.is_length and value.known is None:
        return value
    if value is None:
        raise untraceable(
            "None, the length of a free axis in `x.shape`, is used as a number",
            "Take lengths from ops.shape(x), or write -1.",
        )
    return operator.index(value)


def _entries(vector: Tensor) -> list[Any]:
    """Those of a shape that was put together from lengths stay lengths."""
    node, given = vector.node, vector.node.attributes
    inputs = [each for each in node.inputs if each is not None]
    if vector.known is None and vector.ndim == 1:
        if node.operation == "expand_dims":
            return inputs
        if node.operation == "concatenate":
            return [entry for part in inputs for entry in _entries(part)]
        if node.operation == "slice" and len(inputs) == 1:
            return _entries(inputs[0])[given.get("start") : given.get("stop") : given.get("step")]
    return list(vector.numpy())


def as_lengths(values: Any) -> list[Length]:
    if isinstance(values, Tensor) and values.ndim:
        values = _entries(values)
    is_sequence = isinstance(values, Iterable) and getattr(values, "ndim", 1) > 0
    return [as_length(each) for each in (values if is_sequence else [values])]


def static(lengths: Iterable[Length]) -> Shape:
    return tuple(None if isinstance(each, Tensor) else each for each in lengths)


def fixed_length(x: Tensor, axis: int) -> int:
    length = x.shape[axis]
    if length is None:
        raise untraceable(
            f"this needs the length of axis {axis} of a tensor of shape {x.shape}",
            "Give that axis a length in the model's Input.",
        )
    return length


def apply_shaped(
    name: str,
    inputs: Sequence[Tensor],
    lengths: Sequence[Length],
    result: TensorSpec,
    /,
    **attributes: Any,
) -> Tensor:
    """An operation that takes a shape, as an attribute if it can."""
    if any(map(is_tensor, lengths)):
        inputs = [*inputs, *map(convert_to_tensor, lengths)]
    elif lengths:
        attributes["shape"] = list(lengths)
    return apply_many(name, inputs, [result], **attributes)[0]


def one_axis(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise refuse(f"there is no axis {axis} in a tensor with {rank} axes", "Give another axis.")
    return operator.index(axis) % rank


def some_axes(axes: Axes, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    chosen = [one_axis(each, rank) for each in (axes if isinstance(axes, Iterable) else [axes])]
    if len(set(chosen)) < len(chosen):
        raise refuse(f"the axes {axes} repeat", "Give each axis once.")
    return chosen


def broadcast_shapes(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[int | None] = []
    for column in zip(*((1,) * (rank - len(each)) + each for each in shapes)):
        fixed = {length for length in column if length not in (1, None)}
        if len(fixed) > 1:
            raise refuse(
                f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together",
                "Line their axes up with ops.expand_dims or ops.reshape.",
            )
        result.append(fixed.pop() if fixed else None if None in column else 1)
    return tuple(result)


def may_equal(first: Shape, second: Shape) -> bool:
    lengths = zip(first, second)
    return len(first) == len(second) and all(a == b or None in (a, b) for a, b in lengths)


def replaced(lengths: Shape, axis: int, *new: int | None) -> Shape:
    return (*lengths[:axis], *new, *lengths[axis + 1 :])
