"""What becomes of a mask at a layer that does not say how to pass it on.

If the layer's operations treat each step alone, the mask still holds, and is carried. Otherwise
the output remembers the loss, and it is an error to give it to whatever would have used the mask.
"""

from __future__ import annotations

from typing import Any

from recurd import _tree
from recurd._reporting import warn
from recurd._tracer.tensor import LostMask, Node, Tensor, in_order

_ELEMENTWISE = frozenset(
    "abs add arccos arcsin arctan arctan2 cast clip cos cosh divide divide_no_nan elu equal erf "  # noqa: SIM905
    "exp expm1 floor floor_divide ceil gelu gelu_tanh greater greater_equal hard_sigmoid hard_silu "
    "identity integer_power isfinite isinf isnan leaky_relu less less_equal log log1p log_sigmoid "
    "logical_and logical_not logical_or logical_xor maximum minimum mish mod multiply negative "
    "not_equal power reciprocal relu relu6 round rsqrt selu sigmoid sign silu sin sinh softplus "
    "softsign sqrt square stop_gradient subtract tan tanh where dropout".split()
)
_ALONG_AXES = frozenset(
    "argmax argmin concatenate cumsum expand_dims log_softmax max mean min pad prod repeat slice "  # noqa: SIM905
    "softmax squeeze sum tile".split()
)


def guessed(layer: str, output: Tensor, inputs: Any, saw_mask: bool) -> Tensor:
    """`output`, with its input's mask, or with a record of the loss if it may hold padding."""
    masked = [
        each for each in _tree.flatten(inputs) if isinstance(each, Tensor) and each.mask is not None
    ]
    if not masked:
        return inherited(output, inputs)
    source = masked[0]
    assert source.mask is not None
    if len(masked) == 1 and acts_on_each_step(source, output):
        warn(
            f"{layer} treats each step alone, so its input's mask is passed on. Keras does that "
            "only if the layer has `supports_masking = True`."
        )
        return output.with_mask(source.mask)
    lost = LostMask(layer, source.shape[: source.mask.ndim])
    if _has_steps(output, lost, may_resize=not saw_mask):
        return _marked(output, lost)
    if not saw_mask:
        warn(f"{layer} does not support masks, so it reads every step, padded or not.")
    return output


def inherited(output: Tensor, inputs: Any) -> Tensor:
    """The record of a loss goes wherever the mask would have gone."""
    for each in _tree.flatten(inputs):
        lost = getattr(each, "lost_mask", None)
        if lost and not output.lost_mask and _has_steps(output, lost, may_resize=True):
            return _marked(output, lost)
    return output


def _marked(tensor: Tensor, lost: LostMask) -> Tensor:
    twin = tensor.with_mask(None)
    twin.lost_mask = lost._replace(shape=tensor.shape[: len(lost.shape)])
    return twin


def acts_on_each_step(source: Tensor, output: Tensor) -> bool:
    """Whether each step of `output` is computed from that step of `source`, and from no other."""
    assert source.mask is not None
    rank, reached = source.mask.ndim, {source.node}
    for node in in_order([output.node]):
        uses = [each for each in node.inputs if each is not None and each.node in reached]
        if uses and node.operation != "length":
            if not _keeps_steps(node, uses, rank):
                return False
            reached.add(node)
    return output.node in reached and output.shape[:rank] == source.shape[:rank]


def _keeps_steps(node: Node, uses: list[Tensor], rank: int) -> bool:
    """`uses` are its inputs whose first `rank` axes are the batch and the steps."""
    first, inputs = uses[0], [each for each in node.inputs if each is not None]
    if node.operation in _ELEMENTWISE:
        # Broadcasting lines up the last axes, so an input with fewer would be shifted.
        return all(each.ndim == max(other.ndim for other in inputs) for each in uses)
    if node.operation in _ALONG_AXES:
        axes = node.attributes.get("axes", [node.attributes.get("axis", 0)])
        ndim = first.ndim + (node.operation == "expand_dims")
        return bool(axes) and all(axis % ndim >= rank for axis in axes)
    if node.operation == "dense":
        return len(uses) == 1 and first is inputs[0] and first.ndim > rank
    return node.operation == "embedding" and len(uses) == 1 and first is inputs[1]


def _has_steps(output: Tensor, lost: LostMask, may_resize: bool) -> bool:
    """Whether padding could be in `output`, judging by its shape."""
    rank = len(lost.shape)
    return output.shape[:rank] == lost.shape or (may_resize and output.ndim > rank)
