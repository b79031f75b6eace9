"""Optimizers write with the daemon's updates, so that a step that is not finite changes no weight.

Keras's own arithmetic is traced wherever the rest of a step may read its results. For Adam, AdamW,
RMSprop and SGD, one fused update for each weight then takes its place.
"""

from __future__ import annotations

import contextlib
import numbers
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from keras.src import ops, optimizers
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.optimizers.base_optimizer import BaseOptimizer

from keras_recurd.src.patching import overrides, replaces
from recurd._tracer.context import context
from recurd._tracer.replay import RecordedUpdates, Recordings
from recurd._tracer.tensor import Node, Tensor
from recurd._tracer.trace import Trace, evaluate

# What a fused update would skip.
_METHODS = (
    *("update_step", "_backend_update_step", "_backend_apply_gradients", "_apply_weight_decay"),
    *("assign", "assign_add", "assign_sub", "iterations", "learning_rate"),
)
# While a fusable optimizer's `apply` is traced: it, what the step had assigned before, and whether
# nothing comes after it.
_applying: ContextVar[tuple[Any, set[Any], bool]] = ContextVar("applying")
_Update = tuple[str, list[Any], list[Any], dict[str, Any]]


def _is_between(value: Any, limit: float) -> bool:
    return isinstance(value, numbers.Real) and 0 <= float(value) < limit


def _is_fusable(optimizer: Any) -> bool:
    kinds = (optimizers.Adam, optimizers.RMSprop, optimizers.SGD)
    kind = next((each for each in kinds if isinstance(optimizer, each)), None)
    if not kind or overrides(optimizer, kind, _METHODS) or optimizer.gradient_accumulation_steps:
        return False
    # A setting that is a variable, or beyond what the fused updates take, is left to Keras.
    fractions = (getattr(optimizer, each, 0) for each in ("beta_1", "beta_2", "rho", "momentum"))
    epsilon = getattr(optimizer, "epsilon", 1)
    amounts = (_is_between(each, 1e30) for each in (epsilon, optimizer.weight_decay or 0))
    return all(_is_between(each, 1) for each in fractions) and all(amounts) and epsilon > 0


def _fused(optimizer: Any, weight: Any, gradient: Tensor, rate: Tensor) -> _Update:
    """The operation, the slots that it writes, its inputs after the weight, and its attributes."""
    index = optimizer._get_variable_index(weight)

    def slot(name: str) -> Any:
        slots = getattr(optimizer, name, None)
        return slots[index].storage if slots else None

    def settings(*names: str) -> dict[str, float]:
        return {name: float(getattr(optimizer, name)) for name in names}

    if isinstance(optimizer, optimizers.Adam):
        slots = [slot("_momentums"), slot("_velocities"), slot("_velocity_hats")]
        inputs = [*slots[:2], gradient, rate, optimizer._iterations.storage, slots[2]]
        return "adam", slots, inputs, settings("beta_1", "beta_2", "epsilon")
    if isinstance(optimizer, optimizers.RMSprop):
        slots = [slot("_velocities"), slot("_momentums"), slot("_average_gradients")]
        options = settings("rho", "epsilon", *(["momentum"] if optimizer.momentum else []))
        return "rmsprop", slots, [slots[0], gradient, rate, *slots[1:]], options
    options = settings("momentum", "nesterov") if optimizer.momentum else {}
    return "sgd", [slot("momentums")], [gradient, rate, slot("momentums")], options


@replaces("_backend_update_step", BaseOptimizer)
def _update_step(original: Any, optimizer: Any, grads: Any, weights: Any, rate: Any) -> Any:
    trace, (fusable, earlier, is_last) = context.trace, _applying.get((None, set(), False))
    if not trace or fusable is not optimizer or optimizer._iterations.storage in earlier:
        return original(optimizer, grads, weights, rate)
    updates = list(_suitable(optimizer, grads, weights, rate, earlier))
    is_read = optimizer.use_ema or any(each.constraint is not None for each in weights)
    if is_last and not is_read and len(updates) == len(weights):
        for _, operation, inputs, options in updates:
            trace.discard(inputs[0])  # The fused update has the weight decay.
            trace.update(operation, *inputs, **options)
        return None
    original(optimizer, grads, weights, rate)
    assigned = trace.assigned()
    for written, operation, inputs, options in updates:
        if written <= assigned:
            trace.offer_update(written, operation, inputs, **options)
    return None


def _suitable(
    optimizer: Any, grads: Any, weights: Any, rate: Any, earlier: set[Any]
) -> Iterator[tuple[set[Any], str, list[Any], dict[str, Any]]]:
    """Each fused update that will do: what it writes, its operation, inputs and attributes."""
    rate, uses = ops.convert_to_tensor(rate, "float32"), Counter(map(id, weights))
    for gradient, weight in zip(grads, weights):
        gradient = ops.convert_to_tensor(gradient, "float32")
        operation, slots, inputs, options = _fused(optimizer, weight, gradient, rate)
        written = {weight.storage, *(each for each in slots if each is not None)}
        if optimizer.weight_decay and optimizer._use_weight_decay(weight):
            options["weight_decay"] = float(optimizer.weight_decay)
        # A fused update starts from the values with which the step began.
        is_first = written.isdisjoint(earlier) and uses[id(weight)] == 1
        if is_first and gradient.shape == weight.shape and not rate.ndim:
            yield written, operation, [weight.storage, *inputs], options


@replaces("apply", BaseOptimizer)
def _apply(original: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
    weights = None if trainable_variables is None else list(trainable_variables)
    if in_stateless_scope():
        return original(optimizer, grads, weights)
    if context.trace and context.trace is not context.deferred:
        return _traced_apply(original, optimizer, grads, weights, context.trace)
    if context.deferred:
        # A step writes a weight once, so a tape's step that has assigned one runs first.
        known = getattr(optimizer, "_trainable_variables", ()) if weights is None else weights
        context.deferred.flush_if_conflicting([each.storage for each in known], ())
    # One step on the daemon, so that it changes all the weights or none.
    if (updates := _replayed(original, optimizer, grads, weights)) is None:
        with Trace(eager=True) as trace:
            _traced_apply(original, optimizer, grads, weights, trace, is_last=True)
        updates = trace.updates()
    return evaluate([], updates)


def _replayed(original: Any, optimizer: Any, grads: Any, weights: Any) -> list[Node] | None:
    """The updates, if an earlier call of one of Keras's own optimizers has shown what they are."""
    is_listed = isinstance(grads, (list, tuple))
    if not is_listed or not all(type(each) is Tensor and each.is_plain for each in grads):
        return None
    # On values these two choose a branch, and in a trace they compute both.
    if not optimizer.built or optimizer.gradient_accumulation_steps or optimizer.use_ema:
        return None

    def record() -> RecordedUpdates | None:
        def apply(trace: Trace, inputs: list[Tensor]) -> None:
            _traced_apply(original, optimizer, inputs, weights, trace, is_last=True)

        # A real fault will come up on the usual way.
        with contextlib.suppress(Exception):
            recorded = RecordedUpdates(apply, [each.spec for each in grads])
            return recorded if recorded.is_sound else None
        return None

    if "_recorded_calls" not in vars(optimizer):
        vars(optimizer)["_recorded_calls"] = Recordings()
    targets = None if weights is None else tuple(getattr(each, "storage", None) for each in weights)
    kind = (targets, *[(each.shape, each.dtype) for each in grads])
    recorded = optimizer._recorded_calls.get(optimizer, kind, record)
    if not recorded or (context.deferred and context.deferred.assigned() & recorded.variables):
        return None
    updates: list[Node] = recorded.of(grads)
    return updates


def _traced_apply(
    original: Any, optimizer: Any, grads: Any, weights: Any, trace: Trace, is_last: bool = False
) -> None:
    token = _applying.set(
        (optimizer if _is_fusable(optimizer) else None, trace.assigned(), is_last)
    )
    try:
        original(optimizer, grads, weights)
    finally:
        _applying.reset(token)
    variables = (*optimizer._trainable_variables, *optimizer.variables)
    trace.trained.update(each.storage for each in variables if each.dtype == "float32")
