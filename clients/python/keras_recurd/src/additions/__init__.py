"""What recurd adds to Keras's models and callbacks. Importing it applies them."""

from keras_recurd.src.additions import (
    building,
    callbacks,
    history,
    sample_weights,
    scores,
    states,
    summary,
    tensorboard,
    tracebacks,
)

__all__ = [
    "building",
    "callbacks",
    "history",
    "sample_weights",
    "scores",
    "states",
    "summary",
    "tensorboard",
    "tracebacks",
]
