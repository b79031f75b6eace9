"""TensorFlow's functions that are not merely other names for `keras.ops`.

They are written with it, so they take symbolic tensors too.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.src.backend.common import KerasVariable

from recurd import _ops
from recurd._data.elements import host_array, is_text
from recurd._tracer.context import context
from recurd.compat._spelling import narrowed
from recurd.errors import UnsupportedError

_TopK = namedtuple("_TopK", ["values", "indices"])


class _AnyVariable(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """A layer's weights are `tf.Variable`s too."""
        return isinstance(instance, KerasVariable)


class Variable(keras.Variable, metaclass=_AnyVariable):
    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
        constraint: Callable[[Any], Any] | None = None,
        shape: Sequence[int] | None = None,
    ) -> None:
        value = initial_value() if callable(initial_value) else initial_value
        super().__init__(value, shape, narrowed(dtype), trainable is None or trainable, name=name)
        self.constraint = constraint


class _Length(int):
    def numpy(self) -> Any:
        return np.int32(self)


class _Lengths(tuple[Any, ...]):
    def numpy(self) -> Any:
        return np.array(self, np.int32)


def shape(input: Any) -> Any:
    """A tuple. Outside a step it has a tensor's `numpy()`, and so has each length."""
    lengths = ops.shape(input if hasattr(input, "shape") else np.asarray(input))
    return tuple(lengths) if context.trace or None in lengths else _Lengths(map(_Length, lengths))


def print(*inputs: Any, sep: str = " ", end: str = "\n", output_stream: Any = None) -> None:
    if context.trace and not context.trace.eager and context.trace is not context.deferred:
        raise UnsupportedError(
            "tf.print cannot run inside a step, which is on the daemon",
            "Return the value among the step's logs, or print it from a callback.",
        )
    values = (each.numpy() if hasattr(each, "numpy") else each for each in inputs)
    builtins.print(*values, sep=sep, end=end, file=output_stream or sys.stderr)


def embedding_lookup(params: Any, ids: Any) -> Any:
    return ops.take(params, ids, 0)


def sigmoid_cross_entropy_with_logits(labels: Any, logits: Any) -> Any:
    return ops.binary_crossentropy(labels, logits, from_logits=True)


def softmax_cross_entropy_with_logits(labels: Any, logits: Any, axis: int = -1) -> Any:
    return ops.categorical_crossentropy(labels, logits, from_logits=True, axis=axis)


def sparse_softmax_cross_entropy_with_logits(labels: Any, logits: Any) -> Any:
    return ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)


def identity(input: Any) -> Any:
    return ops.copy(input)


def expand_dims(input: Any, axis: int) -> Any:
    if isinstance(input, (str, bytes)) or (isinstance(input, np.ndarray) and is_text(input)):
        return host_array(np.expand_dims(input, axis))
    return ops.expand_dims(input, axis)


def function(func: Callable[..., Any] | None = None, **options: Any) -> Any:
    """The function as it is. The daemon already compiles each step once; the options only steer
    TensorFlow's compiler."""
    known = {"input_signature", "jit_compile", "reduce_retracing", "autograph"}
    if unknown := options.keys() - known:
        raise UnsupportedError(f"tf.function's `{min(unknown)}` is not supported", "Leave it out.")
    return func or (lambda later: later)


def _overflow_scale(sum_of_squares: Any) -> Any:
    """1, or where the sum has overflowed, a power of two that keeps any finite squares finite."""
    return ops.where(ops.isfinite(sum_of_squares), 1.0, 2.0**-85)


def _scaled_norm(t_list: Iterable[Any]) -> tuple[Any, Any]:
    """The norm times a scale that keeps it finite, and that scale."""
    tensors = [ops.cast(each, "float32") for each in t_list if each is not None]

    def squares(scale: Any) -> Any:
        sums = [ops.sum(ops.square(each * scale)) for each in tensors]
        return sum(sums[1:], sums[0])

    scale = _overflow_scale(squares(1.0))
    return ops.sqrt(squares(scale)), scale


def _scaled_squares(x: Any, axes: Any) -> tuple[Any, Any, Any]:
    """`x` times a scale that keeps the sum of its squares finite, that sum, and the scale."""
    tensor = ops.cast(x, "float32")
    scale = _overflow_scale(ops.sum(ops.square(tensor), axes, keepdims=True))
    scaled = tensor * scale
    return scaled, ops.sum(ops.square(scaled), axes, keepdims=True), scale


def clip_by_norm(t: Any, clip_norm: float, axes: Sequence[int] | None = None) -> Any:
    scaled, squares, scale = _scaled_squares(t, axes)
    # The floor comes before the root, whose gradient at 0 is infinite.
    return scaled / ops.sqrt(ops.maximum(squares, ops.square(clip_norm * scale))) * clip_norm


def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Any:
    scaled, squares, scale = _scaled_squares(x, axis)
    return scaled / ops.sqrt(ops.maximum(squares, epsilon * scale * scale))


def global_norm(t_list: Iterable[Any]) -> Any:
    norm, scale = _scaled_norm(t_list)
    return norm / scale


def clip_by_global_norm(t_list: Sequence[Any], clip_norm: float) -> tuple[list[Any], Any]:
    norm, scale = _scaled_norm(t_list)
    # An infinite element makes every tensor NaN, as in TensorFlow.
    factor = clip_norm / ops.maximum(norm, clip_norm * scale) + 0.0 * norm
    return [None if each is None else each * scale * factor for each in t_list], norm / scale


def argmax(input: Any, axis: int = 0) -> Any:
    return ops.argmax(input, axis)


def argmin(input: Any, axis: int = 0) -> Any:
    return ops.argmin(input, axis)


def cumsum(x: Any, axis: int = 0) -> Any:
    return ops.cumsum(x, axis)


def transpose(a: Any, perm: Sequence[int] | None = None) -> Any:
    return ops.transpose(a, perm)


def one_hot(indices: Any, depth: int) -> Any:
    return ops.one_hot(indices, depth)


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    left = ops.swapaxes(a, -1, -2) if transpose_a else a
    return ops.matmul(left, ops.swapaxes(b, -1, -2) if transpose_b else b)


def split(value: Any, num_or_size_splits: int | Sequence[int], axis: int = 0) -> Any:
    """TensorFlow's list holds the parts' sizes, where NumPy's holds the cuts."""
    if isinstance(num_or_size_splits, int):
        return ops.split(value, num_or_size_splits, axis)
    sizes = list(num_or_size_splits)
    if -1 in sizes:
        sizes[sizes.index(-1)] = ops.shape(value)[axis] - sum(sizes) - 1
    return ops.split(value, [sum(sizes[:end]) for end in builtins.range(1, len(sizes))], axis)


def concat(values: Sequence[Any], axis: int) -> Any:
    return ops.concatenate(values, axis)


def constant(value: Any, dtype: Any = None, shape: Any = None) -> Any:
    if isinstance(value, (str, bytes, list, np.ndarray)) and np.asarray(value).dtype.kind in "SU":
        return host_array(np.asarray(value, object))
    tensor = ops.convert_to_tensor(value, dtype)
    if shape is None:
        return tensor
    return ops.reshape(tensor, shape) if tensor.ndim else ops.broadcast_to(tensor, shape)


def fill(dims: Any, value: Any) -> Any:
    return ops.full(dims, value, ops.convert_to_tensor(value).dtype)


def range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Any:
    return ops.arange(start, limit, delta, dtype)


def gather(params: Any, indices: Any, axis: int = 0) -> Any:
    return ops.take(params, indices, axis)


def reverse(tensor: Any, axis: Sequence[int]) -> Any:
    return ops.flip(tensor, axis)


def rank(input: Any) -> int:
    return len(input.shape if hasattr(input, "shape") else np.shape(input))


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any) -> Any:
    return ops.clip(t, clip_value_min, clip_value_max)


def squared_difference(x: Any, y: Any) -> Any:
    return ops.square(ops.subtract(x, y))


def sequence_mask(lengths: Any, maxlen: Any = None, dtype: Any = "bool") -> Any:
    steps = ops.arange(int(ops.max(lengths)) if maxlen is None else maxlen)
    return ops.cast(ops.greater(ops.expand_dims(lengths, -1), steps), dtype)


def top_k(input: Any, k: int = 1, sorted: bool = True) -> Any:
    return _TopK(*ops.top_k(input, k, sorted))


def _with_shapes(*values: Any) -> list[Any]:
    return [each if hasattr(each, "shape") else np.asarray(each) for each in values]


def unsorted_segment_sum(data: Any, segment_ids: Any, num_segments: int) -> Any:
    return ops.segment_sum(*_with_shapes(data, segment_ids), num_segments)


def unsorted_segment_mean(data: Any, segment_ids: Any, num_segments: int) -> Any:
    """An empty segment is 0."""
    sums = unsorted_segment_sum(data, segment_ids, num_segments)
    counts = unsorted_segment_sum(ops.ones_like(segment_ids), segment_ids, num_segments)
    return sums / ops.reshape(ops.maximum(counts, 1), [-1] + [1] * (len(sums.shape) - 1))


def _limits(x: Any) -> Any:
    return np.finfo(np.float32) if x.dtype == "float32" else np.iinfo(np.int32)


def unsorted_segment_max(data: Any, segment_ids: Any, num_segments: int) -> Any:
    """An empty segment is the lowest finite number."""
    largest = ops.segment_max(*_with_shapes(data, segment_ids), num_segments)
    return ops.maximum(largest, _limits(largest).min)


def unsorted_segment_min(data: Any, segment_ids: Any, num_segments: int) -> Any:
    least = ops.segment_min(*_with_shapes(data, segment_ids), num_segments)
    return ops.minimum(least, _limits(least).max)


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    *,
    reverse: bool = False,
) -> Any:
    """Every state that the loop has had. Without `initializer`, the first element is the first."""
    each = keras.tree.map_structure
    elems = each(ops.convert_to_tensor, elems)
    if initializer is not None:
        return ops.scan(lambda *given: (fn(*given),) * 2, initializer, elems, reverse=reverse)[1]
    if reverse:
        backwards = functools.partial(each, lambda x: x[::-1])
        return backwards(scan(fn, backwards(elems)))
    if keras.tree.flatten(elems)[0].shape[0] == 1:
        return elems
    later = scan(fn, each(lambda x: x[1:], elems), each(lambda x: x[0], elems))
    return each(lambda x, rest: ops.concatenate([x[:1], rest]), elems, later)


def digamma(x: Any) -> Any:
    """Keras has no such operation, so this one takes no symbolic tensor."""
    return _ops.digamma(x)


def rfft(input_tensor: Any, fft_length: Any = None) -> Any:
    raise UnsupportedError(
        "tf.signal.rfft is not supported, since recurd has no complex numbers",
        "Use keras.ops.rfft, which gives the real and the imaginary part.",
    )
