"""The functions of tensors that Keras 2 kept in `keras.backend`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from recurd._arguments import missing_name
from recurd.compat._ctc import padded_loss
from recurd.compat._functions import Variable

# In Keras 2 these took the arguments that they take in `ops`.
_AS_IN_OPS = (
    "abs all any arange cast clip constant cos dot equal exp gather greater greater_equal "
    "l2_normalize less less_equal log logsumexp max maximum mean min minimum ndim not_equal ones "
    "ones_like one_hot pow prod relu reshape reverse round shape sigmoid sign sin softmax softplus "
    "square squeeze stack std stop_gradient sum tanh tile transpose var zeros zeros_like "
    "binary_crossentropy categorical_crossentropy sparse_categorical_crossentropy"
)


def get_value(x: Any) -> Any:
    return np.asarray(x)[()]


def set_value(x: Any, value: Any) -> None:
    x.assign(value)


def variable(value: Any, dtype: Any = None, name: str | None = None) -> Any:
    return Variable(value, name=name, dtype=dtype or keras.backend.floatx())


def int_shape(x: Any) -> tuple[int | None, ...]:
    return tuple(x.shape)


def sqrt(x: Any) -> Any:
    """0 below 0, unlike `ops.sqrt`."""
    return ops.sqrt(ops.maximum(x, 0.0))


def argmax(x: Any, axis: int = -1) -> Any:
    return ops.argmax(x, axis)


def concatenate(tensors: Sequence[Any], axis: int = -1) -> Any:
    return ops.concatenate(tensors, axis)


def expand_dims(x: Any, axis: int = -1) -> Any:
    return ops.expand_dims(x, axis)


def flatten(x: Any) -> Any:
    return ops.ravel(x)


def permute_dimensions(x: Any, pattern: Sequence[int]) -> Any:
    return ops.transpose(x, pattern)


def repeat(x: Any, n: Any) -> Any:
    return ops.repeat(ops.expand_dims(x, 1), n, axis=1)


def repeat_elements(x: Any, rep: int, axis: int) -> Any:
    return ops.repeat(x, rep, axis)


def batch_dot(x: Any, y: Any, axes: int | Sequence[int] | None = None) -> Any:
    return keras.layers.Dot((-1, -1 if ops.ndim(y) == 2 else -2) if axes is None else axes)([x, y])


def _as_logits(probabilities: Any) -> Any:
    return ops.log(ops.add(probabilities, keras.backend.epsilon()))


def ctc_batch_cost(y_true: Any, y_pred: Any, input_length: Any, label_length: Any) -> Any:
    """The blank is the last class. Labels from its number up are padding, as in TensorFlow."""
    labels, counts = ops.cast(y_true, "int32"), ops.cast(ops.reshape(label_length, [-1]), "int32")
    return ops.expand_dims(padded_loss(_as_logits(y_pred), labels, counts, input_length), 1)


def ctc_decode(
    y_pred: Any, input_length: Any, greedy: bool = True, beam_width: int = 100, top_paths: int = 1
) -> tuple[list[Any], Any]:
    strategy = "greedy" if greedy else "beam_search"
    paths, scores = ops.ctc_decode(
        _as_logits(y_pred), input_length, strategy, beam_width, top_paths, mask_index=-1
    )
    return ops.unstack(paths), scores


_OWN = (
    *(argmax, batch_dot, concatenate, ctc_batch_cost, ctc_decode, expand_dims, flatten),
    *(get_value, int_shape),
    *(permute_dimensions, repeat, repeat_elements, set_value, sqrt, variable),
)
vars(keras.backend).update(
    {name: getattr(ops, name) for name in _AS_IN_OPS.split()},
    **{each.__name__: each for each in _OWN},
    eval=get_value,
    name_scope=keras.name_scope,
    __getattr__=missing_name("keras.backend", "Use keras.ops."),
)
