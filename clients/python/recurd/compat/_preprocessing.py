"""`preprocessing.text`, which Keras 3 keeps only for tf.keras, and safer array makers."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras.src.legacy.preprocessing import text

from keras_recurd.src.patching import replaces
from recurd._arrays import as_array
from recurd._integers import converted
from recurd._reporting import checked
from recurd.compat._modules import namespace
from recurd.data import one_hot

_MAX_ONE_HOT_BYTES = 1 << 30


@replaces("hashing_trick", text)
def _hashing_trick(
    original: Any, text: str, n: int, hash_function: Any = None, *args: Any, **options: Any
) -> Any:
    """Python's `hash` changes between runs, which would make a saved model useless."""
    chosen = "md5" if hash_function in (None, hash) else hash_function
    return original(text, n, chosen, *args, **options)


@replaces("__init__", text.Tokenizer)
def _init_tokenizer(original: Any, tokenizer: Any, /, *args: Any, **options: Any) -> None:
    if "nb_words" in options:
        options["num_words"] = options.pop("nb_words")
    original(tokenizer, *args, **options)


_NAMES = ("Tokenizer", "hashing_trick", "one_hot", "text_to_word_sequence", "tokenizer_from_json")
keras.preprocessing.text = namespace(
    "keras.preprocessing.text",
    "Use layers.TextVectorization.",
    **{name: getattr(text, name) for name in _NAMES},
)

_of_tensor = keras.utils.to_categorical


@checked
def to_categorical(x: Any, num_classes: int | None = None, dtype: Any = "float32") -> Any:
    """One-hot rows for class numbers. Above 1 GiB they are a `LazyArray`, which `fit` takes."""
    if keras.ops.is_tensor(x) or isinstance(x, keras.KerasTensor):
        return _of_tensor(x, num_classes)
    ids = as_array("x", x)
    if ids.size == 0:
        return np.zeros((*ids.shape, num_classes or 0), dtype)
    rows = one_hot(np.atleast_1d(ids), num_classes or None)
    if math.prod(rows.shape) * np.dtype(dtype).itemsize > _MAX_ONE_HOT_BYTES:
        return rows
    return np.asarray(rows if ids.ndim else rows[0], dtype)


keras.utils.to_categorical = to_categorical


@replaces("pad_sequences", keras.utils, keras.preprocessing.sequence)
def _pad(
    original: Any,
    sequences: Any,
    maxlen: Any = None,
    dtype: Any = "int32",
    *args: Any,
    **named: Any,
) -> Any:
    """Keras lets a number that is too large for `dtype` wrap around."""
    rows = list(sequences)
    for index, row in enumerate(rows):
        if hasattr(row, "dtype"):
            converted(f"sequences[{index}]", np.asarray(row), dtype)
    return original(rows, maxlen, dtype, *args, **named)
