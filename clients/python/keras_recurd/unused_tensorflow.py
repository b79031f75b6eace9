"""Keeps Keras from importing TensorFlow merely because it is installed.

Keras would do so to seed it, or to ask whether a value is one of its types, which costs seconds and
hundreds of megabytes. A program that has not imported TensorFlow has no such value.
"""

import sys

from keras.src.utils import module_utils


class _AvailableOnceImported(module_utils.LazyModule):
    @property
    def available(self) -> bool:
        return "tensorflow" in sys.modules and bool(super().available)


module_utils.tensorflow.__class__ = _AvailableOnceImported
