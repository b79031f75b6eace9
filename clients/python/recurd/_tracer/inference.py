"""The shapes and types of a function's results, found by tracing it on tensors without values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from recurd import _tree
from recurd._tracer.tensor import TensorSpec, placeholder
from recurd._tracer.trace import Trace

# Two lengths for the free axes of code that cannot do without. What differs with them is free.
# The short pair comes first, as such code often loops over time.
_PROBES = ((12, 24), (120, 240))


def infer(function: Callable[[Any], Any], arguments: Any) -> Any:
    """The specs of what `function` returns for a nest that holds specs."""
    try:
        results, is_vague = _trace_shapes(function, arguments, None)
    except Exception:
        # Code can trip over None in any way. If lengths do not help, the first error stands.
        results = _probe(function, arguments)
        if results is None:
            raise
        return results
    probed = _probe(function, arguments) if is_vague else None
    return results if probed is None else probed


def _probe(function: Callable[[Any], Any], arguments: Any) -> Any:
    def common(first: Any, second: Any) -> Any:
        if not isinstance(first, TensorSpec):
            return first
        shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape))
        return TensorSpec(shape, first.dtype)

    for lengths in _PROBES:
        with contextlib.suppress(Exception):
            results = [_trace_shapes(function, arguments, length)[0] for length in lengths]
            return _tree.map_leaves(common, *results)
    return None


def _trace_shapes(
    function: Callable[[Any], Any], arguments: Any, free: int | None
) -> tuple[Any, bool]:
    def stand_in(leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec):
            return leaf
        return placeholder(TensorSpec(tuple(n or free for n in leaf.shape), leaf.dtype))

    def describe(leaf: Any) -> Any:
        is_tensor = hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        return TensorSpec(tuple(leaf.shape), str(leaf.dtype)) if is_tensor else leaf

    with Trace(shapes_only=True) as trace:
        results = function(_tree.map_leaves(stand_in, arguments))
    return _tree.map_leaves(describe, results), trace.is_vague
