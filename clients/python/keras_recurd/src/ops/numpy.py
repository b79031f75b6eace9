"""Keras's `numpy` operations."""

from keras_recurd.src.ops.refusals import add_refusals
from recurd.ops import *  # noqa: F403

add_refusals(globals())


def diag(x, k=0):
    import numpy as np
    return convert_to_tensor(np.diag(np.asarray(x.known), k))
