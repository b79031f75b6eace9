"""Gradients, also through functions that bring their own.

The daemon knows nothing of such a function, and sees its inputs through `stop_gradient`. From the
last function to the first, the loss is differentiated for the outputs, the function turns that into
a gradient g for each input x, and the loss gains the term sum((x - stop(x)) * stop(g)). That is 0,
and has the gradient g. So each function costs a pass backwards as far as its outputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from recurd._ops import _reductions as reductions
from recurd._ops._core import as_float, may_equal, refuse, stop_gradient
from recurd._ops._creation import zeros_like
from recurd._tracer import trace
from recurd._tracer.context import changed
from recurd._tracer.tensor import CustomGradient, Tensor, in_order
from recurd._tracer.variable import Variable
from recurd.errors import UnsupportedError


def differentiable_copy(x: Tensor) -> Tensor:
    """A node of its own, whose gradient can be told from that of `x` and passes on to it."""
    return x * stop_gradient(1.0) if x.dtype == "float32" else x


def with_gradient(
    inputs: Sequence[Tensor],
    results: Sequence[Tensor],
    backward: Callable[[list[Tensor]], Sequence[Tensor | None]],
) -> list[Tensor]:
    """The results of a function that has read the inputs only through `stop_gradient`."""
    outputs = list(map(differentiable_copy, results))
    custom = CustomGradient(inputs, outputs, backward)
    for each in outputs:
        if each.dtype == "float32":
            each.node.custom_gradient = custom
    return outputs


def gradients(loss: Tensor, sources: Sequence[Variable | Tensor]) -> list[Tensor | None]:
    """The gradient of a scalar for each source, or None if it does not depend on that one."""
    done: set[CustomGradient | None] = {None}
    while waiting := [x for x in in_order([loss.node]) if x.custom_gradient not in done]:
        if len(done) == 1:
            _refuse_second_derivative(loss)
        custom = max(waiting, key=lambda node: node.serial).custom_gradient
        assert custom
        done.add(custom)
        with changed(follower=None):
            loss = sum(_terms(loss, custom), loss)
    return trace.gradients(loss, sources)


def _terms(loss: Tensor, custom: CustomGradient) -> list[Tensor]:
    found = trace.gradients(loss, custom.outputs)
    if all(each is None for each in found):
        return []
    given = custom.backward(
        [zeros_like(y) if g is None else g for y, g in zip(custom.outputs, found)]
    )
    pairs = [(x, as_float(g)) for x, g in zip(custom.inputs, given) if g is not None]
    if len(given) != len(custom.inputs) or not all(may_equal(x.shape, g.shape) for x, g in pairs):
        raise refuse(
            f"a custom gradient gives the shapes {[g.shape for _, g in pairs]} for arguments of "
            f"the shapes {[x.shape for x in custom.inputs]}",
            "Return a gradient, or None, for each positional argument.",
        )
    return [
        reductions.sum((x - stop_gradient(x)) * stop_gradient(g))
        for x, g in pairs
        if x.dtype == "float32"
    ]


def _refuse_second_derivative(loss: Tensor) -> None:
    for node in trace.reached_from(loss):
        if node.operation == "gradient" and any(x.custom_gradient for x in in_order([node])):
            raise UnsupportedError(
                "recurd does not support a second derivative through ops.custom_gradient",
                "Write the function with ops.stop_gradient, or stop the first gradient with it.",
            )
