"""Errors that Keras would garble, or would not raise."""

from __future__ import annotations

import contextlib
from typing import Any

from keras.src import backend, layers, models
from keras.src.ops.operation import Operation
from keras.src.random import SeedGenerator
from keras.src.trainers.compile_utils import CompileLoss
from keras.src.utils import traceback_utils

from keras_recurd.src.ops.control_flow import in_branch
from keras_recurd.src.patching import replaces
from recurd._ops._core import fixed_length
from recurd._tracer.tensor import Tensor
from recurd.errors import Error, UnsupportedError


@replaces("inject_argument_info_in_error", traceback_utils)
def _keep_our_errors(original: Any, error: Exception, *args: Any, **kwargs: Any) -> Any:
    """Keras rebuilds an error in a `call` from its first argument, which loses the remedy."""
    return error if isinstance(error, Error) else original(error, *args, **kwargs)


@replaces("compute_output_spec", Operation)
@replaces("compute_output_shape", layers.Lambda)
@replaces("_call_loss", CompileLoss)
def _unwrap_our_errors(original: Any, *args: Any, **kwargs: Any) -> Any:
    """These raise an error of their own in its place."""
    try:
        return original(*args, **kwargs)
    except Exception as error:
        if isinstance(error.__context__, Error):
            raise error.__context__ from None
        raise


@replaces("compute_output_spec", layers.Lambda)
def _lambda_spec(original: Any, layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras takes its inputs and its results for floats, whatever they are."""
    if layer._output_shape is None:
        with contextlib.suppress(Exception):
            return backend.compute_output_spec(layer.call, inputs, *args, **kwargs)
    return original(layer, inputs, *args, **kwargs)


@replaces("add_loss", layers.Layer)
def _add_loss(original: Any, layer: Any, loss: Any) -> Any:
    if in_branch():
        raise UnsupportedError(
            f"{layer.name} adds a loss in a branch of `ops.cond`, and both branches are traced",
            "Return the loss from the branches, and call add_loss on the result.",
        )
    return original(layer, loss)


@replaces("_center_crop", layers.CenterCrop)
def _crop(original: Any, layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras takes an image whose size is free to be large enough. This has it traced for each."""
    for axis in (-3, -2, -1) if isinstance(inputs, Tensor) else ():
        fixed_length(inputs, axis)
    return original(layer, inputs, *args, **kwargs)


@replaces("quantize", layers.Layer, models.Model)
@replaces("quantized_build", layers.Layer)
def _refuse_to_quantize(*arguments: Any, **options: Any) -> Any:
    """Keras deletes a layer's kernel before it asks for the type that would be refused."""
    raise UnsupportedError(
        "recurd does not support quantization",
        "Save the model, and quantize it on another back end.",
    )


@replaces("next", SeedGenerator)
def _next_in_order(original: Any, generator: Any, ordered: bool = True) -> Any:
    """The other order needs products that wrap around, and the daemon refuses those."""
    return original(generator)
