"""Keras 2's names, arguments and habits of optimizers."""

from __future__ import annotations

import contextvars
from typing import Any

import keras
from keras import ops, optimizers, tree
from keras.src.optimizers.base_optimizer import BaseOptimizer

from keras_recurd.src.patching import replaces
from recurd._arguments import number_in_range
from recurd._tape.tape import GradientTape
from recurd.errors import InvalidArgumentError

_stepping: contextvars.ContextVar[Any] = contextvars.ContextVar("stepping", default=None)


@replaces("__init__", BaseOptimizer)
def _init(original: Any, optimizer: Any, /, *args: Any, **options: Any) -> None:
    options.pop("jit_compile", None)
    decay = options.pop("decay", None)
    if (rate := options.pop("lr", None)) is not None:
        args, options = args[1:], options | {"learning_rate": rate}
    original(optimizer, *args, **options)
    if decay is not None:
        # A subclass may have a `decay` of its own, which means something else.
        optimizer.decay, optimizer._decays_rate = number_in_range("decay", decay), True


@replaces(
    "__init__",
    *(optimizers.Adadelta, optimizers.Adagrad, optimizers.Adam, optimizers.Adamax),
    *(optimizers.Nadam, optimizers.RMSprop),
)
def _init_adaptive(original: Any, optimizer: Any, /, *args: Any, **options: Any) -> None:
    if options.get("epsilon", 0) is None:
        del options["epsilon"]
    is_nadam = isinstance(optimizer, optimizers.Nadam)
    speed = options.pop("schedule_decay", None) if is_nadam else None
    original(optimizer, *args, **options)
    if speed is not None:
        optimizer._schedule_decay = number_in_range("schedule_decay", speed)


@replaces("_backend_update_step", optimizers.Nadam)
def _step_nadam(original: Any, nadam: Any, gradients: Any, weights: Any, rate: Any) -> None:
    """Dozat's rule. Keras 3 has it only for a `schedule_decay` of 1."""
    if (speed := getattr(nadam, "_schedule_decay", 1)) == 1:
        original(nadam, gradients, weights, rate)
        return
    step = ops.cast(nadam.iterations + 1, "float32")
    now, after = (nadam.beta_1 * (1 - ops.power(0.96, speed * t) / 2) for t in (step, step + 1))
    nadam.assign(product := nadam._u_product, product * now)
    for gradient, weight in zip(gradients, weights):
        place = nadam._get_variable_index(weight)
        mean, square = nadam._momentums[place], nadam._velocities[place]
        nadam.assign_add(mean, (gradient - mean) * (1 - nadam.beta_1))
        nadam.assign_add(square, (gradient * gradient - square) * (1 - nadam.beta_2))
        ahead = after * mean / (1 - product * after) + (1 - now) * gradient / (1 - product)
        scale = ops.sqrt(square / (1 - ops.power(nadam.beta_2, step))) + nadam.epsilon
        nadam.assign_sub(weight, rate * ahead / scale)


def _as_it_is(optimizer: Any, value: Any) -> Any:
    return value


# Here the loss is never scaled.
optimizers.LossScaleOptimizer.get_scaled_loss = _as_it_is
optimizers.LossScaleOptimizer.get_unscaled_gradients = _as_it_is


def _decay_of(optimizer: Any) -> float:
    return optimizer.decay if getattr(optimizer, "_decays_rate", False) else 0.0


@replaces("_backend_apply_gradients", BaseOptimizer)
def _apply_gradients(original: Any, optimizer: Any, *args: Any, **options: Any) -> None:
    token = _stepping.set(optimizer)
    try:
        original(optimizer, *args, **options)
    finally:
        _stepping.reset(token)


@replaces("_get_current_learning_rate", BaseOptimizer)
def _rate(original: Any, optimizer: Any) -> Any:
    """Only a step sees the decay. Callbacks read and set the rate before it, as in Keras 2."""
    rate = original(optimizer)
    if _stepping.get() is optimizer and (decay := _decay_of(optimizer)):
        return rate / (1.0 + decay * ops.cast(optimizer.iterations, "float32"))
    return rate


@replaces("get_config", BaseOptimizer)
def _config(original: Any, optimizer: Any) -> Any:
    config = original(optimizer) | ({"decay": optimizer.decay} if _decay_of(optimizer) else {})
    speed = getattr(optimizer, "_schedule_decay", 1)
    return config if speed == 1 else config | {"schedule_decay": speed}


@replaces("_filter_empty_gradients", BaseOptimizer)
def _skip_seeds(original: Any, optimizer: Any, gradients: Any, weights: Any) -> Any:
    """Keras 3's `model.variables` has the states of random numbers, which have no gradient."""
    pairs = [(g, w) for g, w in zip(gradients, weights) if g is not None or "float" in w.dtype]
    return original(optimizer, [g for g, _ in pairs], [w for _, w in pairs])


@replaces("_check_variables_are_known", BaseOptimizer)
def _make_missing_slots(original: Any, optimizer: Any, weights: Any) -> None:
    """One optimizer may serve several models, or a model whose layers are unfrozen later."""
    known = optimizer._trainable_variables_indices
    new = [each for each in weights if optimizer._var_key(each) not in known]
    if new and not hasattr(optimizer, "inner_optimizer") and not hasattr(optimizer, "optimizers"):
        _extend(optimizer, new)
    original(optimizer, weights)


def _extend(optimizer: Any, weights: list[Any]) -> None:
    """Builds it again for these alone, and joins what that made to what it had."""
    state = vars(optimizer)
    before = dict(state)
    optimizer._tracker.unlock()
    optimizer.built = False
    optimizer.build(weights)
    for name, old in before.items():
        if (new := state[name]) is old:
            continue
        if isinstance(old, list):
            state[name] = [*old, *new]
        elif isinstance(old, dict):
            state[name] = {**old, **new}
        elif isinstance(old, keras.Variable):
            optimizer._untrack_variable(new)
            state[name] = old
    for index, each in enumerate(optimizer._trainable_variables):
        optimizer._trainable_variables_indices[optimizer._var_key(each)] = index


def minimize(optimizer: Any, loss: Any, var_list: Any, tape: GradientTape | None = None) -> None:
    """A step on a function that gives the loss, or on a loss that `tape` recorded."""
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
    weights = tree.flatten(var_list() if callable(var_list) else var_list)
    optimizer.apply(tape.gradient(loss, weights), weights)


BaseOptimizer.lr = BaseOptimizer.learning_rate
BaseOptimizer.minimize = minimize
BaseOptimizer.get_weights = lambda optimizer: [each.numpy() for each in optimizer.variables]
