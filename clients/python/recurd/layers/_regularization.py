"""Dropout and noise. They act only in training, and depend on the seed and the step alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from recurd import ops, random, regularizers
from recurd._arguments import fraction, number_in_range, whole_number
from recurd._serialization import Config
from recurd._tracer.tensor import Tensor
from recurd.layers._base import Layer

# What selu tends to for large negative inputs.
_SELU_FLOOR = -1.7580993408473766


class RandomLayer(Layer):
    supports_masking = True

    def __init__(self, seed: int | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.seed = None if seed is None else whole_number("seed", seed, minimum=0)
        self.seed_generator = random.SeedGenerator(self.seed)


class Dropout(RandomLayer):
    _config_names: ClassVar[tuple[str, ...]] = ("rate", "seed", "noise_shape")

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(seed, **options)
        self.rate = fraction("rate", rate)
        self.noise_shape = None if noise_shape is None else tuple(noise_shape)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self._drop(inputs) if training and self.rate else inputs

    def _drop(self, inputs: Tensor) -> Tensor:
        return random.dropout(inputs, self.rate, self.noise_shape, self.seed_generator)


class SpatialDropout1D(Dropout):
    """Drops a feature at every step of a sample, or at none."""

    _config_names = ("rate", "seed")

    def __init__(self, rate: float, seed: int | None = None, **options: Any) -> None:
        options.pop("noise_shape", None)  # Keras 2 wrote it in configurations, and never read it.
        super().__init__(rate, (None, 1, None), seed, **options)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        self._expect(inputs, None, None, None)
        return super().call(inputs, training)

    def get_config(self) -> Config:
        # Keras's class takes no `trainable`.
        return {"rate": self.rate, "seed": self.seed, "name": self.name, "dtype": self.dtype}


class AlphaDropout(Dropout):
    """Keeps the mean and variance that selu gives."""

    def _drop(self, inputs: Tensor) -> Tensor:
        kept = super()._drop(ops.ones_like(inputs, "float32")) > 0
        scale: float = ((1 - self.rate) * (1 + self.rate * _SELU_FLOOR**2)) ** -0.5
        return scale * (ops.where(kept, inputs, _SELU_FLOOR) - _SELU_FLOOR * self.rate)


class GaussianDropout(RandomLayer):
    _config_names = ("rate", "seed")

    def __init__(self, rate: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, **options)
        self.rate = fraction("rate", rate)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.rate:
            return inputs
        deviation = math.sqrt(self.rate / (1 - self.rate))
        return inputs * random.normal(ops.shape(inputs), 1.0, deviation, seed=self.seed_generator)


class GaussianNoise(RandomLayer):
    _config_names = ("stddev", "seed")

    def __init__(self, stddev: float, seed: int | None = None, **options: Any) -> None:
        super().__init__(seed, **options)
        self.stddev = number_in_range("stddev", stddev)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training or not self.stddev:
            return inputs
        return random.normal(ops.shape(inputs), inputs, self.stddev, seed=self.seed_generator)


class ActivityRegularization(Layer):
    _config_names = ("l1", "l2")
    supports_masking = True

    def __init__(self, l1: float = 0.0, l2: float = 0.0, **options: Any) -> None:
        super().__init__(activity_regularizer=regularizers.L1L2(l1, l2), **options)
        self.l1, self.l2 = l1, l2

    def call(self, inputs: Tensor) -> Tensor:
        return inputs

    def get_config(self) -> Config:
        config = super().get_config()
        del config["activity_regularizer"]
        return config
