"""The functional API's tensors, which record the calls that made them.

A layer keeps only its first call, and a call does not refer to its layer. So no cycle forms, and
dropping a model frees its memory at once.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from typing import Any, Callable, TypeVar, cast

from recurd import _tree
from recurd._arguments import unique_name
from recurd._reporting import checked
from recurd._tracer.context import context
from recurd._tracer.tensor import Node, Tensor, TensorSpec, placeholder
from recurd._tracer.trace import Trace

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Two lengths for the free axes of code that cannot do without. What differs with them is free.
# The short pair comes first, as such code often loops over time.
_PROBES = ((12, 24), (120, 240))
# In Keras's configs these are an operation's arguments, and its other parameters are its settings.
_OPERANDS = {"x", "x1", "x2", "xs", "condition", "indices", "key", "operands", "variable"}
_OPERANDS |= {"inputs", "kernel"}
_NAMED_OPERANDS = {"rtol", "atol", "fill_value", "constant_values", "start_indices", "weights"}

_serials = itertools.count()
OPERATIONS: dict[str, Callable[..., Any]] = {}


class Call:
    """The arguments of one call of a layer or operation, and a nest of its results' specs."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], results: Any) -> None:
        self.args, self.kwargs, self.results = args, kwargs, results
        self.masks: list[Tensor | None] = [None] * len(_tree.flatten(results))
        self.serial = next(_serials)

    @property
    def inputs(self) -> list[KerasTensor]:
        leaves = _tree.flatten((self.args, self.kwargs))
        return [each for each in leaves if isinstance(each, KerasTensor)]

    def outputs(self, source: Any) -> Any:
        """Its results, as tensors that `source` made."""
        tensors = [
            KerasTensor(spec, source, self, position) if isinstance(spec, TensorSpec) else spec
            for position, spec in enumerate(_tree.flatten(self.results))
        ]
        return _tree.pack(self.results, tensors)


class KerasTensor(Tensor):
    """Stands for a layer's output while a functional model is put together."""

    def __init__(self, spec: TensorSpec, source: Any, call: Call, position: int) -> None:
        super().__init__(Node("input"), spec.shape, spec.dtype)
        self.source, self.call, self.position = source, call, position
        self.name: str = source.name
        self.mask = call.masks[position]

    @property
    def key(self) -> tuple[Call, int]:
        return self.call, self.position


def has_keras_tensor(nest: Any) -> bool:
    return any(isinstance(each, KerasTensor) for each in _tree.flatten(nest))


def infer(function: Callable[[Any], Any], arguments: Any) -> Any:
    """The specs of what `function` returns for a nest that holds specs or KerasTensors."""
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
        if not isinstance(leaf, (KerasTensor, TensorSpec)):
            return leaf
        tensor = placeholder(TensorSpec(tuple(n or free for n in leaf.shape), leaf.dtype))
        tensor.mask = stand_in(getattr(leaf, "mask", None))
        return tensor

    def describe(leaf: Any) -> Any:
        is_tensor = hasattr(leaf, "shape") and hasattr(leaf, "dtype")
        return TensorSpec(tuple(leaf.shape), str(leaf.dtype)) if is_tensor else leaf

    with Trace(shapes_only=True) as trace:
        results = function(_tree.map_leaves(stand_in, arguments))
    return _tree.map_leaves(describe, results), trace.is_vague


class Operation:
    """One use of a function of `recurd.ops` in a functional model."""

    def __init__(self, title: str, /, name: str | None = None, **settings: Any) -> None:
        self.title = title
        self.name = name or unique_name(title)
        self.settings = settings

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.settings}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if has_keras_tensor((args, kwargs)):
            results = infer(lambda given: self(*given[0], **given[1]), (args, kwargs))
            return Call(args, kwargs, results).outputs(self)
        settings = dict(self.settings)
        # It precedes any number of operands, so it cannot be given by name.
        first = [settings.pop("subscripts")] if "subscripts" in settings else []
        return OPERATIONS[self.title](*first, *args, **kwargs, **settings)


def operation(function: _Function) -> _Function:
    """Lets a function of tensors take KerasTensors too."""
    title = function.__name__.title().replace("_", "").replace("1P", "1p")
    OPERATIONS[title] = function

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if context.trace or not has_keras_tensor((args, kwargs)):
            return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        operands: list[Any] = []
        named, settings = {}, {}
        for name, value in bound.arguments.items():
            if name in _OPERANDS:
                operands += value if name == "operands" else [value]
            elif name in _NAMED_OPERANDS or has_keras_tensor(value):
                named[name] = value
            else:
                settings[name] = value
        return Operation(title, **settings)(*operands, **named)

    return cast(_Function, checked(dispatch))
