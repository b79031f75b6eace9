"""Lets Normalization adapt to batches. Keras imports TensorFlow just to recognise a data set."""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

from keras.src.layers.preprocessing import normalization

from recurd._data.pipeline import Dataset


class _DataModule:
    """Stands in for `tf.data`. Only a program that has imported TensorFlow has its data sets."""

    def __getattr__(self, name: str) -> Any:
        theirs: Any = getattr(sys.modules.get("tensorflow"), "data", None)
        if name == "Dataset":
            return (Dataset, theirs.Dataset) if theirs else Dataset
        return getattr(theirs, name)


normalization.tf = SimpleNamespace(data=_DataModule())
