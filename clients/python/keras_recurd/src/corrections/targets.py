"""Targets of the wrong shape are refused. Keras would broadcast them, and train on nonsense."""

from __future__ import annotations

from typing import Any

from keras.src.trainers.compile_utils import CompileLoss

from keras_recurd.src.corrections.losses import _OF_ELEMENTS, loss_name
from keras_recurd.src.patching import replaces
from recurd._tracer.tensor import Tensor
from recurd._types import Shape
from recurd.errors import InvalidArgumentError

_OF_EQUAL_SHAPES = _OF_ELEMENTS | {"categorical_crossentropy", "kl_divergence"}


def _agree(a: Shape, b: Shape) -> bool:
    """A spare last axis of length 1 does not count."""
    short, long = sorted((a, b), key=len)
    if len(long) == len(short) + 1 and long[-1] == 1:
        long = long[:-1]
    lengths = zip(short, long, strict=False)
    return len(short) == len(long) and all(x == y or None in (x, y) for x, y in lengths)


@replaces("_call_loss", CompileLoss)
def _call_loss(original: Any, owner: Any, loss: Any, y_true: Any, y_pred: Any, *rest: Any) -> Any:
    name = loss_name(loss)
    are_tensors = isinstance(y_true, Tensor) and isinstance(y_pred, Tensor)
    if name in _OF_EQUAL_SHAPES and are_tensors and not _agree(y_true.shape, y_pred.shape):
        raise InvalidArgumentError(
            f"Predictions of shape {y_pred.shape} need targets of that shape for {name}, "
            f"but the targets have shape {y_true.shape}",
            "Change the last layer's units or return_sequences, or reshape the targets. "
            "For class numbers use sparse_categorical_crossentropy.",
        )
    return original(owner, loss, y_true, y_pred, *rest)
