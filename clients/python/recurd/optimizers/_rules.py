"""The update rules, with Keras's formulas and defaults."""

from __future__ import annotations

from typing import Any

from recurd import initializers, ops
from recurd._arguments import fraction, number_in_range, positive_number
from recurd._tracer.tensor import Tensor
from recurd._tracer.trace import Trace
from recurd._tracer.variable import Variable
from recurd._types import EPSILON
from recurd.optimizers._base import NewValues, Optimizer, Slots

_Update = tuple[Tensor, NewValues]


def _epsilon(value: float | None) -> float:
    return positive_number("epsilon", EPSILON if value is None else value)


def _averaged(old: Variable, new: Tensor, memory: float) -> Tensor:
    """One step of an exponential moving average."""
    return ops.add(old, ops.subtract(new, old) * (1 - memory))


class SGD(Optimizer):
    _hyperparameters = ("momentum", "nesterov")

    def __init__(
        self,
        learning_rate: Any = 0.01,
        momentum: float = 0.0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        options.setdefault("name", "SGD")
        super().__init__(learning_rate, **options)
        self.momentum, self.nesterov = number_in_range("momentum", momentum, 1), bool(nesterov)

    def _roles(self) -> list[tuple[str, ...]]:
        return [("momentum",)] if self.momentum else []

    def _updated(self, gradient: Tensor, slots: Slots, rate: Tensor) -> _Update:
        step = gradient * rate
        if not self.momentum:
            return step, {}
        velocity = ops.multiply(slots["momentum"], self.momentum) - step
        change = step - velocity * self.momentum if self.nesterov else -velocity
        return change, {"momentum": velocity}

    def _fuse(
        self, trace: Trace, weight: Variable, gradient: Tensor, rate: Tensor, **decay: float
    ) -> bool:
        options = {"momentum": self.momentum, "nesterov": self.nesterov} if self.momentum else {}
        slots = self._slots[weight].values()
        trace.update("sgd", weight, gradient, rate, *slots, **options, **decay)
        return True


class RMSprop(Optimizer):
    _hyperparameters = ("rho", "momentum", "epsilon", "centered")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.9,
        momentum: float = 0.0,
        epsilon: float | None = EPSILON,
        centered: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.momentum = fraction("rho", rho), number_in_range("momentum", momentum, 1)
        self.epsilon, self.centered = _epsilon(epsilon), bool(centered)

    def _roles(self) -> list[tuple[str, ...]]:
        wanted = {"velocity": True, "momentum": self.momentum, "average_gradient": self.centered}
        return [(role,) for role, is_wanted in wanted.items() if is_wanted]

    def _updated(self, gradient: Tensor, slots: Slots, rate: Tensor) -> _Update:
        variance = _averaged(slots["velocity"], ops.square(gradient), self.rho)
        new = {"velocity": variance}
        if self.centered:
            new["average_gradient"] = _averaged(slots["average_gradient"], gradient, self.rho)
            variance = variance - ops.square(new["average_gradient"])
        change = gradient * rate / ops.sqrt(variance + self.epsilon)
        if self.momentum:
            change = new["momentum"] = ops.multiply(slots["momentum"], self.momentum) + change
        return change, new

    def _fuse(
        self, trace: Trace, weight: Variable, gradient: Tensor, rate: Tensor, **decay: float
    ) -> bool:
        slots = self._slots[weight]
        optional = slots.get("momentum"), slots.get("average_gradient")
        options = self._settings("rho", "epsilon", *(["momentum"] if self.momentum else [])) | decay
        trace.update("rmsprop", weight, slots["velocity"], gradient, rate, *optional, **options)
        return True


class _Moments(Optimizer):
    """Keeps an average of the gradient, and a measure of its size."""

    _hyperparameters: tuple[str, ...] = ("beta_1", "beta_2", "epsilon")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = EPSILON,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta_1, self.beta_2 = fraction("beta_1", beta_1), fraction("beta_2", beta_2)
        self.epsilon = _epsilon(epsilon)

    def _roles(self) -> list[tuple[str, ...]]:
        return [("momentum", "velocity")]

    def _to_the_step(self, base: float) -> Tensor:
        return ops.power(base, ops.cast(self.iterations, "float32") + 1.0)

    def _moments(self, gradient: Tensor, slots: Slots) -> NewValues:
        return {
            "momentum": _averaged(slots["momentum"], gradient, self.beta_1),
            "velocity": _averaged(slots["velocity"], ops.square(gradient), self.beta_2),
        }


class Adam(_Moments):
    _hyperparameters = (*_Moments._hyperparameters, "amsgrad")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float | None = EPSILON,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, beta_1, beta_2, epsilon, **options)
        self.amsgrad = bool(amsgrad)

    def _roles(self) -> list[tuple[str, ...]]:
        return super()._roles() + ([("velocity_hat",)] if self.amsgrad else [])

    def _coefficients(self, trace: Trace, rate: Tensor) -> Tensor:
        corrected = rate * ops.sqrt(1.0 - self._to_the_step(self.beta_2))
        return corrected / (1.0 - self._to_the_step(self.beta_1))

    def _updated(self, gradient: Tensor, slots: Slots, rate: Tensor) -> _Update:
        new = self._moments(gradient, slots)
        variance = new["velocity"]
        if self.amsgrad:
            variance = new["velocity_hat"] = ops.maximum(slots["velocity_hat"], variance)
        return new["momentum"] * rate / (ops.sqrt(variance) + self.epsilon), new

    def _fuse(
        self, trace: Trace, weight: Variable, gradient: Tensor, rate: Tensor, **decay: float
    ) -> bool:
        mean, variance, *largest = self._slots[weight].values()
        options = self._settings(*_Moments._hyperparameters) | decay
        count = self.iterations
        trace.update("adam", weight, mean, variance, gradient, rate, count, *largest, **options)
        return True


class AdamW(Adam):
    def __init__(
        self, learning_rate: Any = 0.001, weight_decay: float = 0.004, *others: Any, **options: Any
    ) -> None:
        decay = number_in_range("weight_decay", weight_decay)
        super().__init__(learning_rate, *others, weight_decay=decay, **options)


class Nadam(_Moments):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._momentum_product = self._new_variable("u_product", (), 1.0)

    @property
    def variables(self) -> list[Variable]:
        return super().variables + ([self._momentum_product] if self.built else [])

    def _coefficients(self, trace: Trace, rate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The momentum rises towards beta_1, so its bias is a running product, not a power.
        shortfall = 0.5 * self.beta_1 * self._to_the_step(0.96)
        current, following = self.beta_1 - shortfall, self.beta_1 - 0.96 * shortfall
        product = ops.multiply(self._momentum_product, current)
        trace.update("update", self._momentum_product, product)
        of_mean = rate * following / (1.0 - product * following)
        of_gradient = rate * (1.0 - current) / (1.0 - product)
        return of_mean, of_gradient, 1.0 - self._to_the_step(self.beta_2)

    def _updated(self, gradient: Tensor, slots: Slots, coefficients: Any) -> _Update:
        of_mean, of_gradient, correction = coefficients
        new = self._moments(gradient, slots)
        step = of_mean * new["momentum"] + of_gradient * gradient
        return step / (ops.sqrt(new["velocity"] / correction) + self.epsilon), new


class Adamax(_Moments):
    def _roles(self) -> list[tuple[str, ...]]:
        return [("momentum", "norm")]

    def _coefficients(self, trace: Trace, rate: Tensor) -> Tensor:
        return rate / (1.0 - self._to_the_step(self.beta_1))

    def _updated(self, gradient: Tensor, slots: Slots, rate: Tensor) -> _Update:
        mean = _averaged(slots["momentum"], gradient, self.beta_1)
        norm = ops.maximum(ops.multiply(slots["norm"], self.beta_2), ops.abs(gradient))
        return mean * rate / (norm + self.epsilon), {"momentum": mean, "norm": norm}


class Adagrad(Optimizer):
    _hyperparameters = ("initial_accumulator_value", "epsilon")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float | None = EPSILON,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.initial_accumulator_value = number_in_range(
            "initial_accumulator_value", initial_accumulator_value
        )
        self.epsilon = _epsilon(epsilon)

    def _roles(self) -> list[tuple[str, ...]]:
        return [("accumulator",)]

    def _new_slot(self, weight: Variable, role: str, initial: Any = None) -> Variable:
        return super()._new_slot(
            weight, role, initializers.Constant(self.initial_accumulator_value)
        )

    def _updated(self, gradient: Tensor, slots: Slots, rate: Tensor) -> _Update:
        total = ops.add(slots["accumulator"], ops.square(gradient))
        return gradient * rate / ops.sqrt(total + self.epsilon), {"accumulator": total}


class Adadelta(Optimizer):
    _hyperparameters = ("rho", "epsilon")

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: float = 0.95,
        epsilon: float | None = EPSILON,
        **options: Any,
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho, self.epsilon = fraction("rho", rho), _epsilon(epsilon)

    def _roles(self) -> list[tuple[str, ...]]:
        return [("accumulated_grad", "accumulated_delta_var")]

    def _updated(self, gradient: Tensor, slots: Slots, rate: Tensor) -> _Update:
        old_steps = slots["accumulated_delta_var"]
        squares = _averaged(slots["accumulated_grad"], ops.square(gradient), self.rho)
        step = gradient * ops.sqrt(ops.add(old_steps, self.epsilon) / (squares + self.epsilon))
        steps = _averaged(old_steps, ops.square(step), self.rho)
        return step * rate, {"accumulated_grad": squares, "accumulated_delta_var": steps}
