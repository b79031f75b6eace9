"""What Keras takes from a back end."""

from keras_recurd.src import ops, patching, random, rnn
from keras_recurd.src.scopes import device_scope, name_scope
from keras_recurd.src.shapes import compute_output_spec
from keras_recurd.src.variable import Variable

# A trace belongs to the thread that began it.
IS_THREAD_SAFE = False
SUPPORTS_COMPLEX_DTYPES = False
SUPPORTS_GRADIENT = True
SUPPORTS_RAGGED_TENSORS = False
SUPPORTS_SPARSE_TENSORS = False

distribution_lib = None

patching.apply_after_import()

__all__ = [
    "IS_THREAD_SAFE",
    "SUPPORTS_COMPLEX_DTYPES",
    "SUPPORTS_GRADIENT",
    "SUPPORTS_RAGGED_TENSORS",
    "SUPPORTS_SPARSE_TENSORS",
    "Variable",
    "compute_output_spec",
    "device_scope",
    "distribution_lib",
    "name_scope",
    "ops",
    "random",
    "rnn",
]
