"""Keras's mixed policies, and TF32. Tensors stay float32, and only products round their factors."""

from __future__ import annotations

from typing import Any

from keras.src import layers
from keras.src.dtype_policies import DTypePolicy
from keras.src.optimizers import LossScaleOptimizer

from keras_recurd.src.patching import replaces
from recurd._tracer.context import changed, context

_ROUNDS_TO = {"mixed_bfloat16": "bfloat16", "mixed_float16": "float16"}


@replaces("_parse_name", DTypePolicy)
def _parse_name(original: Any, policy: Any, name: Any) -> Any:
    """The policy keeps its name, so a saved model has it on any back end."""
    types = original(policy, name)
    return ("float32", "float32") if name in _ROUNDS_TO else types


@replaces("__call__", layers.Layer)
def _call(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A policy is the layer's own. `allow_tf32` also holds for the layers that it calls."""
    allows = getattr(layer, "allow_tf32", None)
    unmixed = context.unmixed_precision if allows is None else "tf32" if allows else "float32"
    precision = _ROUNDS_TO.get(layer._own_dtype_policy.name, unmixed)
    if precision == context.precision and unmixed == context.unmixed_precision:
        return original(layer, *args, **kwargs)
    with changed(precision=precision, unmixed_precision=unmixed):
        return original(layer, *args, **kwargs)


# No gradient is rounded to float16, so none can underflow. The wrapper stays for the sake of files,
# which hold its variables, and of programs that make one.


@replaces("scale_loss", LossScaleOptimizer)
def _scale_loss(_: Any, optimizer: Any, loss: Any) -> Any:
    return loss


@replaces("_common_apply", LossScaleOptimizer)
def _apply(_: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> None:
    optimizer.inner_optimizer.apply(grads, trainable_variables)


@replaces("_unscale_grads", LossScaleOptimizer)
def _unscale(_: Any, optimizer: Any, grads: Any, variables: Any) -> Any:
    return grads
