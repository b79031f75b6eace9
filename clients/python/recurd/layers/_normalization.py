"""Layers that centre and scale."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from recurd import _tree, initializers, ops
from recurd._arguments import axes_given, number_in_range, positive_number
from recurd._serialization import Config
from recurd._tracer.tensor import Tensor
from recurd._types import EPSILON, Shape
from recurd.layers._base import Layer, weight_settings
from recurd.ops._core import some_axes


class _Normalization(Layer):
    """Its weights have the lengths of the input's `axis`, which may be several."""

    supports_masking = True
    _config_names = ("axis", "epsilon", "center", "scale", *weight_settings("beta", "gamma"))

    def __init__(
        self,
        axis: int | Sequence[int],
        epsilon: float,
        center: bool,
        scale: bool,
        *,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.axis, self.center, self.scale = axes_given("axis", axis), center, scale
        self.epsilon = positive_number("epsilon", epsilon)
        self._plan_weight("beta", beta_initializer, beta_regularizer, beta_constraint)
        self._plan_weight("gamma", gamma_initializer, gamma_regularizer, gamma_constraint)

    def build(self, input_shape: Shape) -> None:
        axes = sorted(some_axes(self.axis, len(input_shape)))
        self._lengths = [self._fixed_length(input_shape, axis) for axis in axes]
        self.gamma = self._make_weight("gamma", self._lengths) if self.scale else None
        self.beta = self._make_weight("beta", self._lengths) if self.center else None

    def get_config(self) -> Config:
        return super().get_config() | dict(self._fixed_arguments)

    def _axes(self, inputs: Tensor) -> tuple[list[int], list[int]]:
        """The axes that the weights have, and the others."""
        own = sorted(some_axes(self.axis, inputs.ndim))
        lengths = dict(zip(own, self._lengths))
        self._expect(inputs, *map(lengths.get, range(inputs.ndim)))
        return own, [axis for axis in range(inputs.ndim) if axis not in own]

    def _lined_up(self, weight: Any, inputs: Tensor) -> Tensor:
        own, others = self._axes(inputs)
        return ops.expand_dims(weight, [axis - own[0] for axis in others if axis > own[0]])

    def _normalized(self, inputs: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        result = (inputs - mean) * ops.rsqrt(variance + self.epsilon)
        if self.gamma is not None:
            result *= self._lined_up(self.gamma, inputs)
        return result if self.beta is None else result + self._lined_up(self.beta, inputs)


class LayerNormalization(_Normalization):
    _fixed_arguments: ClassVar[Mapping[str, object]] = {"rms_scaling": False}

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, **options)

    def build(self, input_shape: Shape) -> None:
        self.axis = sorted(_tree.flatten(self.axis))
        super().build(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        return self._normalized(inputs, *ops.moments(inputs, self._axes(inputs)[0], keepdims=True))


class BatchNormalization(_Normalization):
    """In training it uses the batch's valid steps, and otherwise, or if frozen, moving averages."""

    _mixes_samples = True
    _config_names = (
        *_Normalization._config_names,
        *("momentum", "moving_mean_initializer", "moving_variance_initializer"),
    )
    _fixed_arguments: ClassVar[Mapping[str, object]] = {
        "synchronized": False,
        "renorm": False,
        "renorm_clipping": None,
        "renorm_momentum": 0.99,
    }

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **options: Any,
    ) -> None:
        options["renorm_clipping"] = options.get("renorm_clipping") or None
        # Keras 2 wrote one axis as a list.
        axis = axis[0] if isinstance(axis, Sequence) and len(axis) == 1 else axis
        super().__init__(axis, epsilon, center, scale, **options)
        self.momentum = number_in_range("momentum", momentum, 1)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.moving_mean = self.add_weight(
            self._lengths, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            self._lengths, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def call(
        self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None
    ) -> Tensor:
        averages = (self.moving_mean, self.moving_variance)
        moments: Sequence[Any] = averages
        if training and self.trainable:
            moments = self._moments(inputs, mask)
            for average, latest in zip(averages, moments):
                average.assign(average * self.momentum + latest * (1 - self.momentum))
        return self._normalized(inputs, *(self._lined_up(each, inputs) for each in moments))

    def _moments(self, inputs: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        _, axes = self._axes(inputs)
        if mask is None:
            return ops.moments(inputs, axes)
        valid = ops.expand_dims(ops.cast(mask, "float32"), -1)
        valid = valid if inputs.ndim - 1 not in axes else ops.broadcast_to(valid, ops.shape(inputs))
        count = ops.sum(valid, axes) + EPSILON
        mean = ops.sum(ops.where(valid, inputs, 0.0), axes) / count
        deviations = ops.where(valid, inputs - self._lined_up(mean, inputs), 0.0)
        return mean, ops.sum(ops.square(deviations), axes) / count


class UnitNormalization(Layer):
    _config_names = ("axis",)
    supports_masking = True

    def __init__(self, axis: int | Sequence[int] = -1, **options: Any) -> None:
        super().__init__(**options)
        self.axis = axes_given("axis", axis)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.normalize(inputs, self.axis, epsilon=1e-12)
