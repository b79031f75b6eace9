"""Where Keras computes something wrong, and this back end does not. Importing it applies them."""

from keras_recurd.src.corrections import (
    clipping,
    errors,
    layer_masks,
    losses,
    masks,
    metrics,
    notice,
    targets,
    windows,
)

__all__ = [
    "clipping",
    "errors",
    "layer_masks",
    "losses",
    "masks",
    "metrics",
    "notice",
    "targets",
    "windows",
]
