"""Learning rates that depend on the step. They are traced, and evaluated on the device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from recurd import ops
from recurd._arguments import finite_number, number_in_range, positive_number
from recurd._serialization import Config, Configurable, CustomObjects, serialize
from recurd._serialization import deserialize as _deserialize
from recurd._tracer.tensor import Tensor
from recurd.errors import InvalidArgumentError, must_define

__all__ = [
    "CosineDecay",
    "CosineDecayRestarts",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
    "deserialize",
    "serialize",
]


class LearningRateSchedule(Configurable):
    """A subclass defines `__call__` with `recurd.ops`. The step is an int32 scalar, from 0."""

    def __call__(self, step: Any) -> Any:
        raise must_define(self, "__call__(step)")

    def get_config(self) -> Config:
        raise must_define(self, "get_config() to be saved")


class _Schedule(LearningRateSchedule):
    """Its configuration is its attributes."""

    def __init__(self, initial_learning_rate: float, name: str) -> None:
        self.initial_learning_rate = number_in_range("initial_learning_rate", initial_learning_rate)
        self.name = name

    def __call__(self, step: Any) -> Tensor:
        return self._rate(ops.cast(step, "float32"))

    def get_config(self) -> Config:
        return dict(vars(self))

    def _rate(self, step: Tensor) -> Tensor:
        raise NotImplementedError


class _PeriodicDecay(_Schedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        decay_rate: float,
        staircase: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(initial_learning_rate, name or type(self).__name__)
        self.decay_steps = positive_number("decay_steps", decay_steps)
        self.decay_rate, self.staircase = number_in_range("decay_rate", decay_rate), staircase

    def _periods(self, step: Tensor) -> Tensor:
        return ops.floor(step / self.decay_steps) if self.staircase else step / self.decay_steps


class ExponentialDecay(_PeriodicDecay):
    def _rate(self, step: Tensor) -> Tensor:
        return self.initial_learning_rate * ops.power(self.decay_rate, self._periods(step))


class InverseTimeDecay(_PeriodicDecay):
    def _rate(self, step: Tensor) -> Tensor:
        return self.initial_learning_rate / (1.0 + self.decay_rate * self._periods(step))


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[i]` holds up to and including step `boundaries[i]`."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], name: str = "PiecewiseConstant"
    ) -> None:
        self.boundaries = list(boundaries)
        self.values = list(finite_number("values", values))
        self.name = name
        if len(values) != len(boundaries) + 1 or self.boundaries != sorted(boundaries):
            raise InvalidArgumentError(
                f"The boundaries {self.boundaries} do not divide {len(values)} values",
                "Give rising boundaries, and one value more than there are boundaries.",
            )

    def __call__(self, step: Any) -> Tensor:
        rate = ops.convert_to_tensor(float(self.values[0]))
        for boundary, value in zip(self.boundaries, self.values[1:]):
            rate = ops.where(ops.greater(step, boundary), float(value), rate)
        return rate

    def get_config(self) -> Config:
        return self._settings("boundaries", "values", "name")


class PolynomialDecay(_Schedule):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        end_learning_rate: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        name: str = "PolynomialDecay",
    ) -> None:
        super().__init__(initial_learning_rate, name)
        self.decay_steps = positive_number("decay_steps", decay_steps)
        self.end_learning_rate = number_in_range("end_learning_rate", end_learning_rate)
        self.power, self.cycle = finite_number("power", power), cycle

    def _rate(self, step: Tensor) -> Tensor:
        periods = step / self.decay_steps
        if self.cycle:
            periods = periods / ops.maximum(ops.ceil(periods), 1.0)
        left = ops.power(ops.relu(1.0 - periods), self.power)
        return self.end_learning_rate + left * (self.initial_learning_rate - self.end_learning_rate)


def _half_cosine(progress: Tensor) -> Tensor:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return 0.5 + 0.5 * ops.cos(math.pi * progress)


class CosineDecay(_Schedule):
    """With `warmup_target`, it first rises to that in a line, and `decay_steps` come after."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: float,
        alpha: float = 0.0,
        name: str = "CosineDecay",
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        super().__init__(initial_learning_rate, name)
        self.decay_steps = positive_number("decay_steps", decay_steps)
        self.alpha = finite_number("alpha", alpha)
        self.warmup_target = warmup_target and finite_number("warmup_target", warmup_target)
        self.warmup_steps = finite_number("warmup_steps", warmup_steps)

    def _rate(self, step: Tensor) -> Tensor:
        first = self.initial_learning_rate
        peak = first if self.warmup_target is None else self.warmup_target
        warmup = 0 if self.warmup_target is None else self.warmup_steps
        progress = ops.minimum((step - warmup) / self.decay_steps, 1.0)
        falling = peak * (self.alpha + (1 - self.alpha) * _half_cosine(progress))
        if not warmup:
            return falling
        return ops.where(step < warmup, first + step * ((peak - first) / warmup), falling)


class CosineDecayRestarts(_Schedule):
    """Each period is `t_mul` times as long as the last, and starts `m_mul` times as high."""

    def __init__(
        self,
        initial_learning_rate: float,
        first_decay_steps: float,
        t_mul: float = 2.0,
        m_mul: float = 1.0,
        alpha: float = 0.0,
        name: str = "SGDRDecay",
    ) -> None:
        super().__init__(initial_learning_rate, name)
        self.first_decay_steps = positive_number("first_decay_steps", first_decay_steps)
        self.t_mul = positive_number("t_mul", t_mul)
        self.m_mul = finite_number("m_mul", m_mul)
        self.alpha = finite_number("alpha", alpha)

    def _rate(self, step: Tensor) -> Tensor:
        time = step / self.first_decay_steps
        if self.t_mul == 1:
            restarts = ops.floor(time)
            progress = time - restarts
        else:
            # The periods are a geometric series. A device's logarithm may fall just short of a
            # whole number, which would delay the restart by a step.
            scaled = 1.0 + time * (self.t_mul - 1)
            restarts = ops.floor(ops.log(scaled) / math.log(self.t_mul) + 1e-6)
            progress = (scaled / ops.power(self.t_mul, restarts) - 1.0) / (self.t_mul - 1)
        height = ops.power(self.m_mul, restarts) * _half_cosine(progress)
        return self.initial_learning_rate * (self.alpha + (1 - self.alpha) * height)


_BUILTINS = {name: globals()[name] for name in __all__ if "Decay" in name}


def deserialize(config: Any, custom_objects: CustomObjects | None = None) -> Any:
    return _deserialize(config, _BUILTINS, "schedule", custom_objects)
