"""PyTorch, as a careful user would write the loop: fused Adam, and no wait for the device in it."""

import math
from typing import Any

import numpy as np
import torch

from bench.framework import Target
from bench.workloads import Array, Dense, Recurrent, Workload


def _load(parameter: Any, values: Array) -> None:
    with torch.no_grad():
        parameter.copy_(torch.from_numpy(np.ascontiguousarray(values)))


class _Dense:
    def __init__(self, kernel: Array, bias: Array) -> None:
        self.module = torch.nn.Linear(*kernel.shape)
        _load(self.module.weight, kernel.T)
        _load(self.module.bias, bias)

    def __call__(self, x: Any) -> Any:
        return self.module(x)


class _Recurrent:
    def __init__(self, layer: Recurrent, kernel: Array, recurrent: Array, bias: Array) -> None:
        self._layer = layer
        self.state: Any = None
        self.module = getattr(torch.nn, layer.cell)(len(kernel), layer.units, batch_first=True)
        columns = np.arange(kernel.shape[1])
        if layer.cell == "GRU":
            # Keras's gates are update, reset, candidate; PyTorch's are reset, update, candidate.
            columns = columns.reshape(3, -1)[[1, 0, 2]].ravel()
        else:
            # Keras's LSTM has one bias. Training both of PyTorch's would move it twice as fast.
            bias = np.stack([bias, np.zeros_like(bias)])
            self.module.bias_hh_l0.requires_grad_(False)
        _load(self.module.weight_ih_l0, kernel[:, columns].T)
        _load(self.module.weight_hh_l0, recurrent[:, columns].T)
        _load(self.module.bias_ih_l0, bias[0, columns])
        _load(self.module.bias_hh_l0, bias[1, columns])

    def __call__(self, x: Any) -> Any:
        sequence, state = self.module(x, self.state)
        if self._layer.cell == "LSTM":
            last = state[0][0]
            carried = (state[0].detach(), state[1].detach()) if self._layer.stateful else None
        else:
            last = state[0]
            carried = state.detach() if self._layer.stateful else None
        self.state = carried
        return sequence if self._layer.return_sequences else last


class _Trainer:
    def __init__(self, workload: Workload, device: str) -> None:
        self._batch_size = workload.batch_size
        self._device = device
        weights = iter(workload.first_weights())
        self._layers: list[_Dense | _Recurrent] = [
            _Dense(next(weights), next(weights))
            if isinstance(layer, Dense)
            else _Recurrent(layer, next(weights), next(weights), next(weights))
            for layer in workload.layers
        ]
        modules = torch.nn.ModuleList(layer.module for layer in self._layers).to(device)
        trained = [parameter for parameter in modules.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.Adam(trained, fused=True)
        self._steps = 0

    def _step(self) -> None:
        # Keras adds its epsilon before the bias correction, and PyTorch after it.
        self._steps += 1
        self._optimizer.param_groups[0]["eps"] = 1e-7 / math.sqrt(1 - 0.999**self._steps)
        self._optimizer.step()

    def _forward(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x

    def fit(self, x: Array, y: Array) -> float:
        batches = (torch.from_numpy(a).to(self._device).split(self._batch_size) for a in (x, y))
        losses = []
        for inputs, targets in zip(*batches, strict=True):
            self._optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(self._forward(inputs), targets)
            loss.backward()
            self._step()
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    def predict(self, x: Array) -> Array:
        for layer in self._layers:
            if isinstance(layer, _Recurrent):
                layer.state = None
        with torch.no_grad():
            return np.asarray(self._forward(torch.from_numpy(x).to(self._device)).cpu().numpy())


class PyTorch:
    def __init__(self, target: Target) -> None:
        if target.device == "cuda" and not torch.cuda.is_available():
            raise RuntimeError("this PyTorch sees no GPU")
        # Fading gradients reach denormal numbers, which JAX and TensorFlow flush unasked.
        torch.set_flush_denormal(True)
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        self._device = target.device
        self.version = f"PyTorch {torch.__version__}"

    def trainer(self, workload: Workload) -> _Trainer:
        return _Trainer(workload, self._device)
