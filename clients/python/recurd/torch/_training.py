"""A step of `fit` or of a job: the user's module, loss and optimizer, as a graph for each shape."""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from recurd._tracer.graph import Graph
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.torch._modules import home_of, new_stored, parameters_of
from recurd.torch._optimizers import Stepper, settings_of
from recurd.torch._tensor import stored_in
from recurd.torch._tracing import Traced, trace
from recurd.torch._values import kind_of

_MAX_GRAPHS = 256

Shapes = Sequence[tuple[int, ...]]


@contextlib.contextmanager
def in_mode(net: Any, trains: bool) -> Iterator[None]:
    """Parts of a training module that the program has put in eval mode stay so."""
    before = [(each, each.training) for each in net.modules()]
    if not (trains and net.training):
        net.train(trains)
    try:
        with torch.set_grad_enabled(trains):
            yield
    finally:
        for each, was_training in before:
            each.training = was_training


@dataclass
class Training:
    """What is trained, and how. It is also the network that feeds and passes ask about."""

    net: Any
    loss: Callable[[Any, Any], Any]
    optimizer: Any
    metrics: Mapping[str, Callable[[Any, Any], Any]]
    max_grad_norm: float | None
    lock: Any = field(default_factory=threading.RLock)
    stateful_layers = ()

    def __post_init__(self) -> None:
        if "loss" in self.metrics:
            raise InvalidArgumentError('A metric is named "loss"', "Give it another name.")
        self.names = ["loss", *self.metrics]
        self._home = home_of(self.net, self.optimizer)
        self.first_count = int(torch.randint(2**30, ()))
        self.count = self._scalar("count", self.first_count)
        self.send_rates()
        # Gives each group's learning rate in a trace.
        self.rates: Callable[[], list[Any]] = self._rates.copy

    def _scalar(self, name: str, value: float) -> Any:
        scalars = self._home.scalars
        if name not in scalars:
            scalars[name] = new_stored(name, torch.tensor(value), None, self._home)[1]()
        else:
            scalars[name]._handle.memory.place.variable.assign(value)
        return scalars[name]

    def _declared_rows(self) -> None: ...

    def _state_rows(self) -> None: ...

    def _resize_states(self, rows: int) -> None: ...

    def settings(self) -> list[dict[str, Any]]:
        """Those that are constants in a graph."""
        return [settings_of(each) | {"lr": None} for each in self.optimizer.param_groups]

    def send_rates(self) -> None:
        groups = enumerate(self.optimizer.param_groups)
        self._rates = [self._scalar(f"rate/{place}", float(each["lr"])) for place, each in groups]

    def step(self, batch: Sequence[Any], trains: bool) -> list[Any]:
        """The loss and the metrics."""
        *inputs, target = batch
        self.optimizer.zero_grad()
        output = self.net(*inputs)
        loss = self.loss(output, target)
        with torch.no_grad():
            scores = [each(output, target) for each in self.metrics.values()]
        if trains:
            loss.backward()
            if self.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters_of(self.optimizer), self.max_grad_norm)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.net.zero_grad()
        return [torch.as_tensor(each).detach().float().mean() for each in (loss, *scores)]

    def traced(self, types: Any, shapes: Shapes, trains: bool) -> Traced:
        def code(*batch: Any) -> list[Any]:
            scores = self.step(batch, trains)
            if trains:
                self.count.add_(1)
            return scores

        stepper, optimizer = self.optimizer.step, self.optimizer
        has_hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
        if not isinstance(stepper, Stepper) or has_hooks:
            raise UnsupportedError(
                f"The optimizer {type(optimizer).__name__} has code or hooks of its own",
                "Use SGD, Adam, AdamW or RMSprop.",
            )
        kinds = [kind_of(torch.Size(shape), each) for shape, each in zip(shapes, types)]
        stepper.rates = self.rates
        try:
            with in_mode(self.net, trains):
                return trace(self.net, code, kinds, stored_in(self.count))
        finally:
            stepper.rates = None
            self.net.zero_grad()
            optimizer.zero_grad()


class Step:
    def __init__(self, training: Training, trains: bool, types: Any) -> None:
        self._training, self._trains, self._types = training, trains, types
        self._graphs: OrderedDict[Any, Graph] = OrderedDict()

    def graph(self, shapes: Shapes) -> Graph:
        if (key := tuple(shapes)) not in self._graphs:
            if len(self._graphs) >= _MAX_GRAPHS:
                self._graphs.popitem(last=False)
            self._graphs[key] = self._build(shapes)
        return self._graphs[key]

    def _build(self, shapes: Shapes) -> Graph:
        return self._training.traced(self._types, shapes, self._trains).graph(is_loose=True)
