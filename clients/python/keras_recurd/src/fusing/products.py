"""Dense, convolutions, Embedding and the means in losses and metrics, each as one operation."""

from __future__ import annotations

from typing import Any

from keras.src import layers, ops
from keras.src.losses import loss as reductions
from keras.src.losses.losses import LossFunctionWrapper, mean_squared_error
from keras.src.metrics import reduction_metrics

from keras_recurd.src.ops.convolution import with_channels_last
from keras_recurd.src.patching import overrides, replaces
from recurd._ops._convolution import conv
from recurd._ops._products import dense
from recurd._tracer.tensor import Tensor, apply


def _activated(layer: Any, x: Tensor) -> Any:
    return x if layer.activation is None else layer.activation(x)


@replaces("call", layers.Dense)
def _dense(original: Any, layer: Any, inputs: Any, training: Any = None) -> Any:
    if not isinstance(inputs, Tensor) or inputs.ndim < 2:
        return original(layer, inputs, training)
    return _activated(layer, dense(inputs, layer.kernel, layer.bias))


@replaces("call", layers.Conv1D, layers.Conv2D, layers.Conv3D)
def _convolution(original: Any, layer: Any, inputs: Any) -> Any:
    base = layers.Conv1D if layer.rank == 1 else layers.Conv2D
    is_changed = overrides(layer, base, ["_compute_causal_padding", "convolution_op"])
    if not isinstance(inputs, Tensor) or is_changed:
        return original(layer, inputs)
    bias = layer.bias if layer.use_bias else None
    window = layer.strides, layer.dilation_rate, layer.padding
    outputs = with_channels_last(
        inputs, layer.data_format, lambda x: conv(x, layer.kernel, bias, *window)
    )
    return _activated(layer, outputs)


@replaces("call", layers.Embedding)
def _embedding(original: Any, layer: Any, inputs: Any) -> Any:
    """Unlike `take`, it refuses a negative id."""
    if not isinstance(inputs, Tensor):
        return original(layer, inputs)
    table = ops.convert_to_tensor(layer.embeddings)
    return apply("embedding", table, inputs, shape=(*inputs.shape, table.shape[1]))


@replaces("call", LossFunctionWrapper)
def _loss(original: Any, loss: Any, y_true: Any, y_pred: Any) -> Any:
    pair = (y_pred, y_true)
    are_floats = all(isinstance(each, Tensor) and each.dtype == "float32" for each in pair)
    if loss.fn is not mean_squared_error or not are_floats:
        return original(loss, y_true, y_pred)
    # A free last axis may turn out to be 1, and need broadcasting.
    if y_true.shape != y_pred.shape or y_pred.ndim < 2 or y_pred.shape[-1] is None:
        return original(loss, y_true, y_pred)
    return apply("mse", *pair, shape=y_pred.shape[:-1])


@replaces("reduce_values", reductions)
def _mean(
    original: Any, values: Any, sample_weight: Any = None, reduction: Any = "sum_over_batch_size"
) -> Any:
    is_mean = reduction in ("sum_over_batch_size", "mean")
    if is_mean and isinstance(values, Tensor) and values.ndim and values.dtype == "float32":
        return ops.mean(values)
    return original(values, sample_weight, reduction)


@replaces("reduce_to_samplewise_values", reduction_metrics)
def _weighted(original: Any, values: Any, sample_weight: Any, reduce_fn: Any, dtype: Any) -> Any:
    """A batch's loss and its number of rows need no broadcasting."""
    is_scalar = isinstance(values, Tensor) and not values.ndim and values.mask is None
    if (
        is_scalar
        and isinstance(sample_weight, (int, Tensor))
        and not getattr(sample_weight, "ndim", 0)
    ):
        pair = (values, sample_weight)
        values, sample_weight = (ops.convert_to_tensor(x, dtype or "float32") for x in pair)
        return values * sample_weight, sample_weight
    return original(values, sample_weight, reduce_fn, dtype)
