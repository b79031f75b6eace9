"""Clipping by norm. Keras squares the gradient, which can overflow, and then takes no step."""

from __future__ import annotations

from typing import Any

from keras.src import ops
from keras.src.optimizers.base_optimizer import BaseOptimizer

from keras_recurd.src.patching import replaces
from recurd._tracer.tensor import Tensor, apply_many


def _clipped(gradients: list[Any], limit: float) -> list[Tensor]:
    inputs = [ops.convert_to_tensor(each, "float32") for each in (limit, *gradients)]
    return apply_many("clip_by_norm", inputs, [each.spec for each in inputs[1:]])


@replaces("_clip_gradients", BaseOptimizer)
def _clip_gradients(original: Any, optimizer: Any, grads: Any) -> Any:
    given = [each for each in grads if each is not None]
    if (optimizer.clipnorm or 0) > 0:
        clipped = iter([_clipped([each], optimizer.clipnorm)[0] for each in given])
    elif (optimizer.global_clipnorm or 0) > 0:
        clipped = iter(_clipped(given, optimizer.global_clipnorm))
    else:
        return original(optimizer, grads)
    return [None if each is None else next(clipped) for each in grads]
