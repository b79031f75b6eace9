"""The benchmark's PyTorch models, on recurd: through `recurd.torch.fit`, and in a loop."""

# mypy: allow-subclassing-any

from typing import Any

import torch

import recurd
import recurd.torch
from bench.call_kinds import Work
from bench.framework import Target
from bench.pytorch import PyTorch, RecurrentLayer, TorchTrainer
from bench.workloads import Array, Recurrent, Workload


class _Net(torch.nn.Module):
    """`fit` needs a module, which keeps a carried state in buffers."""

    def __init__(self, workload: Workload, layers: list[Any]) -> None:
        super().__init__()
        self.layers, self.parts = layers, torch.nn.ModuleList(each.module for each in layers)
        self.stateful: RecurrentLayer | None = None
        for spec, layer in zip(workload.layers, layers, strict=True):
            if isinstance(spec, Recurrent) and spec.stateful:
                self.stateful = layer
                for name in ("hidden", "cell"):
                    self.register_buffer(name, torch.zeros(1, workload.batch_size, spec.units))

    def forward(self, x: Any) -> Any:
        if self.stateful:
            self.stateful.state = self.get_buffer("hidden"), self.get_buffer("cell")
        for layer in self.layers:
            x = layer(x)
        if self.stateful:
            (self.hidden, self.cell), self.stateful.state = self.stateful.state, None
        return x


class _Alone(TorchTrainer):
    """With PyTorch's Adam as people use it, whose epsilon is not Keras's."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload, "cpu")
        self._optimizer.param_groups[0]["eps"] = 1e-6

    def _step(self) -> None:
        self._optimizer.step()


class _Loop(_Alone):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        recurd.torch.prepare(self._modules, self._optimizer)


class _Fit(_Alone):
    """Unless the module is prepared, each fit sends its weights and fetches them."""

    def __init__(self, workload: Workload, is_prepared: bool = False) -> None:
        super().__init__(workload)
        self._net = _Net(workload, self._layers)
        if is_prepared:
            recurd.torch.prepare(self._net, self._optimizer)

    def fit(self, x: Array, y: Array, epochs: int = 1) -> float:
        functions = torch.nn.functional
        options: dict[str, Any] = {"batch_size": self._batch_size, "verbose": 0}
        loss = functions.cross_entropy if self._is_sparse else functions.mse_loss
        net, optimizer = self._net, self._optimizer
        history = recurd.torch.fit(net, loss, optimizer, (x, y), epochs, shuffle=False, **options)
        return float(history["loss"][-1])


class Alone(PyTorch):
    def trainer(self, workload: Workload) -> TorchTrainer:
        return _Alone(workload)


class Looping:
    version = "recurd.torch.prepare"

    def __init__(self, target: Target) -> None:
        self._connection = recurd.connect(target.address)

    def trainer(self, workload: Workload) -> TorchTrainer:
        return _Loop(workload)

    def calls(self, work: Work) -> object:
        return None


class Fitting(Looping):
    version = "recurd.torch.fit"

    def trainer(self, workload: Workload) -> TorchTrainer:
        return _Fit(workload)


class FittingPrepared(Looping):
    version = "recurd.torch.fit, prepared"

    def trainer(self, workload: Workload) -> TorchTrainer:
        return _Fit(workload, is_prepared=True)
