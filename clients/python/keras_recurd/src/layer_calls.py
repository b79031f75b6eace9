"""How a layer meets the tracer: it is built outside any trace, and on values it is one step."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from keras.src import layers, tree
from keras.src.backend.common import KerasTensor
from keras.src.backend.common.stateless_scope import in_stateless_scope

from keras_recurd.src.patching import replaces
from keras_recurd.src.replaying import repetition
from recurd._tracer.context import context, outside_trace
from recurd._tracer.tensor import Tensor, node_serials
from recurd._tracer.trace import Term, Trace, evaluate


@replaces("__call__", layers.Layer)
def _call(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    outer = context.trace
    if (outer and not outer.eager) or in_stateless_scope():
        return original(layer, *args, **kwargs)
    repeated = repetition(original, layer, args, kwargs)
    if outer:
        return repeated.replay(outer) if repeated else original(layer, *args, **kwargs)
    if repeated and repeated.can_run_alone():
        return repeated.run()
    if _is_wiring(args, kwargs):
        return original(layer, *args, **kwargs)
    first_serial = next(node_serials)
    with Trace(eager=True) as trace:
        outputs = repeated.replay(trace) if repeated else original(layer, *args, **kwargs)
    # Computed later, what the layers have kept would see other weights.
    kept = [x for each in layer._flatten_layers() for x in (*vars(each).values(), *each._losses)]
    results = [each for each in (*tree.flatten(outputs), *kept) if type(each) is Tensor]
    results += [each.mask for each in results if type(each.mask) is Tensor]
    new = [each for each in results if each.node.serial > first_serial and not each.node.symbolic]
    evaluate(new, trace.updates())
    return outputs


def _is_wiring(*arguments: Any) -> bool:
    return any(isinstance(each, KerasTensor) for each in tree.flatten(arguments))


@replaces("add_weight", layers.Layer)
def _add_weight(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Frozen or not, a weight that the daemon has lost must be given again."""
    weight = original(layer, *args, **kwargs)
    weight.is_weight = True
    if weight.storage is not None:
        weight.storage.is_weight = True
    return weight


@replaces("add_loss", layers.Layer)
def _add_loss(original: Any, layer: Any, loss: Any) -> None:
    """In the body of a loop, the layer gets the sum over the steps when the loop ends."""
    for each in tree.flatten(loss):
        if context.trace and not context.trace.open_branches and isinstance(each, Tensor):
            context.trace.add_term(Term(each, functools.partial(original, layer)))
        else:
            original(layer, each)


@replaces("_maybe_build", layers.Layer)
def _build_once(original: Any, layer: Any, call_spec: Any) -> None:
    """What `build` assigns is no part of the step that happens to call the layer first."""
    if not layer.built:
        with contextlib.nullcontext() if in_stateless_scope() else outside_trace():
            original(layer, call_spec)
