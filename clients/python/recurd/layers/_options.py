"""The arguments that every layer takes, in Keras's present and older spellings."""

from __future__ import annotations

import re
from typing import Any

from recurd._arguments import whole_number
from recurd._types import Shape
from recurd.errors import InvalidArgumentError, UnsupportedError

FLOAT32_POLICY = {
    "module": "keras",
    "class_name": "DTypePolicy",
    "config": {"name": "float32"},
    "registered_name": None,
}


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[^/:\x00-\x1f]+", name):
        raise InvalidArgumentError(f"{name!r} cannot name a layer", "Use text without / or :.")
    return name


def check_dtype(owner: str, dtype: Any) -> None:
    """`dtype` may be a name, a NumPy type or the configuration of a policy."""
    name = dtype["config"]["name"] if isinstance(dtype, dict) else dtype
    name = getattr(name, "name", getattr(name, "__name__", name))
    if name not in (None, "float32"):
        raise UnsupportedError(f"{owner} does not support the `dtype` {name}", "Use float32.")


def checked_shape(name: str, shape: object) -> Shape:
    if not isinstance(shape, (tuple, list)):
        raise InvalidArgumentError(f"`{name}` is {shape!r}", "Give a tuple, such as (20, 1).")
    return tuple(
        None if length is None else whole_number(f"{name}[{axis}]", length)
        for axis, length in enumerate(shape)
    )


def declared_batch_shape(shape: object, batch_size: object, batch_shape: object) -> Shape | None:
    """The one shape, batch axis first, that Keras's several spellings describe."""
    if batch_shape is not None:
        if shape is not None or batch_size is not None:
            raise InvalidArgumentError(
                "The input's shape is given twice",
                "With a shape that includes the batch, give no other shape and no `batch_size`.",
            )
        return checked_shape("batch_shape", batch_shape)
    if shape is None:
        if batch_size is not None:
            raise InvalidArgumentError("`batch_size` is given without a shape", "Give both.")
        return None
    batch = None if batch_size is None else whole_number("batch_size", batch_size)
    return (batch, *checked_shape("shape", shape))


def imply_input_shape(options: dict[str, Any], *shape: int | None) -> None:
    """For `input_dim` and `input_length`, which yield to a shape that is given in full."""
    if options.get("input_shape") is None and options.get("batch_input_shape") is None:
        options["input_shape"] = shape
