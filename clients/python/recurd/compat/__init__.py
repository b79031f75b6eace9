"""What scripts for Keras 2 and TensorFlow expect. Importing it adds the old spellings to Keras.

`from recurd.compat import tf` gives the part of TensorFlow that Keras programs commonly use.
"""

import importlib

from recurd._keras import import_keras

import_keras()

# Each changes Keras as it is imported. `_paths` is last, as it copies what the others add.
for _name in (
    *("_selections", "_tensors", "_layers", "_calls", "_models", "_metrics", "_optimizers"),
    *("_callbacks", "_scores", "_preprocessing", "_backend", "_paths"),
):
    importlib.import_module(f"{__name__}.{_name}")

from recurd.compat import tf  # noqa: E402

__all__ = ["tf"]
