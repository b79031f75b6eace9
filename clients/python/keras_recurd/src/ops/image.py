"""Operations on images. The engine has none, but resizing is only lookups and sums."""

from __future__ import annotations

from typing import Any

import numpy as np
from keras.src.backend.config import standardize_data_format

from keras_recurd.src.ops.conversions import convert_to_tensor
from keras_recurd.src.ops.refusals import add_refusals, unsupported
from recurd import _ops as ops
from recurd._arguments import refuse_unsupported, whole_number
from recurd._ops._core import as_lengths, fixed_length, refuse
from recurd._tracer.tensor import Tensor


def _resized(x: Tensor, axis: int, new: int, interpolation: str) -> Tensor:
    old = fixed_length(x, axis)
    if old == new:
        return x
    # Pixel i spans [i, i + 1). These are the new pixels' centres among the old pixels.
    centres = (np.arange(new) + 0.5) * old / new
    if interpolation == "nearest":
        return ops.take(x, centres.astype(np.int32), axis)
    places = np.clip(centres - 0.5, 0, old - 1)
    before, after = (ops.take(x, f(places).astype(np.int32), axis) for f in (np.floor, np.ceil))
    return before + (after - before) * (places % 1).reshape(-1, *[1] * (-axis - 1))


def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
    **options: Any,
) -> Tensor:
    """Only padding would use `fill_mode` and `fill_value`."""
    if interpolation not in ("bilinear", "nearest"):
        raise unsupported(
            f"`keras.ops.image.resize` with the interpolation {interpolation!r}",
            'Give "bilinear" or "nearest", or resize the data beforehand.',
        )
    off = dict.fromkeys(["antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"], False)
    refuse_unsupported("keras.ops.image.resize", options, **off)
    tensor, lengths = convert_to_tensor(images), as_lengths(size)
    if tensor.ndim not in (3, 4) or len(lengths) != 2:
        raise refuse(
            f"shape {tensor.shape} cannot be resized to {size}",
            "Give an image with its channels, or a batch of them, and a height and a width.",
        )
    tensor = ops.copy(tensor) if interpolation == "nearest" else ops.cast(tensor, "float32")
    axes = (-3, -2) if standardize_data_format(data_format) == "channels_last" else (-2, -1)
    for axis, length in zip(axes, lengths):
        tensor = _resized(tensor, axis, whole_number("size", length), interpolation)
    return tensor


add_refusals(globals())
