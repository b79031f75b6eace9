"""Tensors. Each is the result of a node, so a tensor holds the whole graph that computes it.

A tensor that depends on a graph's input is symbolic, and has no value. Any other gets its value
from the daemon when it is first asked for it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import numpy.typing as npt

from recurd._arrays import is_all_finite
from recurd._tracer.context import context, untraceable
from recurd._tracer.operators import Operators, operator
from recurd._types import FLOAT32, INT32, Array, Shape
from recurd.errors import InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    from recurd._tape.deferred_step import DeferredStep
    from recurd._tracer.variable import Variable

MAX_AXES = 6
# Outside a trace, a tensor is computed once this many operations are waiting behind it.
_MAX_PENDING = 512
_LENGTH_ARITHMETIC = {"add", "subtract", "multiply", "floor_divide", "mod", "maximum", "minimum"}
_PRODUCTS = {"dense", "matmul", "conv", "conv_transpose", "lstm", "gru", "simple_rnn"}
_KINDS = {"f": "float32", "i": "int32", "u": "int32", "b": "bool"}
# NumPy takes microseconds to work out the name of a type.
DTYPE_NAMES = {np.dtype(name): name for name in _KINDS.values()}

# Stands where a layer's name would, for the user's own loss or metric.
SCORES = "A loss or metric of your own"

# Numbers the nodes as they are made, so that a tape can tell which came before it.
node_serials = itertools.count()


def standard_dtype(dtype: Any) -> str:
    """Every float is float32 here, and every integer int32."""
    if type(dtype) is str and dtype in _KINDS.values():
        return dtype
    try:
        if isinstance(dtype, np.dtype):
            return _KINDS[dtype.kind]
        return _KINDS[np.dtype(getattr(dtype, "name", dtype)).kind]
    except (KeyError, TypeError):
        raise UnsupportedError(
            f"The `dtype` {dtype!r} is not supported", "Use float32, int32 or bool."
        ) from None


def storage(dtype: str) -> str:
    """The daemon holds truth as float32 0 or 1."""
    return INT32 if dtype == "int32" else FLOAT32


@dataclass(frozen=True)
class TensorSpec:
    shape: Shape
    dtype: str = "float32"
    name: str = ""

    @property
    def storage(self) -> str:
        return storage(self.dtype)


class LostMask(NamedTuple):
    """The name of a layer that did not pass a mask on, and the shape that the mask would have."""

    layer: str
    shape: Shape

    def within(self, x: Tensor, may_resize: bool = True) -> LostMask | None:
        """The record for a tensor that was computed from this one's, if it still has steps."""
        steps = x.shape[: len(self.shape)]
        has_steps = steps == self.shape or (may_resize and x.ndim > len(steps))
        return self._replace(shape=steps) if has_steps else None

    def refusal(self, user: str) -> InvalidArgumentError:
        remedy = (
            "If each step of its output stands for that step of its input, set its "
            "`supports_masking = True`. Otherwise give it a `compute_mask(inputs, mask)`, which "
            "may return None if padding is meant to count."
        )
        if self.layer == SCORES:
            remedy = "Leave the padding out yourself, with the mask in `y_pred._keras_mask`."
        cause = f"{self.layer} drops its input's mask, so {user} would take padding for data"
        return InvalidArgumentError(cause, remedy)


@dataclass(eq=False)
class CustomGradient:
    """`backward` turns the gradients of the `outputs` into those of the `inputs`."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    backward: Callable[[list[Tensor]], Sequence[Tensor | None]]


class Node:
    """One of the daemon's operations, or a leaf.

    The leaves are "input", "argument" for what a loop's body is given, and "array" for a value
    that is held here.
    """

    variable: Variable | None = None
    # Set if it is part of a step that a tape has recorded, and that has not yet run.
    deferred: DeferredStep | None = None
    # Whether the daemon knows its value once the inputs' shapes are known.
    is_length = False
    # Whether its result has been some tensor's mask.
    is_mask = False
    # Set for an argument once its body has been traced.
    has_escaped = False
    # Set if its result is an output of a function that brings its own gradient.
    custom_gradient: CustomGradient | None = None

    def __init__(
        self,
        operation: str,
        inputs: Sequence[Tensor | None] = (),
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self.operation = operation
        self.inputs = tuple(inputs)
        self.attributes = attributes or {}
        self.scope = context.scope
        self.serial = next(node_serials)
        symbolic, pending = operation in ("input", "argument"), 1
        for each in inputs:
            if each is not None:
                source = each.node
                symbolic, pending = symbolic or source.symbolic, pending + source.pending
                self.deferred = self.deferred or source.deferred
        self.symbolic: bool = symbolic
        self.pending: int = min(pending, _MAX_PENDING)
        if operation == "variable" and context.deferred and context.trace is context.deferred:
            context.deferred.note_read(self)
        elif operation == "length" or operation in _LENGTH_ARITHMETIC:
            lengths = (each is None or each.node.is_length for each in inputs)
            self.is_length = operation == "length" or all(lengths)

    def with_inputs(self, inputs: Sequence[Tensor | None]) -> Node:
        if self.custom_gradient:
            raise UnsupportedError(
                "recurd does not support ops.custom_gradient in a tape whose target also uses "
                "what was computed from its sources before the tape began",
                "Compute that inside the tape, or pass it through ops.stop_gradient.",
            )
        twin = Node(self.operation, inputs, self.attributes)
        twin.scope = self.scope
        return twin


class Tensor(Operators):
    """`shape` has None for a free axis, and `dtype` is "float32", "int32" or "bool"."""

    # Gives tensors their values. It needs graphs, which are made of tensors, so `trace` sets it.
    evaluate: ClassVar[Callable[[Iterable[Tensor]], None]]
    # Which steps are valid. Layers pass it on, and so do operations under a `context.follower`.
    mask: Tensor | None = None
    # Which elements are no padding, where no mask of steps could say so. It has as many axes.
    valid: Tensor | None = None
    # What a softmax or sigmoid was applied to. A crossentropy of that is exact at saturation.
    logits: Tensor | None = None
    known: Array | None = None
    # Set where `mask` would have been, had an earlier layer passed it on.
    lost_mask: LostMask | None = None

    def __init__(self, node: Node, shape: Iterable[int | None], dtype: str, index: int = 0) -> None:
        self.node = node
        self.index = index
        self.shape = tuple(shape)
        self.dtype = dtype
        if node.deferred:
            node.deferred.note_made(self)

    __eq__ = operator("equal")  # type: ignore[assignment]
    __ne__ = operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype)

    @property
    def is_padded(self) -> bool:
        return self.mask is not None or self.valid is not None or self.lost_mask is not None

    @property
    def is_plain(self) -> bool:
        """Whether it has or can be given a value, and code can tell only its shape and type."""
        is_marked = self.is_padded or self.logits is not None
        return not (is_marked or self.node.symbolic or None in self.shape)

    @property
    def _keras_mask(self) -> Tensor | None:
        return self.mask

    @_keras_mask.setter
    def _keras_mask(self, mask: Tensor | None) -> None:
        self.mask = mask
        if isinstance(mask, Tensor):
            mask.node.is_mask = True

    def with_mask(self, mask: Tensor | None) -> Tensor:
        twin = Tensor(self.node, self.shape, self.dtype, self.index)
        vars(twin).update(vars(self), lost_mask=None)
        twin._keras_mask = mask
        return twin

    def relabelled(self, dtype: str) -> Tensor:
        """The same elements as another type that is stored alike, without logits."""
        twin = Tensor(self.node, self.shape, dtype, self.index)
        twin.known = None if self.known is None else self.known.astype(dtype, copy=False)
        if context.follower:
            twin.mask, twin.valid, twin.lost_mask = self.mask, self.valid, self.lost_mask
        return twin

    def numpy(self) -> Any:
        """An array, or for a scalar a NumPy number, as in TensorFlow."""
        return self._value("has no value", "Use keras.ops on it.").copy()[()]

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        remedy = "Use the function of the same name in keras.ops, such as ops.mean."
        return np.array(self._value("cannot be given to NumPy", remedy), dtype)

    def __bool__(self) -> bool:
        remedy = "In place of `if`, `and`, `max` and the like, use ops.where, & and ops.maximum."
        return bool(self._value("is neither true nor false", remedy))

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def __index__(self) -> int:
        return range(self._number()).stop

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._number(), digits)

    def __format__(self, pattern: str) -> str:
        if self.node.symbolic and not pattern:
            return repr(self)
        return format(self._value("has no value to format", "Print it after the step."), pattern)

    def __str__(self) -> str:
        return repr(self) if self.node.symbolic else str(self.numpy())

    def __repr__(self) -> str:
        value = "" if self.node.symbolic else f", numpy={self.numpy()}"
        return f"<{type(self).__name__} shape={self.shape}, dtype={self.dtype}{value}>"

    def _number(self) -> Any:
        remedy = "Keep it as a tensor, and use ops.cast and keras.ops, such as ops.sqrt, on it."
        return self._value("cannot become a Python number", remedy).item()

    def _value(self, failure: str, remedy: str) -> Array:
        if self.known is None:
            if self.node.symbolic:
                if any(each.has_escaped for each in in_order([self.node])):
                    raise escape_error()
                raise untraceable(
                    f"this code is traced once, to run on the daemon, so a tensor in it {failure}",
                    remedy,
                )
            Tensor.evaluate([self])
        assert self.known is not None
        return self.known


def escape_error() -> InvalidArgumentError:
    return InvalidArgumentError(
        "A tensor from the body of a loop, or from a recurrent cell, was used outside it",
        "The body is traced once for all the steps, so it cannot keep tensors in a list or an "
        "attribute. Return the tensor as a state or an output, or assign it to a variable.",
    )


def placeholder(spec: TensorSpec) -> Tensor:
    return Tensor(Node("input"), spec.shape, spec.dtype)


def from_array(array: Array) -> Tensor:
    """The array must be float32, int32 or bool, and must not change afterwards."""
    array = np.asarray(array)  # What `numpy` gives for a scalar is not an array.
    # The daemon refuses NaN and infinity as inputs, so they travel as 0/0 and 1/0.
    if array.dtype.kind == "f" and not is_all_finite(array):
        finite = np.isfinite(array)
        parts = [np.nan_to_num(array, nan=0, posinf=1, neginf=-1), finite.astype(array.dtype)]
        node = Node("divide", [from_array(each) for each in parts])
    else:
        node = Node("array", (), {"value": array})
    tensor = Tensor(node, array.shape, DTYPE_NAMES.get(array.dtype) or array.dtype.name)
    tensor.known = array
    return tensor


def constant(value: float, dtype: str) -> Tensor:
    known = np.array(value, dtype)
    attributes: dict[str, Any] = {"value": float(known)}
    if dtype == "int32":
        attributes["dtype"] = dtype
    tensor = Tensor(Node("constant", (), attributes), (), dtype)
    tensor.known, tensor.node.is_length = known, dtype == "int32"
    return tensor


def apply_many(
    operation: str,
    inputs: Sequence[Tensor | None],
    results: Sequence[TensorSpec],
    /,
    **attributes: Any,
) -> list[Tensor]:
    """Adds one of docs/operations.md. An input or attribute that is None is left out."""
    for spec in results:
        if len(spec.shape) > MAX_AXES or any(n is not None and n < 1 for n in spec.shape):
            raise InvalidArgumentError(
                f"{context.scope}{operation} would give a tensor of shape {spec.shape}",
                f"A tensor has at most {MAX_AXES} axes, and none of length 0.",
            )
    given = {name: value for name, value in attributes.items() if value is not None}
    if context.precision and operation in _PRODUCTS:
        given["precision"] = context.precision
    make = context.follower.apply if context.follower else new_tensors
    return make(operation, inputs, results, given)


def new_tensors(
    operation: str,
    inputs: Sequence[Tensor | None],
    specs: Sequence[TensorSpec],
    attributes: dict[str, Any],
) -> list[Tensor]:
    node = Node(operation, inputs, attributes)
    tensors = [Tensor(node, spec.shape, spec.dtype, index) for index, spec in enumerate(specs)]
    if node.pending == _MAX_PENDING and not (context.trace or node.symbolic or node.deferred):
        Tensor.evaluate(tensors)
    return tensors


def apply(
    operation: str,
    /,
    *inputs: Tensor | None,
    shape: Iterable[int | None],
    dtype: str = "float32",
    **attributes: Any,
) -> Tensor:
    """An operation with one result, of this `shape` and `dtype`."""
    return apply_many(operation, inputs, [TensorSpec(tuple(shape), dtype)], **attributes)[0]


def in_order(roots: Iterable[Node]) -> Iterator[Node]:
    """The roots and all that they depend on, each after its inputs."""
    seen: set[Node] = set()
    for root in list(roots):
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(root.inputs))]
        while stack:
            for each in stack[-1][1]:
                if each is not None and (node := each.node) not in seen:
                    seen.add(node)
                    if node.inputs:
                        stack.append((node, iter(node.inputs)))
                        break
                    yield node
            else:
                yield stack.pop()[0]
