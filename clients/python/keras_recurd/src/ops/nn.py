"""Keras's `nn` operations."""

from keras_recurd.src.ops.refusals import add_refusals
from recurd.ops import *  # noqa: F403

add_refusals(globals())
