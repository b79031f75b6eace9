"""`keras.ops.grad` and `keras.ops.custom_gradient`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import standardize_argnums
from keras.src.backend.common.stateless_scope import in_stateless_scope

from recurd import _ops as ops
from recurd._ops._core import refuse
from recurd._ops._gradients import differentiable_copy, gradients, with_gradient
from recurd._tracer.context import context
from recurd._tracer.trace import Trace, become_value, evaluate


def _source(argument: Any) -> Any:
    """A variable stays itself, so that layers which read it count too."""
    if isinstance(argument, KerasVariable) and not in_stateless_scope():
        source = argument
    else:
        # A node of its own: the same tensor may also reach the function in another way.
        source = differentiable_copy(ops.convert_to_tensor(argument))
    if source.dtype != "float32":
        raise refuse(f"a tensor of {source.dtype} has no gradient", "Cast it to float32.")
    return source


def _differentiate(f: Callable[..., Any], argnums: Any, args: list[Any], kwargs: Any) -> Any:
    positions = [each % len(args) for each in standardize_argnums(argnums, len(args))]
    for position in set(positions):
        args[position] = tree.map_structure(_source, args[position])
    wanted = tuple(args[position] for position in positions)
    sources = [getattr(each, "storage", each) for each in tree.flatten(wanted)]
    found = gradients(ops.sum(ops.cast(f(*args, **kwargs), "float32")), sources)
    dense = [ops.zeros(ops.shape(x)) if each is None else each for each, x in zip(found, sources)]
    results = tree.pack_sequence_as(wanted, dense)
    return results[0] if isinstance(argnums, int) else results


def grad(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    def gradient(*args: Any, **kwargs: Any) -> Any:
        if context.trace:
            return _differentiate(f, argnums, list(args), kwargs)
        # Outside a trace, a tensor forgets its operations once it has a value.
        with Trace(eager=True) as trace:
            results = _differentiate(f, argnums, list(args), kwargs)
        evaluate(tree.flatten(results), trace.updates())
        for each in tree.flatten(results):
            become_value(each)
        return results

    return gradient


def _upstream_call(function: Callable[..., Any], args: Any, upstream: list[Any]) -> Any:
    """Keras allows the forms of PyTorch, TensorFlow and JAX, which are tried in that order."""
    signature = inspect.signature(function)
    parameter = signature.parameters.get("upstream")
    if parameter and parameter.kind is parameter.KEYWORD_ONLY:
        return function(*args, upstream=upstream[0] if len(upstream) == 1 else upstream)
    try:
        signature.bind(*upstream)
    except TypeError:
        return function(tuple(upstream))
    return function(*upstream)


def custom_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(f)
    def function(*args: Any, **kwargs: Any) -> Any:
        inputs = [ops.convert_to_tensor(each) for each in tree.flatten(args)]
        given = tree.pack_sequence_as(args, list(map(ops.stop_gradient, inputs)))
        outputs, gradient = f(*given, **kwargs)

        def backward(upstream: list[Any]) -> list[Any]:
            return list(tree.flatten(_upstream_call(gradient, given, upstream)))

        results = [ops.convert_to_tensor(each) for each in tree.flatten(outputs)]
        return tree.pack_sequence_as(outputs, with_gradient(inputs, results, backward))

    return function
