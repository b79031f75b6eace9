"""SGD, Adam, AdamW and RMSprop with PyTorch's formulas, as one call for each group of parameters.

Any other optimizer runs its own code on the daemon's tensors, which is only slower in Python.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import torch

from recurd import _ops as ops
from recurd._tracer.context import context
from recurd._tracer.tensor import Tensor
from recurd.torch._layouts import inverse, permuted, untransposed
from recurd.torch._lowering import runs_once
from recurd.torch._modules import adopt, home_of, new_stored, parameters_of
from recurd.torch._recording import record, varying
from recurd.torch._tensor import Remote, plain, stored_in
from recurd.torch._values import Stored, pending

_Tensors = dict[str, Tensor]
# Takes the settings, the weight, its gradient, its slots and the number of earlier steps. It puts
# the slots' new values in their places, and returns the weight's.
_Rule = Callable[[Any, Tensor, Tensor, _Tensors, Any], Any]


def _is_on(setting: Any) -> bool:
    return isinstance(setting, Tensor) or bool(setting)


def _decayed(s: Any, weight: Tensor, gradient: Tensor) -> Any:
    is_added = _is_on(s.weight_decay) and not getattr(s, "decoupled_weight_decay", False)
    return gradient + s.weight_decay * weight if is_added else gradient


def _sgd(s: Any, weight: Tensor, g: Tensor, slots: _Tensors, count: Any) -> Any:
    if slots:
        kept = s.momentum * slots["momentum_buffer"]
        velocity = (
            ops.where(count == 0, g, kept + (1 - s.dampening) * g)
            if _is_on(s.dampening)
            else kept + g
        )
        slots["momentum_buffer"], g = (
            velocity,
            g + s.momentum * velocity if s.nesterov else velocity,
        )
    return weight - s.lr * g


def _adam(s: Any, weight: Tensor, g: Tensor, slots: _Tensors, count: Any) -> Any:
    if s.decoupled_weight_decay and _is_on(s.weight_decay):
        weight = weight * (1 - s.lr * s.weight_decay)
    mean = slots["exp_avg"] = slots["exp_avg"] + (1 - s.beta1) * (g - slots["exp_avg"])
    square = slots["exp_avg_sq"] = s.beta2 * slots["exp_avg_sq"] + (1 - s.beta2) * g * g
    if s.amsgrad:
        square = slots["max_exp_avg_sq"] = ops.maximum(slots["max_exp_avg_sq"], square)
    first, second = (1 - ops.power(beta, count + 1) for beta in (s.beta1, s.beta2))
    return weight - s.lr / first * mean / (ops.sqrt(square) / ops.sqrt(second) + s.eps)


def _rmsprop(s: Any, weight: Tensor, g: Tensor, slots: _Tensors, count: Any) -> Any:
    square = slots["square_avg"] = s.alpha * slots["square_avg"] + (1 - s.alpha) * g * g
    if s.centered:
        mean = slots["grad_avg"] = slots["grad_avg"] + (1 - s.alpha) * (g - slots["grad_avg"])
        square = square - mean * mean
    change = g / (ops.sqrt(square) + s.eps)
    if "momentum_buffer" in slots:
        change = slots["momentum_buffer"] = s.momentum * slots["momentum_buffer"] + change
    return weight - s.lr * change


_RULES: dict[str, _Rule] = {"SGD": _sgd, "Adam": _adam, "AdamW": _adam, "RMSprop": _rmsprop}
_SETTINGS = (
    *("lr", "weight_decay", "maximize", "momentum", "dampening", "nesterov", "eps", "amsgrad"),
    *("decoupled_weight_decay", "alpha", "centered"),
)


def _slot_names(kind: str, group: dict[str, Any]) -> list[str]:
    if kind.startswith("Adam"):
        return ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
    names = ["square_avg", *["grad_avg"] * group["centered"]] if kind == "RMSprop" else []
    return names + ["momentum_buffer"] * bool(group["momentum"])


def _bare(x: Tensor) -> Tensor:
    while x.node.operation == "stop_gradient":
        x = x.node.inputs[0]  # type: ignore[assignment]
    return x


def _updated(
    kind: str, names: list[str], rows: list[list[Tensor]], count: Any, **given: Any
) -> list[Tensor]:
    """Each row is a gradient, a weight and its slots. It gives their new values, and the count."""
    s, results = types.SimpleNamespace(**given), []
    count = None if count is None else _bare(count)
    s.lr, s.steps = ops.cast(s.lr, "float32"), None if count is None else ops.cast(count, "int32")
    for row in rows:
        axes = untransposed(row[1])[1]
        gradient, *old = (_bare(permuted(each, axes and inverse(axes))) for each in row)
        gradient = _decayed(s, old[0], -gradient if s.maximize else gradient)
        slots = dict(zip(names, old[1:]))
        new = [_RULES[kind](s, old[0], gradient, slots, count), *slots.values()]
        _offer_fused(kind, s, old, new, gradient)
        results += [permuted(each, axes) for each in new]
    return results if count is None else [*results, count + 1]


runs_once.add(_updated)


def _offer_fused(kind: str, s: Any, old: list[Tensor], new: list[Tensor], g: Tensor) -> None:
    """The daemon's own update is quicker. It takes their place, unless they are changed again."""
    variables: Any = [each.node.variable for each in old]
    trace, rate = context.trace, s.lr
    if not trace or None in variables:
        return
    if kind == "SGD" and len(old) == 1:
        name, inputs, options = "sgd", [*variables, g, rate], {}
    elif kind.startswith("Adam"):
        name, inputs = "adam", [*variables[:3], g, rate, s.steps, *variables[3:]]
        options = {"beta_1": s.beta1, "beta_2": s.beta2, "epsilon": s.eps, "late_epsilon": 1}
        options["weight_decay"] = s.weight_decay if s.decoupled_weight_decay else 0
        if any(isinstance(each, Tensor) for each in options.values()) or s.eps < 1e-37:
            return
    else:
        return
    for variable, value in zip(variables, new):
        trace.assign(variable, value)
    trace.offer_update(variables, name, inputs, **options)


def is_built_in(optimizer: Any) -> bool:
    name = type(optimizer).__name__
    return name in _RULES and type(optimizer) is getattr(torch.optim, name)


def settings_of(group: dict[str, Any]) -> dict[str, Any]:
    found = {name: group[name] for name in _SETTINGS if name in group}
    found.update(zip(("beta1", "beta2"), group.get("betas", ())))
    return {name: x.item() if isinstance(x, torch.Tensor) else x for name, x in found.items()}


class Stepper:
    """An optimizer's `step`. In a trace, `rates` gives each group's learning rate as a tensor."""

    _wrapped_by_lr_sched = True

    def __init__(self, optimizer: Any) -> None:
        self.optimizer, self.before = optimizer, vars(optimizer).get("step")
        self.rates: Callable[[], list[Any]] | None = None
        self._first: dict[int, dict[str, Any]] = {}
        self._hook = optimizer.register_state_dict_post_hook(_with_copies)
        optimizer.step, optimizer.zero_grad = self, self._zero_grad

    def remove(self) -> None:
        self._hook.remove()
        del self.optimizer.step, self.optimizer.zero_grad
        if self.before:
            self.optimizer.step = self.before
        elif "initial_lr" in self.optimizer.param_groups[0]:
            # A scheduler that was made meanwhile looks for this mark.
            self.optimizer.step = _Marked(self.optimizer)

    def _zero_grad(self, set_to_none: bool = True) -> None:
        """PyTorch's own would take a tenth of a small model's step."""
        for each in parameters_of(self.optimizer):
            if set_to_none:
                each.grad = None
            elif each.grad is not None:
                each.grad.zero_()

    def __call__(self, closure: Callable[[], Any] | None = None) -> Any:
        optimizer = self.optimizer
        optimizer._opt_called = True
        if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
            return optimizer.profile_hook_step(self._step)(optimizer, closure)
        return self._step(optimizer, closure)

    def _step(self, optimizer: Any, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        rates = self.rates() if self.rates else None
        with pending.lock:
            for number, group in enumerate(optimizer.param_groups):
                settings = settings_of(group)
                # What has changed once may change at every step, as under OneCycleLR.
                first = self._first.setdefault(number, settings | {"lr": None})
                first.update((name, None) for name, x in settings.items() if x != first[name])
                settings = {
                    name: x if x == first[name] else varying(x) for name, x in settings.items()
                }
                self._update(group, settings | ({"lr": rates[number]} if rates else {}))
        return loss

    def _update(self, group: dict[str, Any], settings: dict[str, Any]) -> None:
        kind, states = type(self.optimizer).__name__, self.optimizer.state
        names, counts = _slot_names(kind, group), kind != "SGD" or group["dampening"]
        by_count: dict[Stored | float | None, list[Any]] = {}
        for parameter in group["params"]:
            if parameter.grad is not None:
                count = _count_in(states[parameter]) if counts else None
                by_count.setdefault(count, []).append(parameter)
        for count, parameters in by_count.items():
            stores = [_stores(self.optimizer, each, names) for each in parameters]
            counter = None if count is None else _counter(count, parameters, states, stores[0][0])
            rows = [[p.grad, p, *(states[p][name] for name in names)] for p in parameters]
            given = kind, names, rows, counter and states[parameters[0]]["step"]
            values = record(_updated, given, settings, tracks=True)[1]
            for stored, value in zip([*(x for own in stores for x in own), counter], values):
                value.kind, value.sources = stored.kind, 0  # type: ignore[union-attr]
                stored.write(value)  # type: ignore[union-attr]


class _Marked:
    _wrapped_by_lr_sched = True

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def __call__(self, *args: Any, **options: Any) -> Any:
        self._optimizer._opt_called = True
        return type(self._optimizer).step(self._optimizer, *args, **options)


def _count_in(state: dict[str, Any]) -> Stored | float:
    """SGD has no count of its own, but treats its first step otherwise."""
    step = state.get("step", float(state.get("momentum_buffer") is not None))
    return stored_in(step) or float(step)


def _counter(count: Stored | float, parameters: list[Any], states: Any, beside: Stored) -> Stored:
    """Parameters that have always been updated together share one, so a GPU merges them."""
    if isinstance(count, Stored) and count.users == len(parameters):
        return count
    first = (
        plain(states[parameters[0]]["step"]) if isinstance(count, Stored) else torch.tensor(count)
    )
    counter, make = new_stored("step", first, None, beside.place.home)
    counter.users = len(parameters)
    for each in parameters:
        states[each]["step"] = make()
    if isinstance(count, Stored):
        count.users -= len(parameters)
    return counter


def _stores(optimizer: Any, parameter: Any, names: list[str]) -> list[Stored]:
    """The parameter's and its slots', which are made or brought to the daemon if need be."""
    own = stored_in(parameter) or adopt(parameter, "parameter", None, home_of(optimizer))
    stores, place = [own], own.place
    for name in names:
        state = optimizer.state[parameter]
        if not (stored := stored_in(old := state.get(name))):
            value = parameter if old is None else plain(old)
            path = f"{place.variable.path}/{name}"
            stored, make = new_stored(path, value, place.axes, place.home, is_zero=old is None)
            state[name] = make()
        stores.append(stored)
    return stores


def _with_copies(optimizer: Any, saved: dict[str, Any]) -> None:
    """Another optimizer would use the very tensors that it is given."""
    saved["state"] = {
        key: {name: plain(x) if type(x) is Remote else x for name, x in state.items()}
        for key, state in saved["state"].items()
    }
