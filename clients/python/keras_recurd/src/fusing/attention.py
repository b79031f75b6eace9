"""The attention layers as one operation, and their projections as plain products."""

from __future__ import annotations

import inspect
import math
import numbers
from typing import Any

from keras.src import layers
from keras.src.backend.common import get_keras_mask, set_keras_mask

from keras_recurd.src.patching import overrides, replaces
from keras_recurd.src.random import draw
from recurd import _ops as ops
from recurd._ops._attention import attention
from recurd._ops._products import dense
from recurd._tracer.tensor import Tensor

# A layer that has its own version of one of these must have it called.
_STAGES = (
    *("_build_attention", "_compute_attention", "_masked_softmax", "_compute_attention_mask"),
    *("_compute_causal_mask", "_compute_sliding_window_mask"),
    *("_calculate_scores", "_calculate_score_mask", "_apply_scores"),
)


def _arguments(original: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


def _is_fusable(layer: Any, base: type, tensors: list[Any], rate: Any, given: Any) -> bool:
    return (
        all(isinstance(each, Tensor) and each.ndim == 3 for each in tensors)
        and not given["return_attention_scores"]
        and not overrides(layer, base, _STAGES)
        and isinstance(rate, numbers.Real)
        and float(rate) < 1
    )


def _dropout(owner: Any, rate: float, training: Any) -> dict[str, Any]:
    """`owner` has the generator, from which Keras would draw the same numbers."""
    return (
        {"dropout": float(rate), "drawn": draw(owner.seed_generator)} if training and rate else {}
    )


def _of_queries(mask: Any) -> Tensor | None:
    return None if mask is None else ops.expand_dims(mask, [-3, -1])


def _of_keys(mask: Any) -> Tensor | None:
    return None if mask is None else ops.expand_dims(mask, [-3, -2])


def _inputs(given: dict[str, Any]) -> list[Any]:
    return [
        given["query"],
        given["value"] if given["key"] is None else given["key"],
        given["value"],
    ]


def _has_plain_heads(layer: Any, base: type, given: dict[str, Any]) -> bool:
    dropout = layer._dropout_layer
    return (
        type(dropout) is layers.Dropout
        and dropout.noise_shape is None
        and type(layer._softmax) is layers.Softmax
        and _is_fusable(layer, base, _inputs(given), dropout.rate, given)
    )


def _attend_by_heads(layer: Any, given: dict[str, Any], has_gate: bool, **options: Any) -> Any:
    query, key, value = _inputs(given)
    pairs = given["attention_mask"]
    if pairs is not None and ops.ndim(pairs) == 3:
        pairs = ops.expand_dims(pairs, 1)
    masks = [_of_queries(given["query_mask"]), pairs]
    masks += [_of_keys(given["value_mask"]), _of_keys(given["key_mask"])]
    options |= _dropout(layer._dropout_layer, layer._dropout_layer.rate, given["training"])
    heads = layer._query_dense(query), layer._key_dense(key), layer._value_dense(value)
    attended = attention(*heads, masks=masks, causal=given["use_causal_mask"], **options)
    return layer._output_dense(attended * layer._gate_dense(query) if has_gate else attended)


@replaces("call", layers.MultiHeadAttention)
def _multi_head(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, layer, *args, **kwargs)
    is_plain = _has_plain_heads(layer, layers.MultiHeadAttention, given)
    if not is_plain or tuple(layer._attention_axes) != (1,):
        return original(layer, *args, **kwargs)
    # As in Keras, the projections see no masks, and the result has the query's.
    given["query_mask"] = get_keras_mask(given["query"])
    for each in _inputs(given):
        set_keras_mask(each, None)
    options = {"scale": layer._inverse_sqrt_key_dim, "window": layer._sliding_window}
    output = _attend_by_heads(layer, given, layer._use_gate, **options)
    if given["query_mask"] is not None:
        set_keras_mask(output, given["query_mask"])
    return output


@replaces("call", layers.GroupedQueryAttention)
def _grouped(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, layer, *args, **kwargs)
    if not _has_plain_heads(layer, layers.GroupedQueryAttention, given):
        return original(layer, *args, **kwargs)
    options = {"scale": layer._inverse_sqrt_head_dim, "window": layer.sliding_window}
    return _attend_by_heads(layer, given, layer.use_gate, **options)


@replaces("call", layers.Attention)
def _one_head(original: Any, layer: Any, *args: Any, **kwargs: Any) -> Any:
    given = _arguments(original, layer, *args, **kwargs)
    layer._validate_inputs(inputs=given["inputs"], mask=given["mask"])
    inputs, masks = given["inputs"], given["mask"] or [None, None]
    is_plain = layer.score_mode == "dot" and all(x is None or ops.ndim(x) == 2 for x in masks[:2])
    if not (is_plain and _is_fusable(layer, layers.Attention, inputs, layer.dropout, given)):
        return original(layer, *args, **kwargs)
    attended = attention(
        *(ops.expand_dims(each, 2) for each in (inputs[0], inputs[-1], inputs[1])),
        masks=[_of_queries(masks[0]), _of_keys(masks[1])],
        scale=1.0 if layer.scale is None else layer.scale,
        causal=given["use_causal_mask"],
        **_dropout(layer, layer.dropout, given["training"]),
    )
    return ops.squeeze(attended, 2)


def _summed_axes(equation: str) -> int:
    """How many of the input's last axes meet the kernel's first. 0 if it is no such product."""
    operands, _, result = equation.replace(" ", "").partition("->")
    given, _, kernel = operands.partition(",")
    count = sum(label in given for label in kernel)
    labels = given.removeprefix("...") + kernel[count:]
    is_product = given.endswith(kernel[:count]) and result == given[:-count] + kernel[count:]
    return count if is_product and labels.isalpha() and len(set(labels)) == len(labels) else 0


@replaces("call", layers.EinsumDense)
def _einsum_dense(original: Any, layer: Any, inputs: Any, training: Any = None) -> Any:
    count, kernel, bias = _summed_axes(layer.equation), layer.kernel, layer.bias
    inner, outer = tuple(kernel.shape[:count]), tuple(kernel.shape[count:])
    has_flat_bias = bias is None or tuple(bias.shape) == outer
    fits = isinstance(inputs, Tensor) and inputs.ndim > count and inputs.shape[-count:] == inner
    if not (count and has_flat_bias and fits):
        return original(layer, inputs, training)
    leading, depth = ops.shape(inputs)[:-count], math.prod(inner)
    rows = inputs if count == 1 else ops.reshape(inputs, [*leading, depth])
    product = dense(
        rows, ops.reshape(kernel, [depth, -1]), None if bias is None else ops.ravel(bias)
    )
    outputs = product if len(outer) == 1 else ops.reshape(product, [*leading, *outer])
    return outputs if layer.activation is None else layer.activation(outputs)
