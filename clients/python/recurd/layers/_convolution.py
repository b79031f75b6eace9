"""Convolution and pooling along time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from recurd import ops
from recurd._arguments import choose, whole_number
from recurd._tracer.tensor import Tensor
from recurd._types import Shape
from recurd.errors import InvalidArgumentError
from recurd.layers._base import weight_settings
from recurd.layers._core import Projection
from recurd.layers._reshaping import ChannelsLast
from recurd.ops._nn import conv1d, one_number


def _padding(value: str, *choices: str) -> str:
    return choose("padding", str(value).lower(), {each: each for each in choices})


class Conv1D(Projection, ChannelsLast):
    _config_names = (
        *("filters", "kernel_size", "strides", "padding", "data_format", "dilation_rate", "groups"),
        *("activation", "use_bias", "activity_regularizer"),
        *weight_settings("kernel", "bias"),
    )
    _fixed_arguments: ClassVar[Mapping[str, object]] = {
        **Projection._fixed_arguments,
        **ChannelsLast._fixed_arguments,
    }

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: int | Sequence[int] = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(activation, data_format=data_format, **options)
        self.filters = whole_number("filters", filters)
        self.kernel_size = (one_number("kernel_size", kernel_size),)
        self.strides = (one_number("strides", strides),)
        self.dilation_rate = (one_number("dilation_rate", dilation_rate),)
        self.padding = _padding(padding, "valid", "same", "causal")
        self.groups = whole_number("groups", groups)
        self.use_bias = use_bias

    def build(self, input_shape: Shape) -> None:
        features = self._fixed_length(input_shape)
        if features % self.groups or self.filters % self.groups:
            raise InvalidArgumentError(
                f"{self.name} cannot put {features} features and {self.filters} filters "
                f"into {self.groups} equal groups",
                "Give `groups` that divides both.",
            )
        shape = (*self.kernel_size, features // self.groups, self.filters)
        self.kernel = self._make_weight("kernel", shape)
        self.bias = self._make_weight("bias", (self.filters,)) if self.use_bias else None

    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, None, None, self.kernel.shape[1] * self.groups)
        settings = (self.strides[0], self.dilation_rate[0], self.padding)
        if self.groups == 1:
            return self.activation(conv1d(inputs, self.kernel, self.bias, *settings))
        pairs = zip(ops.split(inputs, self.groups, -1), ops.split(self.kernel, self.groups, -1))
        result = ops.concatenate([conv1d(x, kernel, None, *settings) for x, kernel in pairs], -1)
        return self.activation(result if self.bias is None else result + self.bias)


class _Pooling(ChannelsLast):
    _config_names = ("pool_size", "padding", "strides", "data_format")

    def __init__(
        self,
        pool_size: int | Sequence[int] = 2,
        strides: int | Sequence[int] | None = None,
        padding: str = "valid",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.pool_size = (one_number("pool_size", pool_size),)
        self.strides = self.pool_size if strides is None else (one_number("strides", strides),)
        self.padding = _padding(padding, "valid", "same")


class MaxPooling1D(_Pooling):
    def call(self, inputs: Tensor) -> Tensor:
        return ops.max_pool(inputs, self.pool_size, self.strides, self.padding)


class AveragePooling1D(_Pooling):
    def call(self, inputs: Tensor) -> Tensor:
        return ops.average_pool(inputs, self.pool_size, self.strides, self.padding)


class _GlobalPooling(ChannelsLast):
    _config_names = ("data_format", "keepdims")

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **options: Any
    ) -> None:
        super().__init__(data_format, **options)
        self.keepdims = keepdims


class GlobalMaxPooling1D(_GlobalPooling):
    def call(self, inputs: Tensor) -> Tensor:
        self._expect(inputs, None, None, None)
        return ops.max(inputs, 1, self.keepdims)


class GlobalAveragePooling1D(_GlobalPooling):
    """Averages the valid steps. A row that has none gives zeros, where Keras gives NaN."""

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        self._expect(inputs, None, None, None)
        if mask is None:
            return ops.mean(inputs, 1, self.keepdims)
        valid = ops.expand_dims(ops.cast(mask, "float32"), -1)
        total = ops.sum(ops.where(valid, inputs, 0.0), 1, self.keepdims)
        return total / ops.maximum(ops.sum(valid, 1, self.keepdims), 1.0)

    def compute_mask(self, inputs: Tensor, mask: Any = None) -> None:
        return None
