"""Layers that rearrange each sample."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from recurd import ops
from recurd._arguments import whole_number
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError
from recurd.layers._base import Layer
from recurd.ops._shaping import reshape_rows


class ChannelsLast(Layer):
    """A layer whose `data_format` Keras lets one choose."""

    data_format = "channels_last"
    _fixed_arguments: ClassVar[Mapping[str, object]] = {"data_format": data_format}

    def __init__(self, data_format: str | None = None, **options: Any) -> None:
        super().__init__(data_format=data_format or self.data_format, **options)


class Flatten(ChannelsLast):
    _config_names = ("data_format",)

    def call(self, inputs: Tensor) -> Tensor:
        return reshape_rows(inputs, [-1])


class Reshape(Layer):
    _config_names = ("target_shape",)

    def __init__(self, target_shape: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        try:
            self.target_shape = tuple(map(operator.index, target_shape))
        except TypeError:
            raise InvalidArgumentError(
                f"`target_shape` is {target_shape!r}", "Give a tuple of lengths; one may be -1."
            ) from None

    def call(self, inputs: Tensor) -> Tensor:
        return reshape_rows(inputs, self.target_shape)


class Permute(Layer):
    _config_names = ("dims",)

    def __init__(self, dims: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.dims = tuple(dims)
        if sorted(dims) != list(range(1, len(dims) + 1)):
            raise InvalidArgumentError(f"`dims` is {dims}", "Give each axis once, counting from 1.")

    def call(self, inputs: Tensor) -> Tensor:
        return ops.transpose(inputs, (0, *self.dims))


class RepeatVector(Layer):
    _config_names = ("n",)

    def __init__(self, n: int, **options: Any) -> None:
        super().__init__(**options)
        self.n = whole_number("n", n)

    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, None, None)
        return ops.repeat(ops.expand_dims(inputs, 1), self.n, axis=1)


def _both_ends(name: str, value: int | Sequence[int]) -> tuple[int, int]:
    ends = value if isinstance(value, Sequence) else (value, value)
    if len(ends) != 2:
        raise InvalidArgumentError(f"`{name}` is {value}", "Give a number, or one for each end.")
    return whole_number(name, ends[0], 0), whole_number(name, ends[1], 0)


class ZeroPadding1D(ChannelsLast):
    _config_names = ("padding", "data_format")

    def __init__(self, padding: int | Sequence[int] = 1, **options: Any) -> None:
        super().__init__(**options)
        self.padding = _both_ends("padding", padding)

    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, None, None, None)
        return ops.pad(inputs, [(0, 0), self.padding, (0, 0)])


class Cropping1D(Layer):
    _config_names = ("cropping",)

    def __init__(self, cropping: int | Sequence[int] = (1, 1), **options: Any) -> None:
        super().__init__(**options)
        self.cropping = _both_ends("cropping", cropping)

    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, None, None, None)
        return inputs[:, self.cropping[0] : -self.cropping[1] or None]


class UpSampling1D(Layer):
    _config_names = ("size",)

    def __init__(self, size: int = 2, **options: Any) -> None:
        super().__init__(**options)
        self.size = whole_number("size", size)

    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, None, None, None)
        return ops.repeat(inputs, self.size, axis=1)
