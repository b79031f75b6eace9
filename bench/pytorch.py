"""PyTorch, as a careful user would write the loop: fused Adam, and no wait for the device in it."""

import math
from typing import Any

import numpy as np
import torch

from bench.call_kinds import Work
from bench.framework import Target
from bench.pytorch_layers import Block, block
from bench.workloads import (
    Array,
    Dense,
    Dropout,
    Embedding,
    Flatten,
    Layer,
    Recurrent,
    Repeat,
    Shape,
    Workload,
)

_KERAS_EPSILON = 1e-7
_AUTOCAST = {"mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}


def _load(parameter: Any, values: Array) -> None:
    with torch.no_grad():
        parameter.copy_(torch.from_numpy(np.ascontiguousarray(values)))


class _Repeat(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, times: int) -> None:
        super().__init__()
        self._times = times

    def forward(self, x: Any) -> Any:
        return x[:, None].expand(-1, self._times, -1)


class _Plain:
    def __init__(self, layer: Layer, sample: Shape) -> None:
        self._relu = isinstance(layer, Dense) and layer.activation == "relu"
        match layer:
            case Dense(units):
                self.module = torch.nn.Linear(sample[-1], units)
            case Embedding(rows, units):
                self.module = torch.nn.Embedding(rows, units)
            case Dropout(rate):
                self.module = torch.nn.Dropout(rate)
            case Flatten():
                self.module = torch.nn.Flatten()
            case Repeat(times):
                self.module = _Repeat(times)
            case _:
                self.module = block(layer, sample)

    def load(self, weights: list[Array]) -> None:
        if isinstance(self.module, torch.nn.Linear):
            weights = [weights[0].T, weights[1]]
        elif isinstance(self.module, Block):
            weights = self.module.converted(weights)
        for parameter, values in zip(self.module.parameters(), weights, strict=True):
            _load(parameter, values)

    def __call__(self, x: Any) -> Any:
        return self.module(x).relu_() if self._relu else self.module(x)


class RecurrentLayer:
    def __init__(self, layer: Recurrent, sample: Shape) -> None:
        self._layer = layer
        self._suffixes = ["_l0", "_l0_reverse"][: 1 + layer.bidirectional]
        self.state: Any = None
        self.module = getattr(torch.nn, layer.cell)(
            sample[-1], layer.units, batch_first=True, bidirectional=layer.bidirectional
        )
        # Keras's LSTM has one bias. Training both of PyTorch's would move it twice as fast.
        for suffix in self._suffixes * (layer.cell == "LSTM"):
            getattr(self.module, "bias_hh" + suffix).requires_grad_(False)

    def load(self, weights: list[Array]) -> None:
        for index, suffix in enumerate(self._suffixes):
            kernel, recurrent, bias = weights[3 * index : 3 * index + 3]
            columns = np.arange(kernel.shape[1])
            if self._layer.cell == "GRU":
                # Keras's first two gates are update and reset; PyTorch has them the other way.
                columns = columns.reshape(3, -1)[[1, 0, 2]].ravel()
            else:
                bias = np.stack([bias, np.zeros_like(bias)])
            _load(getattr(self.module, "weight_ih" + suffix), kernel[:, columns].T)
            _load(getattr(self.module, "weight_hh" + suffix), recurrent[:, columns].T)
            _load(getattr(self.module, "bias_ih" + suffix), bias[0, columns])
            _load(getattr(self.module, "bias_hh" + suffix), bias[1, columns])

    def __call__(self, x: Any) -> Any:
        sequence, state = self.module(x, self.state)
        is_lstm = self._layer.cell == "LSTM"
        if self._layer.stateful:
            self.state = (state[0].detach(), state[1].detach()) if is_lstm else state.detach()
        if self._layer.return_sequences:
            return sequence
        hidden = state[0] if is_lstm else state
        return torch.cat(hidden.unbind(), dim=1) if self._layer.bidirectional else hidden[0]


class TorchTrainer:
    def __init__(self, workload: Workload, device: str) -> None:
        self._batch_size = workload.batch_size
        self._device = device
        self._is_sparse = workload.loss == "sparse"
        self._layers = [
            RecurrentLayer(layer, sample) if isinstance(layer, Recurrent) else _Plain(layer, sample)
            for layer, sample in zip(workload.layers, workload.shapes(), strict=False)
        ]
        self._modules = torch.nn.ModuleList(layer.module for layer in self._layers).to(device)
        trained = [each for each in self._modules.parameters() if each.requires_grad]
        self._optimizer = torch.optim.Adam(trained, fused=True)
        self._steps = 0
        self._autocast = _AUTOCAST.get(workload.precision)
        self._scaler = torch.amp.GradScaler(device) if self._autocast == torch.float16 else None

    def set_weights(self, weights: list[list[Array]]) -> None:
        for layer, own in zip(self._layers, weights, strict=True):
            layer.load(own)

    def _step(self) -> None:
        # Keras adds its epsilon before the bias correction, and PyTorch after it.
        self._steps += 1
        self._optimizer.param_groups[0]["eps"] = _KERAS_EPSILON / math.sqrt(1 - 0.999**self._steps)
        if self._scaler:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        else:
            self._optimizer.step()

    def _through_layers(self, x: Any) -> Any:
        for layer in self._layers:
            x = layer(x)
        return x

    def _forward(self, x: Any) -> Any:
        if not self._autocast:
            return self._through_layers(x)
        with torch.autocast(self._device, self._autocast):
            return self._through_layers(x).float()

    def _loss(self, x: Any, y: Any) -> Any:
        outputs, functions = self._forward(x), torch.nn.functional
        if self._is_sparse:
            return functions.cross_entropy(outputs.flatten(0, -2), y.flatten())
        return functions.mse_loss(outputs, y)

    def _batches(self, x: Array, y: Array) -> list[tuple[Any, ...]]:
        arrays = (x, y.astype(np.int64) if self._is_sparse else y)
        parts = [torch.from_numpy(a).to(self._device).split(self._batch_size) for a in arrays]
        return list(zip(*parts, strict=True))

    def _train(self, x: Any, y: Any) -> Any:
        self._optimizer.zero_grad()
        loss = self._loss(x, y)
        (self._scaler.scale(loss) if self._scaler else loss).backward()
        self._step()
        return loss.detach()

    def fit(self, x: Array, y: Array, epochs: int = 1) -> float:
        batches = self._batches(x, y)
        self._modules.train()
        for _ in range(epochs):
            losses = [self._train(*batch) for batch in batches]
        return float(torch.stack(losses).mean())

    def reset(self) -> None:
        for layer in self._layers:
            if isinstance(layer, RecurrentLayer):
                layer.state = None

    def predict(self, x: Array) -> Array:
        self._modules.eval()
        with torch.no_grad():
            return np.asarray(self._forward(torch.from_numpy(x).to(self._device)).cpu().numpy())


class _Calls(TorchTrainer):
    """Those of the calls suite. It has no file of Keras's to save."""

    def exchange_weights(self, x: Array, y: Array) -> object:
        weights = [each.detach().cpu().numpy().copy() for each in self._modules.parameters()]
        for parameter, values in zip(self._modules.parameters(), weights, strict=True):
            _load(parameter, -values)
        return self.predict_on_batch(x, y)

    def predict_on_batch(self, x: Array, y: Array) -> object:
        with torch.inference_mode():
            return self._forward(torch.from_numpy(x).to(self._device)).cpu().numpy()

    call = predict_on_batch

    def train_on_batch(self, x: Array, y: Array) -> object:
        return float(self._train(*self._batches(x, y)[0]))

    def fit_with_callback(self, x: Array, y: Array) -> object:
        return np.mean([float(self._train(*batch)) for batch in self._batches(x, y)])

    fit_from_generator = TorchTrainer.fit

    def evaluate(self, x: Array, y: Array) -> object:
        with torch.inference_mode():
            return float(torch.stack([self._loss(*each) for each in self._batches(x, y)]).mean())

    def predict_all(self, x: Array, y: Array) -> object:
        with torch.inference_mode():
            return torch.cat([self._forward(each) for each, _ in self._batches(x, y)]).cpu().numpy()


class PyTorchWithDefaults:
    """From Ampere on, these let cuDNN round to TF32."""

    def __init__(self, target: Target) -> None:
        if target.device == "cuda" and not torch.cuda.is_available():
            raise RuntimeError("this PyTorch sees no GPU")
        # Fading gradients reach denormal numbers, which JAX and TensorFlow flush unasked.
        torch.set_flush_denormal(True)
        self._device = target.device
        self.version = f"PyTorch {torch.__version__}, defaults"

    def trainer(self, workload: Workload) -> TorchTrainer:
        return TorchTrainer(workload, self._device)

    def calls(self, work: Work) -> object:
        calls = _Calls(work.workload, self._device)
        calls.set_weights(work.workload.first_weights())
        return calls


class PyTorch(PyTorchWithDefaults):
    """In true float32, as recurd is."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        torch.backends.cuda.matmul.allow_tf32 = False
        torch.backends.cudnn.allow_tf32 = False
        self.version = f"PyTorch {torch.__version__}" + ", TF32 off" * (target.device == "cuda")
