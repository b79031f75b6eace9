"""What scripts for Keras 2 and TensorFlow expect. Importing it adds the old spellings to Keras.

`from recurd.compat import tf` gives the part of TensorFlow that Keras programs commonly use.
"""

from recurd._keras import import_keras

import_keras()

from recurd.compat import tf  # noqa: E402

__all__ = ["tf"]
