"""`from recurd.compat import tf`: the part of TensorFlow that Keras programs commonly use."""

from recurd.compat import tf

__all__ = ["tf"]
