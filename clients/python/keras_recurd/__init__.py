"""A Keras back end that computes on a recurd daemon. Keras loads `keras_recurd.src`."""

# Keras and its back end import each other, which works only if Keras starts.
import keras  # noqa: F401

from keras_recurd import unused_tensorflow  # noqa: F401
