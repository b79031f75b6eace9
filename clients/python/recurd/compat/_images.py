"""Reading images in a data set's `map`. Files are read and decoded in the client."""

from __future__ import annotations

import importlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np
from keras import ops

from recurd._data.elements import host_array
from recurd._data.strings import as_strings
from recurd._tracer.tensor import Tensor, standard_dtype
from recurd.errors import (
    FailedPreconditionError,
    FileError,
    InvalidArgumentError,
    UnsupportedError,
)

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# Red, green and blue, in 15 bits.
_LUMA_WEIGHTS = np.array([9797, 19234, 3737])


def read_file(filename: Any) -> Any:
    given = os.fspath(filename) if isinstance(filename, os.PathLike) else filename
    names = as_strings("tf.io.read_file", given)
    if names.ndim:
        raise InvalidArgumentError(
            f"tf.io.read_file was given names of shape {names.shape}",
            "Give it one: map the data set before you batch it.",
        )
    try:
        return host_array(np.array(Path(names.item()).read_bytes(), object))
    except OSError as failure:
        raise FileError(
            f"Cannot read {names.item()!r}: {failure.strerror}", "Check the path and its rights."
        ) from None


def _pillow() -> Any:
    try:
        return importlib.import_module("PIL.Image")
    except ImportError:
        raise FailedPreconditionError(
            "Decoding an image needs Pillow", "Run: pip install pillow"
        ) from None


def decode_png(contents: Any, channels: int = 0) -> Any:
    """uint8 of (height, width, channels). As in TensorFlow, the file may also be a JPEG."""
    if channels not in (0, 1, 3, 4):
        raise InvalidArgumentError(f"`channels` is {channels!r}", "Give 1, 3, 4, or 0 for its own.")
    pillow = _pillow()
    try:
        data = contents if isinstance(contents, bytes) else np.asarray(contents).item()
        image = pillow.open(io.BytesIO(data), formats=("PNG", "JPEG"))
        image.load()
    except (OSError, SyntaxError, TypeError, ValueError, pillow.DecompressionBombError) as failure:
        raise InvalidArgumentError(
            f"tf.io.decode_png cannot decode what it was given: {failure}",
            "Give it one PNG or JPEG file's bytes, as tf.io.read_file does.",
        ) from None
    if image.mode.startswith("I"):
        # Pillow would clip 16 bits to 8, rather than scale them.
        image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    colours = 1 if image.mode in ("1", "L", "LA") else 3
    if (colours, channels, image.format) == (3, 1, "PNG"):
        # TensorFlow rounds the luma down, where Pillow rounds it to the nearest.
        luma = np.asarray(image.convert("RGBA"))[..., :3] @ _LUMA_WEIGHTS >> 15
        return host_array(np.atleast_3d(luma.astype(np.uint8)))
    has_alpha = image.mode in ("LA", "RGBA") or "transparency" in image.info
    pixels = np.array(image.convert(_MODES[channels or colours + has_alpha]))
    return host_array(np.atleast_3d(pixels))


def convert_image_dtype(image: Any, dtype: Any) -> Any:
    """Whole numbers are scaled to [0, 1]. A tensor's are uint8, which is held as int32."""
    if standard_dtype(dtype) != "float32":
        raise UnsupportedError(
            "tf.image.convert_image_dtype converts only to floats", "Scale and cast it yourself."
        )
    if isinstance(image, np.ndarray) and image.dtype.kind in "iu":
        return ops.convert_to_tensor(image.astype(np.float32) / np.iinfo(image.dtype).max)
    tensor: Tensor = ops.convert_to_tensor(image)
    if tensor.dtype != "int32":
        return ops.cast(tensor, "float32")
    # The lookup refuses a number above 255.
    return ops.take(np.arange(256, dtype=np.float32) / 255, tensor)


def resize(images: Any, size: Any, method: str = "bilinear") -> Any:
    tensor = ops.convert_to_tensor(images, None if method == "nearest" else "float32")
    return ops.image.resize(tensor, size, method, data_format="channels_last")
