"""The shapes and types of a function's results, found by tracing it on tensors without values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from recurd._tracer.tensor import Tensor, TensorSpec, placeholder
from recurd._tracer.trace import Trace

# Two lengths for the free axes of code that cannot do without. What differs with them is free.
# The short pair comes first, as such code often loops over time.
_PROBES = ((12, 24), (120, 240))


_Function = Callable[[list[Tensor]], list[Any]]


def infer(function: _Function, specs: list[TensorSpec]) -> list[Any]:
    """What `function` returns for inputs like these, with a spec in the place of each tensor."""
    try:
        results, is_vague = _trace_shapes(function, specs, None)
    except Exception:
        # Code can trip over None in any way. If lengths do not help, the first error stands.
        if (probed := _probe(function, specs)) is None:
            raise
        return probed
    return (is_vague and _probe(function, specs)) or results


def _probe(function: _Function, specs: list[TensorSpec]) -> list[Any] | None:
    def common(first: Any, second: Any) -> Any:
        if not isinstance(first, TensorSpec):
            return first
        shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape))
        return TensorSpec(shape, first.dtype)

    for lengths in _PROBES:
        with contextlib.suppress(Exception):
            return list(map(common, *(_trace_shapes(function, specs, n)[0] for n in lengths)))
    return None


def _trace_shapes(
    function: _Function, specs: list[TensorSpec], free: int | None
) -> tuple[list[Any], bool]:
    def describe(leaf: Any) -> Any:
        is_tensor = hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        return TensorSpec(tuple(leaf.shape), str(leaf.dtype)) if is_tensor else leaf

    fixed = [TensorSpec(tuple(n or free for n in each.shape), each.dtype) for each in specs]
    with Trace(shapes_only=True) as trace:
        results = function([placeholder(each) for each in fixed])
    return [describe(each) for each in results], trace.is_vague
