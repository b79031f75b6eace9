"""Keras's operations, under the names that it looks for."""

from keras_recurd.src.ops import core, image, linalg, math, nn, numpy
from keras_recurd.src.ops.core import *  # noqa: F403

__all__ = ["core", "image", "linalg", "math", "nn", "numpy"]
