"""Activations as layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recurd import _tree, activations, ops
from recurd._arguments import axes_given, number_in_range
from recurd._tracer.tensor import Tensor
from recurd._types import Shape
from recurd.layers._base import Layer, weight_settings

# Its exponential is 0, and unlike -inf it leaves a wholly masked row finite.
MASKED_SCORE = -1e9


class Activation(Layer):
    _config_names = ("activation",)
    supports_masking = True

    def __init__(self, activation: Any, **options: Any) -> None:
        super().__init__(**options)
        self.activation = activations.get(activation)

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(inputs)


class ReLU(Layer):
    _config_names = ("max_value", "negative_slope", "threshold")
    supports_masking = True

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.max_value = None if max_value is None else number_in_range("max_value", max_value)
        self.negative_slope = number_in_range("negative_slope", negative_slope)
        self.threshold = number_in_range("threshold", threshold)

    def call(self, inputs: Tensor) -> Tensor:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(Layer):
    _config_names = ("negative_slope",)
    supports_masking = True

    def __init__(
        self, negative_slope: float = 0.3, *, alpha: float | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        slope = negative_slope if alpha is None else alpha
        self.negative_slope = number_in_range("negative_slope", slope)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.leaky_relu(inputs, self.negative_slope)


class PReLU(Layer):
    _config_names = (*weight_settings("alpha"), "shared_axes")
    supports_masking = True

    def __init__(
        self,
        alpha_initializer: Any = "zeros",
        alpha_regularizer: Any = None,
        alpha_constraint: Any = None,
        shared_axes: int | Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._plan_weight("alpha", alpha_initializer, alpha_regularizer, alpha_constraint)
        self.shared_axes = None if shared_axes is None else _tree.flatten(shared_axes)

    def build(self, input_shape: Shape) -> None:
        shape = [
            1 if axis in (self.shared_axes or ()) else self._fixed_length(input_shape, axis)
            for axis in range(1, len(input_shape))
        ]
        self.alpha = self._make_weight("alpha", shape)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.relu(inputs) - self.alpha * ops.relu(-inputs)


class ELU(Layer):
    _config_names = ("alpha",)
    supports_masking = True

    def __init__(self, alpha: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.alpha = number_in_range("alpha", alpha)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.elu(inputs, self.alpha)


class Softmax(Layer):
    """A mask lines up with the last axes of the input, and gives its elements no share."""

    _config_names = ("axis",)
    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axes_given("axis", axis)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return activations.softmax(inputs, self.axis)
        if mask is inputs.mask:
            # A mask of steps that came with the input has no axis for the features.
            mask = ops.expand_dims(mask, range(mask.ndim, inputs.ndim))
        return ops.where(mask, ops.softmax(ops.where(mask, inputs, MASKED_SCORE), self.axis), 0.0)
