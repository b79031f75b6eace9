"""`fit`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from recurd._arguments import whole_number
from recurd._data.samples import Run
from recurd._display.panel import show_epochs
from recurd._display.progress import verbosity
from recurd._jobs.status import JobHistory
from recurd._reporting import briefly, warn
from recurd._training.passes import Pass, Sender
from recurd._transport.results import Receiver, StepReceiver
from recurd._types import Array
from recurd.errors import InvalidArgumentError
from recurd.torch import _steps
from recurd.torch._batches import Batches
from recurd.torch._modules import stores_of
from recurd.torch._preparing import prepared
from recurd.torch._tensor import stored_in
from recurd.torch._training import Step, Training, in_mode
from recurd.torch._values import pending

Score = Callable[[Any, Any], Any]


class _Means:
    """Of a pass's scores, weighted by each batch's rows."""

    def __init__(self, names: Sequence[str], on_steps: Callable[[_Means], None]) -> None:
        self._names, self._on_steps = names, on_steps
        self._totals, self._rows, self.steps = np.zeros(len(names)), 0, 0

    def receiver_for(self, step: object, run: Run) -> Receiver:
        return StepReceiver(run.steps, lambda _, table: self.add(table, run.batch_size))

    def add(self, table: Array, rows: int) -> None:
        self._totals += table.sum(0, np.float64) * rows
        self._rows, self.steps = self._rows + len(table) * rows, self.steps + len(table)
        self._on_steps(self)

    def logs(self) -> dict[str, float]:
        return dict(zip(self._names, (self._totals / max(self._rows, 1)).tolist()))


class _Pass(Pass):
    """Its steps are traced if they can be. Otherwise they are those of a loop with `prepare`."""

    def __init__(
        self, training: Training, batches: Batches, trains: bool, after_step: Any = None
    ) -> None:
        super().__init__(batches.feed(), partial(Step, training, trains), trains)
        self._training, self._batches, self._after_step = training, batches, after_step
        self.is_traced = not after_step
        try:
            if self.is_traced:
                samples, shapes = batches.example()
                self.step_for(samples).graph(shapes)
        except InvalidArgumentError as obstacle:
            self.is_traced = False
            warn(f"fit runs each step's Python code, which is slower. {obstacle}")

    def run(self, sender: Sender, prefix: str, on_steps: Callable[[_Means], None]) -> _Means:
        training = self._training
        means = _Means([prefix + each for each in training.names], on_steps)
        if self.is_traced:
            with pending.lock:
                _steps.hand_over(stores_of(training.net, training.optimizer))
            sender.send_epoch(self, means)
            sender.session.wait()
        for batch in () if self.is_traced else self._batches:
            with in_mode(training.net, self.trains):
                scores = torch.stack(training.step(batch, self.trains))
            means.add(scores.numpy()[None], len(batch[-1]) if hasattr(batch[-1], "__len__") else 1)
            if self._after_step:
                self._after_step()
        if not means.steps:
            raise InvalidArgumentError(
                f"{self._batches.name} has run out, and cannot start again",
                "Give a DataLoader or a list, in place of a generator.",
            )
        return means


@briefly
def fit(
    net: Any,
    loss: Score,
    optimizer: Any,
    data: Any,
    epochs: int = 1,
    validation_data: Any = None,
    *,
    batch_size: int | None = None,
    shuffle: bool = True,
    metrics: Mapping[str, Score] | None = None,
    max_grad_norm: float | None = None,
    scheduler: Any = None,
    scheduler_interval: str = "epoch",
    verbose: int | str = "auto",
) -> JobHistory:
    """Trains on batches `(*inputs, target)`, to lower `loss(net(*inputs), target)`."""
    numbers, level = range(whole_number("epochs", epochs, 0)), verbosity(verbose)
    if scheduler_interval not in ("epoch", "step"):
        raise InvalidArgumentError(
            f"`scheduler_interval` is {scheduler_interval!r}", 'Give "epoch" or "step".'
        )
    sources = open_data(data, validation_data, batch_size, shuffle)
    by_step = scheduler.step if scheduler and scheduler_interval == "step" else None
    history = JobHistory()
    with prepared(net, optimizer), contextlib.ExitStack() as stack:
        training = Training(net, loss, optimizer, metrics or {}, max_grad_norm)
        first, settings = _Pass(training, sources[0], True, by_step), training.settings()
        others = [_Pass(training, each, False) for each in sources[1:]]
        shown = stack.enter_context(show_epochs(type(net).__name__, numbers, level))
        sender = stack.enter_context(Sender(training, not all(each.arrays for each in sources)))
        sender.prepare(
            [(x, epochs) for x in (first, *others) if x.is_traced], level, recurring=True
        )
        for epoch in numbers:
            bar = shown.bar(epoch, first.feed.steps)
            bar.announce()
            device = partial(_device_name, sender, optimizer)
            means = first.run(sender, "", lambda x: bar.update(x.steps, device(), x.logs))  # noqa: B023
            logs = means.logs()
            for each in others:
                logs |= each.run(sender, "val_", lambda _: None).logs()
            history.on_epoch_end(epoch, logs)
            bar.finish(means.steps, device(), logs)
            if scheduler and not by_step:
                watches = isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
                scheduler.step(*[logs.get("val_loss", logs["loss"])] * watches)
                training.send_rates()
                if settings != (settings := training.settings()):
                    first.refresh()
    return history


def _device_name(sender: Sender, optimizer: Any) -> str:
    stored = stored_in(optimizer.param_groups[0]["params"][0])
    placement = stored and stored.place.variable.placement
    return sender.session.device_name or (placement.workspace.device_name if placement else "")


def open_data(
    data: Any, validation_data: Any, batch_size: int | None, shuffle: bool
) -> list[Batches]:
    sources = [Batches("data", data, batch_size, shuffle)]
    if validation_data is not None:
        sources.append(Batches("validation_data", validation_data, batch_size, False))
    return sources
