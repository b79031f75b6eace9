"""What all optimizers share: the rate, clipping, weight decay, constraints, and their state."""

from __future__ import annotations

import functools
import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from recurd import _tree, ops
from recurd._arguments import number_in_range, positive_number, refuse_unsupported
from recurd._reporting import warn
from recurd._serialization import Config, Configurable, CustomObjects, serialize
from recurd._tracer.context import context
from recurd._tracer.tape import GradientTape
from recurd._tracer.tensor import Tensor, apply_many
from recurd._tracer.trace import Trace, evaluate
from recurd._tracer.variable import Variable, read_variables, write_variables
from recurd.errors import FailedPreconditionError, InvalidArgumentError, UnsupportedError
from recurd.optimizers import schedules
from recurd.optimizers.schedules import LearningRateSchedule

# A weight's own state, by role.
Slots = dict[str, Variable]
NewValues = dict[str, Tensor]

_FIXED_ARGUMENTS = {
    "use_ema": False,
    "ema_momentum": 0.99,
    "ema_overwrite_frequency": None,
    "loss_scale_factor": None,
    "gradient_accumulation_steps": None,
}


class Optimizer(Configurable):
    """Its variables have Keras's order: the count of steps, the rate, and then the slots."""

    # The arguments of a subclass that its configuration holds.
    _hyperparameters: tuple[str, ...] = ()

    def __init__(
        self,
        learning_rate: Any,
        *,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        name: str | None = None,
        lr: Any = None,
        decay: float | None = None,
        **unsupported: object,
    ) -> None:
        kind = type(self).__name__
        if type(self)._updated is Optimizer._updated or hasattr(self, "update_step"):
            raise UnsupportedError(
                f"The user-written optimizer {kind} is not supported",
                "Use one of those in recurd.optimizers.",
            )
        refuse_unsupported(kind, unsupported, jit_compile=False, **_FIXED_ARGUMENTS)
        limits = {"clipnorm": clipnorm, "clipvalue": clipvalue, "global_clipnorm": global_clipnorm}
        given = {key: positive_number(key, limit) for key, limit in limits.items() if limit}
        if len(given) > 1:
            raise InvalidArgumentError(f"`{'` and `'.join(given)}` are both set", "Keep one.")
        self.clipnorm, self.clipvalue, self.global_clipnorm = map(given.get, limits)
        self.weight_decay = weight_decay and number_in_range("weight_decay", weight_decay)
        self.decay = number_in_range("decay", decay or 0)
        self.name = name or kind.lower()
        self.iterations = self._new_variable("iteration", (), dtype="int32")
        self._rate = self._new_variable("learning_rate", ())
        self._schedule: LearningRateSchedule | None = None
        self.learning_rate = learning_rate if lr is None else lr
        self._slots: dict[Variable, Slots] = {}
        self._undecayed: tuple[frozenset[Variable], tuple[str, ...]] = (frozenset(), ())

    @property
    def learning_rate(self) -> Any:
        """Read it with float(). Setting it takes effect at the next step."""
        if self._schedule is None:
            return self._rate
        return self._schedule(self.iterations.value)

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if isinstance(value, LearningRateSchedule):
            self._schedule = value
            return
        if not isinstance(value, numbers.Real) and not hasattr(value, "__array__"):
            raise UnsupportedError(
                f"A `learning_rate` of type {type(value).__name__} is not supported",
                "Give a number, or a schedule from recurd.optimizers.schedules.",
            )
        if self._schedule is not None:
            raise FailedPreconditionError(
                "The learning rate follows a schedule, so it cannot be set",
                "Give the optimizer a number, if a callback is to change it.",
            )
        self._rate.assign(number_in_range("learning_rate", float(value)))

    lr = learning_rate

    @property
    def built(self) -> bool:
        return bool(self._slots)

    @property
    def variables(self) -> list[Variable]:
        slots = [
            each[role] for roles in self._roles() for each in self._slots.values() for role in roles
        ]
        return [self.iterations, *([] if self._schedule else [self._rate]), *slots]

    def build(self, variables: Iterable[Variable]) -> None:
        """Makes the slots of those weights that have none yet."""
        for weight in variables:
            if weight not in self._slots:
                roles = (role for roles in self._roles() for role in roles)
                self._slots[weight] = {role: self._new_slot(weight, role) for role in roles}

    def get_weights(self) -> list[Any]:
        return read_variables(self.variables)

    def set_weights(self, weights: Sequence[Any]) -> None:
        if len(weights) != len(self.variables):
            raise InvalidArgumentError(
                f"{self.name} has {len(self.variables)} variables, but was given {len(weights)}",
                "Call build(model.trainable_weights) first.",
            )
        write_variables(self.variables, weights)

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spares those weights, and those in whose name one of the patterns is found."""
        self._undecayed = (frozenset(var_list or ()), tuple(var_names or ()))

    def minimize(self, loss: Any, var_list: Any, tape: GradientTape | None = None) -> None:
        """Keras 2's step: on a function that gives the loss, or a loss that `tape` recorded."""
        if callable(loss):
            with tape or GradientTape() as tape:
                if not callable(var_list):
                    tape.watch(var_list)
                loss = loss()
        elif tape is None:
            raise InvalidArgumentError(
                "`minimize` was given a loss that is already computed, and no `tape`",
                "Give a function that computes the loss, or the GradientTape that recorded it.",
            )
        weights = _tree.flatten(var_list() if callable(var_list) else var_list)
        self.apply(tape.gradient(loss, weights), weights)

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> None:
        pairs = list(grads_and_vars)
        self.apply([gradient for gradient, _ in pairs], [weight for _, weight in pairs])

    def apply(
        self, grads: Sequence[Any], trainable_variables: Iterable[Variable] | None = None
    ) -> None:
        """Takes one step. In a trace it becomes part of that graph, and otherwise it runs now."""
        weights = list(self._slots if trainable_variables is None else trainable_variables)
        pairs = _usable_pairs(grads, weights)
        self.build(weights)
        if context.trace and context.trace is not context.deferred:
            self._trace_step(context.trace, pairs)
            return
        if context.deferred:
            # A step writes a weight once, so one that has assigned a weight runs first.
            context.deferred.flush_if_conflicting(weights, ())
        with Trace(eager=True) as trace:
            self._trace_step(trace, pairs)
            count = self.iterations.value
        evaluate([count], trace.updates())

    def get_config(self) -> Config:
        rate = serialize(self._schedule) if self._schedule else float(self._rate)
        shared = self._settings("weight_decay", "clipnorm", "global_clipnorm", "clipvalue")
        own = self._settings(*self._hyperparameters, *(["decay"] if self.decay else []))
        return {"name": self.name, "learning_rate": rate} | shared | _FIXED_ARGUMENTS | own

    @classmethod
    def from_config(cls, config: Config, custom_objects: CustomObjects | None = None) -> Any:
        # Keras 2 wrote these two, which do not affect the numbers.
        config = {
            k: v for k, v in config.items() if k not in ("jit_compile", "is_legacy_optimizer")
        }
        if isinstance(config.get("learning_rate"), dict):
            config["learning_rate"] = schedules.deserialize(config["learning_rate"], custom_objects)
        return cls(**config)

    def graph_key(self) -> Hashable:
        """All that a traced step depends on, apart from the values of variables."""
        shared = ("weight_decay", "clipnorm", "global_clipnorm", "clipvalue", "decay")
        settings = self._settings(*shared, *self._hyperparameters)
        return (self._schedule, self._undecayed, *settings.values())

    def _roles(self) -> list[tuple[str, ...]]:
        """The slots of a weight. Keras lists one group for every weight before the next group."""
        return []

    def _coefficients(self, trace: Trace, rate: Tensor) -> Any:
        """What `_updated` needs that is the same for every weight."""
        return rate

    def _updated(
        self, gradient: Tensor, slots: Slots, coefficients: Any
    ) -> tuple[Tensor, NewValues]:
        """What to subtract from a weight, and its slots' new values."""
        raise NotImplementedError

    def _fuse(
        self, trace: Trace, weight: Variable, gradient: Tensor, rate: Tensor, **decay: float
    ) -> bool:
        """Updates the weight in one operation, if the daemon has one for this optimizer."""
        return False

    def _new_variable(self, name: str, shape: Any, initial: Any = None, **options: Any) -> Variable:
        variable = Variable(initial, shape, trainable=False, name=name, **options)
        variable.path = f"{self.name}/{name}"
        return variable

    def _new_slot(self, weight: Variable, role: str, initial: Any = None) -> Variable:
        return self._new_variable(f"{weight.path.replace('/', '_')}_{role}", weight.shape, initial)

    def _trace_step(self, trace: Trace, pairs: Sequence[tuple[Variable, Any]]) -> None:
        with trace.scope(self.name):
            rate = ops.cast(self.learning_rate, "float32")
            if self.decay:
                rate = rate / (1.0 + self.decay * ops.cast(self.iterations, "float32"))
            coefficients = functools.cache(lambda: self._coefficients(trace, rate))
            gradients = self._clipped([ops.cast(gradient, "float32") for _, gradient in pairs])
            for (weight, _), gradient in zip(pairs, gradients):
                decay = self._weight_decay_of(weight)
                decays = {"weight_decay": decay} if decay else {}
                # A step writes a weight once, so a constraint has to be part of that write.
                if weight.constraint or not self._fuse(trace, weight, gradient, rate, **decays):
                    slots, value = self._slots[weight], weight.value
                    change, new_values = self._updated(gradient, slots, coefficients())
                    value = (value - value * (decay * rate) if decay else value) - change
                    constrained = weight.constraint(value) if weight.constraint else value
                    trace.update("update", weight, constrained)
                    for role, new_value in new_values.items():
                        trace.update("update", slots[role], new_value)
            self.iterations.assign_add(1)

    def _clipped(self, gradients: list[Tensor]) -> list[Tensor]:
        if self.clipvalue:
            return [ops.clip(each, -self.clipvalue, self.clipvalue) for each in gradients]
        limit = self.clipnorm or self.global_clipnorm
        if not limit:
            return gradients
        bound = ops.convert_to_tensor(limit, "float32")
        groups = [gradients] if self.global_clipnorm else [[each] for each in gradients]
        return [
            clipped
            for group in groups
            for clipped in apply_many(
                "clip_by_norm", [bound, *group], [each.spec for each in group]
            )
        ]

    def _weight_decay_of(self, weight: Variable) -> float:
        spared, patterns = self._undecayed
        if weight in spared or any(re.search(pattern, weight.name) for pattern in patterns):
            return 0
        return self.weight_decay or 0


def _usable_pairs(gradients: Sequence[Any], weights: list[Variable]) -> list[tuple[Variable, Any]]:
    if len(gradients) != len(weights) or len(set(weights)) != len(weights):
        raise InvalidArgumentError(
            f"There are {len(gradients)} gradients for {len(set(weights))} distinct weights",
            "Give each weight once, with its gradient.",
        )
    pairs = [pair for pair in zip(weights, gradients) if pair[1] is not None]
    if not pairs:
        raise InvalidArgumentError(
            "No weight has a gradient",
            "Make the loss depend on the model's trainable weights, and not through a comparison, "
            "argmax or rounding.",
        )
    for weight, gradient in pairs:
        shape = ops.convert_to_tensor(gradient).shape
        if shape != weight.shape:
            raise InvalidArgumentError(
                f"{weight.path} has shape {weight.shape}, but its gradient has shape {shape}",
                "Give the gradients in the order of the weights.",
            )
    unreached = [weight.path for weight, gradient in zip(weights, gradients) if gradient is None]
    if unreached:
        warn(f"The loss does not depend on {', '.join(unreached)}.")
    return pairs
