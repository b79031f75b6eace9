"""Follows masks through the operations of code that does not say what becomes of them.

An operation that treats each step alone passes its input's mask on. One that moves the steps to
another axis gives its result `valid` instead. A reduction or a product over the steps leaves
padding out. After any other operation the result records the loss of the mask, and it is an error
to give it to whatever would take its padding for data.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from recurd._ops import _reductions as reductions
from recurd._ops._core import shape
from recurd._ops._creation import full
from recurd._ops._elementwise import divide_no_nan, logical_and, logical_or
from recurd._ops._masking import filled, has_steps, mask_of, spread, widened
from recurd._ops._shaping import broadcast_to, expand_dims, reshape, squeeze, transpose
from recurd._tracer.context import changed, context
from recurd._tracer.tensor import SCORES, LostMask, Tensor, TensorSpec, apply_many, new_tensors
from recurd._types import Shape

_COMPARISONS = {"equal", "not_equal", "greater", "greater_equal", "less", "less_equal"}
_ELEMENTWISE = _COMPARISONS | set(
    "abs add arccos arcsin arctan arctan2 broadcast cast ceil clip cos cosh divide divide_no_nan "  # noqa: SIM905
    "dropout elu erf exp expm1 floor floor_divide gelu gelu_tanh hard_sigmoid hard_silu "
    "integer_power isfinite isinf isnan leaky_relu log log1p log_sigmoid logical_and logical_not "
    "logical_or logical_xor maximum minimum mod multiply negative power reciprocal relu relu6 "
    "round rsqrt selu sigmoid sign silu sin sinh softplus softsign sqrt square stop_gradient "
    "subtract tan tanh where arcsinh arccosh arctanh erfc erfinv lgamma digamma i0 gammainc "
    "nextafter bitwise_and bitwise_or bitwise_xor left_shift right_shift".split()
)
# These read the last axis of their inputs, or else add one.
_ON_FEATURES = {"dense", "fft", "top_k", "mse", "sigmoid_crossentropy", "softmax_crossentropy"}
_ON_IDS = {"embedding", "one_hot", "in_top_k", "sparse_softmax_crossentropy"}
# What a masked step must hold to have no effect on each of these. They all have axes.
_NEUTRAL = {
    "sum": 0,
    "mean": 0,
    "cumsum": 0,
    "prod": 1,
    "cumprod": 1,
    "min": math.inf,
    "argmin": math.inf,
}
_NEUTRAL |= dict.fromkeys(["max", "argmax", "softmax", "log_softmax"], -math.inf)
_MOVEMENTS = {"concatenate", "repeat", "reshape", "slice", "tile"}
_EXTREMES = {"float32": (-1e30, 1e30), "int32": (-(2**31), 2**31 - 1), "bool": (False, True)}


class MaskFollower:
    """Serves one call of the layer, loss or metric called `name`, as `context.follower`.

    Code that `is_library` gets zeros for padding where it loses a mask. That, or code that
    `takes_mask`, is trusted with a result that has no steps.
    """

    def __init__(self, name: str, is_library: bool = False, takes_mask: bool = False) -> None:
        self.name, self._is_library, self._takes_mask = name, is_library, takes_mask
        # Set once the code has been seen to use a mask, or to make one.
        self.masks_itself = False
        # Set too by a comparison of targets. That may be a mask, but means go on as before.
        self.may_mask = False
        self.has_carried = self.has_filled = False
        self._mask_shape: Shape | None = None

    def apply(
        self,
        operation: str,
        inputs: Sequence[Tensor | None],
        specs: Sequence[TensorSpec],
        attributes: dict[str, Any],
    ) -> list[Tensor]:
        given = [each for each in inputs if each is not None]
        padded = [each for each in given if each.is_padded]
        self.masks_itself = self.masks_itself or _is_masking(operation, given, padded)
        compares_targets = self.name == SCORES and operation in _COMPARISONS and _is_data(given)
        self.may_mask = self.may_mask or self.masks_itself or compares_targets
        if not padded or operation in ("length", "gradient"):
            return new_tensors(operation, inputs, specs, attributes)
        with changed(follower=None):
            results = new_tensors(operation, inputs, specs, attributes)
            lost = next((x.lost_mask for x in padded if x.lost_mask and x.mask is None), None)
            if not lost:
                return self._followed(results, padded)
        for each in results:
            each.lost_mask = lost
        return results

    def settle(self, x: Tensor) -> None:
        """For a tensor that leaves the code. Padding that is no longer in steps is in for good."""
        if x.mask is None and x.valid is not None and x.valid.shape[1] != 1:
            with changed(follower=None):
                x._keras_mask = _steps_of(x.valid, x)
        if x.mask is not None or not (lost := x.lost_mask):
            return
        x.lost_mask = lost.within(x, may_resize=not (self.may_mask or self._takes_mask))
        is_trusted = (self._is_library or self._takes_mask) and lost.layer == self.name
        if not (x.lost_mask or self.may_mask or is_trusted):
            raise lost.refusal("its result" if lost.layer == self.name else self.name)

    def _followed(self, results: list[Tensor], padded: list[Tensor]) -> list[Tensor]:
        result, node = results[0], results[0].node
        masks = {x: m for x in padded if (m := mask_of(x)) is not None and has_steps(x, m)}
        finer = {x: x.valid for x in padded if x.valid is not None}
        self._mask_shape = next((m.shape for m in masks.values()), self._mask_shape)
        if masks and not finer and (mask := self._mask_after(result, masks)) is not None:
            return self._carry(results, mask)
        valids = {x: widened(m, x.ndim) for x, m in masks.items()} | finer
        if not valids or (_is_one_step(result) and not finer):
            return results
        x = next(iter(valids))
        if node.operation in _NEUTRAL:
            return self._reduced(result, x, valids[x])
        if node.operation in ("matmul", "dense"):
            return self._product(result, valids)
        is_cropping = self._is_library and node.operation == "slice"
        if not is_cropping and (valid := _valid_after(result, valids)) is not None:
            return self._mark(result, valid)
        return self._lose(self._on_zeros(results, valids) if self._is_library else results, x)

    def _mask_after(self, result: Tensor, masks: dict[Tensor, Tensor]) -> Tensor | None:
        x, mask = max(masks.items(), key=lambda pair: pair[1].ndim)
        node = result.node
        if _keeps_steps(result, list(masks), mask):
            alike = {(m.node, m.index): m for m in masks.values() if m.ndim == mask.ndim}
            # Keras's merges keep a step that any input has. `x[:, 1:] - x[:, :-1]` needs both.
            is_shifted = any(each.operation in ("slice", "logical_and") for each, _ in alike)
            return functools.reduce(logical_and if is_shifted else logical_or, alike.values())
        if node.operation == "slice" and not (self._is_library or _is_one_step(result)):
            spec = TensorSpec(result.shape[: mask.ndim], "bool")
            return apply_many("slice", [mask, *node.inputs[1:]], [spec], **node.attributes)[0]
        return _reshaped(mask, x, result) if node.operation == "reshape" else None

    def _carry(self, results: list[Tensor], mask: Tensor) -> list[Tensor]:
        self.has_carried = True
        for each in results:
            each._keras_mask = mask
        return results

    def _mark(self, result: Tensor, valid: Tensor) -> list[Tensor]:
        valid = expand_dims(valid, range(result.ndim - valid.ndim))
        # A batch of one may have changed places with the steps, which are still there.
        is_moved = result.node.operation == "transpose"
        if set(valid.shape[2:]) - {1}:
            result.valid, self.has_carried = valid, True
        elif valid.ndim > 1 and (valid.shape[1] != 1 or is_moved):
            return self._carry([result], _steps_of(valid, result))
        return [result]

    def _lose(self, results: list[Tensor], x: Tensor) -> list[Tensor]:
        # Without a mask, `x` has its steps on some other axis than the second.
        moved = self._mask_shape or (x.shape[0], x.shape[-1])
        for each in results:
            each.lost_mask = LostMask(
                self.name, moved if x.mask is None else x.shape[: x.mask.ndim]
            )
        return results

    def _on_zeros(self, results: list[Tensor], valids: dict[Tensor, Tensor]) -> list[Tensor]:
        self.has_filled, inputs = True, results[0].node.inputs
        return _again(results, [filled(x, valids[x], False) if x in valids else x for x in inputs])

    def _product(self, result: Tensor, valids: dict[Tensor, Tensor]) -> list[Tensor]:
        a, b = result.node.inputs[:2]
        assert a is not None and b is not None
        [result] = self._on_zeros([result], valids)
        if a not in valids and a.shape[-2] == a.shape[-1] and b in valids:
            return self._lose([result], b)  # A square matrix may turn steps into steps.
        kept = [reductions.any(valids[x], n, True) for x, n in [(a, -1), (b, -2)] if x in valids]
        return self._mark(result, functools.reduce(logical_and, kept)) if kept else [result]

    def _reduced(self, result: Tensor, x: Tensor, valid: Tensor) -> list[Tensor]:
        operation, axes, keepdims = result.node.operation, _axes(result), result.ndim == x.ndim
        self.has_filled = True
        if math.isinf(value := _NEUTRAL[operation]):
            # A row that is all padding stays as it is, so that its result is an ordinary number.
            kept = valid | ~reductions.any(valid, axes, keepdims=True)
            [result] = _again([result], [filled(x, kept, _EXTREMES[x.dtype][value > 0])])
        elif operation != "mean":
            [result] = _again([result], [filled(x, valid, value)])
        elif not self.masks_itself:  # Or it may go on to divide by the mean of its mask.
            count = reductions.sum(spread(valid, x), axes, keepdims)
            result = divide_no_nan(reductions.sum(filled(x, valid), axes, keepdims), count)
        is_running = operation in ("softmax", "log_softmax", "cumsum", "cumprod")
        return self._mark(result, valid if is_running else reductions.any(valid, axes, keepdims))


def _is_one_step(x: Tensor) -> bool:
    """The code has chosen a step by its place, and one step alone needs no mask."""
    return x.node.operation == "slice" and x.shape[x.node.attributes["axis"]] == 1


def _steps_of(valid: Tensor, x: Tensor) -> Tensor:
    steps = reductions.any(valid, range(2, valid.ndim))
    return broadcast_to(steps, shape(x)[:2])


def _valid_after(result: Tensor, valids: dict[Tensor, Tensor]) -> Tensor | None:
    node, valid = result.node, next(iter(valids.values()))
    if node.operation in _ELEMENTWISE:
        return functools.reduce(logical_and, valids.values())
    if node.operation == "transpose":
        return transpose(valid, _axes(result))
    if node.operation in ("expand_dims", "squeeze"):
        return (squeeze if node.operation == "squeeze" else expand_dims)(valid, _axes(result))
    if node.operation not in _MOVEMENTS:
        return None
    # The other inputs are lengths, except those of a concatenation.
    count = len(node.inputs) if node.operation == "concatenate" else 1
    whole = [
        spread(valids[x], x) if x in valids else full(shape(x), True, "bool")
        for x in node.inputs[:count]
    ]
    spec = TensorSpec(result.shape, "bool")
    return apply_many(node.operation, [*whole, *node.inputs[count:]], [spec], **node.attributes)[0]


def _again(results: list[Tensor], inputs: Sequence[Tensor | None]) -> list[Tensor]:
    node = results[0].node
    return apply_many(node.operation, inputs, [each.spec for each in results], **node.attributes)


def _is_masking(operation: str, inputs: list[Tensor], padded: list[Tensor]) -> bool:
    """Whether it reads a mask, makes one as `ids != 0` does, or gives each step a weight."""
    if any(each.node.is_mask for each in inputs):
        return True
    if operation == "multiply" and len(padded) == 1:
        x, other = inputs if inputs[0] is padded[0] else inputs[::-1]
        is_per_step = other.shape[:2] == x.shape[:2] and set(other.shape[2:]) <= {1}
        return is_per_step and other.ndim == x.ndim > 1 and _is_data([other])
    return operation in _COMPARISONS and not padded and inputs[0].ndim > 1 and _is_data(inputs)


def _is_data(tensors: list[Tensor]) -> bool:
    """Whether they come from the inputs' values by way of no weight, so that they can show padding.

    A causal mask comes from lengths alone, and a gate from weights.
    """
    is_eager = not context.trace or context.trace.eager
    pending, seen, is_found = [each.node for each in tensors], set(), False
    while pending:
        node = pending.pop()
        if node.variable is not None and node.variable.is_weight:
            return False
        if node.is_mask or node.operation == "input" or (is_eager and node.operation == "array"):
            is_found = True
        elif not node.is_length and node not in seen:
            seen.add(node)
            pending += [each.node for each in node.inputs if each is not None]
    return is_found


def _axes(result: Tensor) -> list[int]:
    attributes = result.node.attributes
    return list(attributes.get("axes", [attributes["axis"]] if "axis" in attributes else []))


def _keeps_steps(result: Tensor, masked: list[Tensor], mask: Tensor) -> bool:
    """Whether each step of the result is computed from that step of the masked inputs alone."""
    operation, inputs, rank = result.node.operation, result.node.inputs, mask.ndim
    if not has_steps(result, mask):
        return False
    if operation in _ELEMENTWISE or operation == "take_along_axis":
        # Broadcasting lines up the last axes, so an input with fewer would be shifted.
        is_aligned = all(each.ndim == result.ndim for each in masked)
        return is_aligned and all(axis >= rank for axis in _axes(result))
    if operation == "searchsorted":
        return all(each is inputs[1] for each in masked)
    if operation in _ON_FEATURES:
        return all(each.ndim > rank for each in masked)
    if operation == "matmul":
        return (
            len(masked) == 1 and masked[0] is not inputs[1] and masked[0].ndim == result.ndim > rank
        )
    if operation == "transpose":
        return _axes(result)[:rank] == list(range(rank))
    if operation == "take" and masked[0] is inputs[1]:
        return _axes(result) == [0]
    return operation in _ON_IDS or min(_axes(result), default=0) >= rank


def _reshaped(mask: Tensor, x: Tensor, result: Tensor) -> Tensor | None:
    """The mask of a reshaped tensor, if each step's elements stay together or all come apart."""
    if result.ndim == 1:
        return reshape(spread(mask, x), [-1])
    for rank in range(1, result.ndim + 1):
        parts = x.shape[mask.ndim :], result.shape[rank:]
        if None not in parts[0] + parts[1] and len({math.prod(each) for each in parts}) == 1:  # type: ignore[arg-type]
            return reshape(mask, shape(result)[:rank])
    return None
