"""`submit`, and how a job's result gets into a module."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import torch
from torch import nn

from recurd._arguments import whole_number
from recurd._display.progress import verbosity
from recurd._jobs import submitting
from recurd._jobs.description import TORCH_FORMAT, Description, Structure
from recurd._jobs.front_ends import FrontEnd, Inventory, front_ends
from recurd._jobs.job import ClientActions, Job, checked_name
from recurd._jobs.labels import as_labels
from recurd._reporting import briefly
from recurd._tracer.graph import Graph
from recurd._tracer.origins import sampled_checksum
from recurd._tracer.tensor import Tensor
from recurd._tracer.variable import Variable
from recurd._training.fitting import Fit
from recurd._training.passes import Pass
from recurd.errors import InvalidArgumentError, UnsupportedError
from recurd.torch import _steps
from recurd.torch._fitting import Score, open_data
from recurd.torch._free_axes import with_free_axes
from recurd.torch._modules import new_stored, parameters_of, stores_of, tensors_of
from recurd.torch._optimizers import Stepper, settings_of
from recurd.torch._preparing import prepared
from recurd.torch._programs import read_place
from recurd.torch._recording import ordinary
from recurd.torch._tensor import Remote, stored_in
from recurd.torch._training import Shapes, Step, Training
from recurd.torch._values import Home, Stored, pending


class _JobStep(Step):
    """A job has one graph for a pass. It has a free axis if the last batch is short."""

    def __init__(self, training: Training, trains: bool, last_rows: int, types: Any) -> None:
        super().__init__(training, trains, types)
        self._last_rows = last_rows

    def _build(self, shapes: Shapes) -> Graph:
        rows, last = shapes[0][0], self._last_rows
        if self._graphs or last in (0, rows):
            return next(iter(self._graphs.values()), None) or super()._build(shapes)
        probes = [[(n, *each[1:]) for each in shapes] for n in (rows, last, rows + 1)]
        first = self._training.traced(self._types, shapes, self._trains)
        try:
            others = [self._training.traced(self._types, each, self._trains) for each in probes[1:]]
            return with_free_axes([first, *others]).graph()
        except (InvalidArgumentError, RuntimeError, ValueError) as failure:
            raise UnsupportedError(
                f"The last batch has {last} samples, and a job has one graph for all. {failure}",
                f"Give a number of samples that {rows} divides.",
            ) from None

    def scores(self, means: Tensor) -> Mapping[str, Tensor]:
        return {name: means[place] for place, name in enumerate(self._training.names)}

    def resets(self) -> list[Variable]:
        return []


class _Model:
    """The tensors of a module and its optimizer, each with its variable in a job."""

    def __init__(self, net: Any, optimizer: Any = None) -> None:
        self.name, self._owners = type(net).__name__, [net, *filter(None, [optimizer])]
        found = {id(x): (f"weights/{name}", x, axes) for name, x, axes in tensors_of(net)}
        entries = [each for each in found.values() if each[1].numel()]
        for place, each in enumerate(parameters_of(optimizer) if optimizer else ()):
            entries += [] if id(each) in found else [(f"weights/{place}", each, None)]
            for name, state in optimizer.state.get(each, {}).items():
                axes = found[id(each)][2] if id(each) in found and name != "step" else None
                entries.append((f"optimizer/{place}/{name}", state, axes))
        self.stores: dict[str, Stored] = {
            path: stored_in(x) or new_stored(path, x, axes, Home(), is_zero=True)[0]
            for path, x, axes in entries
            if stored_in(x) or (x is not None and x.isfinite().all())
        }
        self._tensors = {path: x for path, x, _ in entries if path in self.stores}
        self._checksums: dict[str, int] = {}

    def note_values(self) -> None:
        """The program may change an ordinary tensor, and its variable would not show it."""
        for path, tensor in self._tensors.items():
            if type(tensor) is not Remote:
                checksum = sampled_checksum(tensor.numpy(force=True))
                self.stores[path].place.variable.version += (
                    self._checksums.setdefault(path, checksum) != checksum
                )
                self._checksums[path] = checksum

    def inventory(self) -> Inventory:
        with pending.lock:
            _steps.hand_over(stores_of(*self._owners))
        self.note_values()
        found = Inventory({}, {}, {}, {})
        for path, stored in self.stores.items():
            getattr(found, path.partition("/")[0])[path] = stored.place.variable
        return found

    def finish(self) -> None:
        with torch.no_grad():
            for path, stored in self.stores.items():
                if stored_in(self._tensors[path]) is not stored:
                    self._tensors[path].copy_(
                        ordinary(read_place(stored.place, stored.kind), stored.kind)
                    )
        self._checksums.clear()
        self.note_values()


def _model_of(given: Any, job: Description) -> _Model:
    """An optimizer that has taken no step gets the state that the job's has."""
    if isinstance(given, _Model):
        return given
    net, optimizer = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if not isinstance(net, nn.Module):
        raise InvalidArgumentError(
            f"{job.title} has trained a PyTorch module",
            "Give one, or a pair of it and its optimizer.",
        )
    parameters = dict(enumerate(parameters_of(optimizer) if optimizer else ()))
    for _, place, name in (path.split("/") for path in job.optimizer):
        if (each := parameters.get(int(place))) is not None:
            zeros = torch.zeros(() if name == "step" else each.shape, dtype=each.dtype)
            given[1].state[each].setdefault(name, zeros)
    return _Model(net, optimizer)


def _no_new_model(job: Description, *_: object) -> NoReturn:
    raise UnsupportedError(
        f"{job.title} has trained a PyTorch module, whose code it does not hold",
        "Make the module, and give it to the job's load_into. recurd.torch.publish publishes it.",
    )


front_ends[TORCH_FORMAT] = FrontEnd(
    _Model.inventory,
    lambda _: Structure({}),
    _no_new_model,
    _model_of,
    _Model.finish,
)


class _NoCallbacks:
    client_actions = ClientActions()

    def add_to(self, plan: object, model: object) -> None: ...


def _rates_by_epoch(scheduler: Any, epochs: int) -> Any:
    """What a copy of the scheduler would set."""
    scheduler, table, settings = copy.deepcopy(scheduler), [], []
    scheduler.optimizer.zero_grad()
    Stepper(scheduler.optimizer)()  # Without gradients, it only tells the scheduler of a step.
    for _ in range(epochs):
        groups = scheduler.optimizer.param_groups
        table.append([float(each["lr"]) for each in groups])
        settings.append([settings_of(each) | {"lr": None} for each in groups])
        if (
            isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau)
            or settings[0] != settings[-1]
        ):
            raise UnsupportedError(
                f"A job cannot follow {type(scheduler).__name__}",
                "Use a scheduler that sets only the learning rate, by the epoch. Or use fit.",
            )
        scheduler.step()
    return torch.tensor(table)


@briefly
def submit(
    net: Any,
    loss: Score,
    optimizer: Any,
    data: Any,
    epochs: int = 1,
    validation_data: Any = None,
    *,
    name: str,
    params: Any = None,
    tags: Any = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    metrics: Mapping[str, Score] | None = None,
    max_grad_norm: float | None = None,
    scheduler: Any = None,
    verbose: int | str = "auto",
) -> Job:
    """Has the daemon run `fit` as a job. Its `wait` gives module and optimizer the result."""
    naming = submitting.Naming(checked_name(name), as_labels(params, tags))
    numbers, level = range(whole_number("epochs", epochs)), verbosity(verbose)
    sources = open_data(data, validation_data, batch_size, shuffle)
    if other := next((each.name for each in sources if not each.arrays), None):
        raise UnsupportedError(
            f"Only this program can make the batches of {other}, so a job cannot use it",
            "Give tensors, or a DataLoader of a TensorDataset that drops no samples; or use fit.",
        )
    table = _rates_by_epoch(scheduler, epochs) if scheduler else None
    with prepared(net, optimizer):
        training = Training(net, loss, optimizer, metrics or {}, max_grad_norm)
        passes: list[Pass] = []
        if table is not None:
            steps = len(sources[0])
            training.rates = lambda: table[
                (training.count - training.first_count) // steps
            ].unbind()
        for each in sources:
            samples, shapes = each.example()
            step = partial(_JobStep, training, not passes, samples.count % shapes[0][0])
            passes.append(Pass(each.feed(), step, trains=not passes))
            passes[-1].step_for(samples).graph(shapes)  # It gives the optimizer its state.
        model = _Model(net, optimizer)
        fit = Fit(training, passes[0], next(iter(passes[1:]), None), 1, numbers, level)
        job = submitting.submit(naming, model, TORCH_FORMAT, fit, _NoCallbacks(), {})
    model.note_values()
    # The job refers to it weakly, and nothing else does.
    weakref.finalize(job, id, model)
    return job
