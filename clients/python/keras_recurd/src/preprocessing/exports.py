"""Puts our classes and functions where Keras's public modules are about to import theirs from."""

from __future__ import annotations

import importlib
from typing import Any

from keras.src import api_export, layers, utils
from keras.src.legacy.preprocessing.sequence import TimeseriesGenerator

from keras_recurd.src.preprocessing.lookup import IntegerLookup, StringLookup
from keras_recurd.src.preprocessing.text import TextVectorization
from recurd.data import text_dataset_from_directory, timeseries_dataset_from_array


def _substitute(package: Any, ours: Any) -> None:
    theirs = getattr(package, ours.__name__)
    # Files then name it as they name Keras's own.
    api_export.register_internal_serializable(api_export.get_name_from_symbol(theirs), ours)
    for module in (package, importlib.import_module(theirs.__module__)):
        setattr(module, ours.__name__, ours)


for _layer in (IntegerLookup, StringLookup, TextVectorization):
    _substitute(layers, _layer)
for _function in (text_dataset_from_directory, timeseries_dataset_from_array):
    _substitute(utils, _function)

# Keras still has it, but exports it only as part of tf.keras.
vars(importlib.import_module("keras.preprocessing.sequence")).update(
    TimeseriesGenerator=TimeseriesGenerator
)
