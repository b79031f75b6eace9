"""Keras's operations, under the names that it looks for."""

import inspect

from keras_recurd.src.ops import core, image, linalg, math, nn, numpy
from keras_recurd.src.ops.core import *  # noqa: F403
from recurd._reporting import checked

__all__ = ["core", "image", "linalg", "math", "nn", "numpy"]

# A wrong argument is blamed on the operation that was called, and not on one inside it.
for _module in (linalg, math, nn, numpy):
    for _name, _function in inspect.getmembers(_module, inspect.isfunction):
        setattr(_module, _name, checked(_function))
