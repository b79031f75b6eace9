"""What Keras's types mean on an engine that has float32, int32 and bool.

Data of any numeric type is taken: floats become float32, and whole numbers int32, exactly or with
an error. A request to compute in another type is granted only if the result would be the same.
"""

from __future__ import annotations

from typing import Any

from keras.src.backend.common import standardize_dtype

from recurd.errors import UnsupportedError

# The engine fails where a result leaves int32, so int64 can never differ unnoticed.
_COMPUTED_AS = {"float32": "float32", "int32": "int32", "int64": "int32", "bool": "bool"}
# These wrap around, and int32 does not.
WRAPPING = ("int8", "int16", "uint8", "uint16", "uint32", "uint64")
_TAKEN_AS = _COMPUTED_AS | dict.fromkeys(WRAPPING, "int32") | {"float64": "float32"}


def _look_up(table: dict[str, str], dtype: Any) -> str:
    name = standardize_dtype(dtype)
    if name not in table:
        raise UnsupportedError(
            f"recurd does not support the type {name}", "Use float32, int32 or bool."
        )
    return table[name]


def computed_as(dtype: Any) -> str:
    """The engine's type for a variable or a result. None stands for `keras.config.floatx()`."""
    return _look_up(_COMPUTED_AS, dtype)


def taken_as(dtype: Any) -> str:
    """The engine's type for data that is said to be of this type."""
    return _look_up(_TAKEN_AS, dtype)
