"""Layers with a vocabulary in TensorFlow's own `Dataset.map`, which traces its function."""

from __future__ import annotations

import sys
from typing import Any

from recurd._data.elements import host_array
from recurd.errors import UnsupportedError


def is_tensorflows(inputs: Any) -> bool:
    """Whether it is a tensor of TensorFlow's that NumPy cannot read."""
    if not type(inputs).__module__.startswith("tensorflow."):
        return False
    tf = sys.modules["tensorflow"]
    return isinstance(inputs, tf.RaggedTensor) or bool(tf.is_symbolic_tensor(inputs))


def encoded(layer: Any, inputs: Any, dtype: str) -> Any:
    """TensorFlow calls back into Python for each element."""
    tf = sys.modules["tensorflow"]
    if isinstance(inputs, tf.RaggedTensor):
        if getattr(layer, "invert", None) is None or layer.output_mode != "int":
            raise UnsupportedError(
                f"{layer.name} does not support ragged tensors", "Pad it with its `to_tensor`."
            )
        return inputs.with_flat_values(encoded(layer, inputs.flat_values, dtype))

    def encode(data: Any) -> Any:
        result = layer.encode(data)
        return host_array(result).numpy() if dtype == "string" else result.astype(dtype)

    outputs = tf.numpy_function(encode, [inputs], dtype)
    if inputs.shape.rank is not None:
        outputs.set_shape(layer.compute_output_shape(tuple(inputs.shape)))
    return outputs
