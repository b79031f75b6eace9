"""Fourier transforms. A complex tensor is a pair of its real and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_recurd.src.ops.arranging import pad
from recurd import _ops as ops
from recurd._arguments import whole_number
from recurd._ops._core import Length, as_float, may_equal, refuse
from recurd._tracer.tensor import Tensor, TensorSpec, apply_many
from recurd.errors import WrongArgumentError

_Pair = tuple[Tensor, Tensor]
# The constant term of each window. The rest is a cosine.
_WINDOWS = {"hann": 0.5, "hamming": 0.54}


def _parts(x: Any) -> _Pair:
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise refuse("`x` is not a pair of tensors", "Give its real and its imaginary part.")
    real, imaginary = map(as_float, x)
    if not real.ndim or not may_equal(real.shape, imaginary.shape):
        raise refuse(
            f"the real part has shape {real.shape}, and the imaginary part {imaginary.shape}",
            "Give both the same shape, with at least one axis.",
        )
    return real, imaginary


def _transform(x: Any, inverse: bool = False) -> _Pair:
    """Along the last axis. Neither direction is scaled."""
    parts = _parts(x)
    specs = [TensorSpec(parts[0].shape)] * 2
    real, imaginary = apply_many("fft", parts, specs, inverse=inverse or None)
    return real, imaginary


def _transform_2d(x: Any, inverse: bool) -> _Pair:
    for _ in range(2):
        real, imaginary = (ops.swapaxes(each, -1, -2) for each in _transform(x, inverse))
        x = real, imaginary
    return real, imaginary


def fft(x: Any) -> _Pair:
    return _transform(x)


def fft2(x: Any) -> _Pair:
    return _transform_2d(x, False)


def ifft2(x: Any) -> _Pair:
    real, imaginary = _transform_2d(x, True)
    count = ops.product(ops.shape(real)[-2:])
    return real / count, imaginary / count


def _padded(x: Tensor, before: Length, after: Length) -> Tensor:
    return ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


def _resized(x: Tensor, length: Length) -> Tensor:
    """The last axis is cut, or filled up with zeros."""
    *others, own = ops.shape(x)
    if isinstance(own, int) and isinstance(length, int):
        return _padded(x, 0, max(length - own, 0))[..., :length]
    longer = _padded(x, 0, ops.maximum(length - own, 0))
    return ops.reshape(longer[..., :length], [*others, length])


def rfft(x: Any, fft_length: int | None = None) -> _Pair:
    signal = as_float(x)
    if fft_length is not None:
        signal = _resized(signal, whole_number("fft_length", fft_length))
    real, imaginary = _transform((signal, ops.zeros_like(signal)))
    count = ops.shape(signal)[-1] // 2 + 1
    return real[..., :count], imaginary[..., :count]


def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    """A frequency and its mirror image have equal real parts, so most are counted twice."""
    parts = _parts(x)
    length = 2 * (ops.shape(parts[0])[-1] - 1) if fft_length is None else fft_length
    if not isinstance(length, Tensor):
        length = whole_number("fft_length", length)
    twice = 2 * ops.arange(length)
    weights = (as_float(twice <= length) + as_float((twice > 0) & (twice < length))) / length
    return _transform([_resized(each, length) * weights for each in parts], inverse=True)[0]


def _positions(count: Length, length: int, stride: int) -> Tensor:
    """Those of each of `count` sequences, in a row of its own."""
    return ops.expand_dims(ops.arange(count) * stride, 1) + ops.arange(length)


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    length = whole_number("sequence_length", sequence_length)
    stride = whole_number("sequence_stride", sequence_stride)
    return ops.take(x, _positions((ops.shape(x)[-1] - length) // stride + 1, length, stride), -1)


def _overlap_add(frames: Tensor, stride: int) -> Tensor:
    *others, count, length = ops.shape(frames)
    samples = ops.moveaxis(ops.reshape(frames, [*others, count * length]), -1, 0)
    places = ops.ravel(_positions(count, length, stride))
    return ops.moveaxis(
        ops.by_segment("sum", samples, places, (count - 1) * stride + length), 0, -1
    )


def _window(window: Any, length: int, fft_length: int) -> Tensor:
    """In the middle of `fft_length` samples. With None, Keras takes all of those."""
    if fft_length < whole_number("sequence_length", length):
        raise refuse(
            f"`fft_length` must equal or exceed `sequence_length`, {length}, but is {fft_length}",
            "Give a larger one.",
        )
    if window is None:
        return ops.full([fft_length], 1.0)
    if isinstance(window, str):
        if window not in _WINDOWS:
            raise refuse(
                f"If a string is passed to `window`, it must name one, and {window!r} does not",
                'Give "hann", "hamming", or the window\'s values.',
            )
        level, angles = _WINDOWS[window], 2 * np.pi * np.arange(length) / length
        window = level - (1 - level) * np.cos(angles) if length > 1 else [1.0]
    values = as_float(window)
    if values.shape != (length,):
        raise refuse(
            f"The shape of `window` must be equal to ({length},), but is {values.shape}",
            "Give a value for each sample of a sequence.",
        )
    before = (fft_length - length) // 2
    return _padded(values, before, fft_length - length - before)


def stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> _Pair:
    signal = ops.convert_to_tensor(x)
    if signal.dtype != "float32":
        raise WrongArgumentError(
            f"stft takes `float32` or `float64`, and is given {signal.dtype}", "Cast it to float32."
        )
    taper = _window(window, sequence_length, fft_length)
    if center:
        signal = pad(signal, [(0, 0)] * (signal.ndim - 1) + [(fft_length // 2,) * 2], "reflect")
    return rfft(extract_sequences(signal, fft_length, sequence_stride) * taper)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    """As on TensorFlow, each frame is weighted as if others overlapped it on both sides."""
    frames, stride = irfft(x, fft_length), whole_number("sequence_stride", sequence_stride)
    taper = _window(window, sequence_length, fft_length)
    if window is not None:
        phases = ops.arange(fft_length) % stride
        overlaps = ops.take(ops.by_segment("sum", ops.square(taper), phases, stride), phases)
        frames = frames * ops.divide_no_nan(taper, overlaps)
    signal, margin = _overlap_add(frames, stride), fft_length // 2 if center else 0
    return signal[..., margin : (-margin or None) if length is None else margin + length]
