"""Where Keras computes something wrong, and this back end does not. Importing it applies them."""

# ruff: noqa: F401

from keras_recurd.src.corrections import (
    clipping,
    errors,
    layer_masks,
    losses,
    masks,
    metrics,
    notice,
    targets,
    training,
    windows,
)
